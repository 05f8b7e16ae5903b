"""What a model keeps of one view."""

import warnings
from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import index_to_mask

from torch_geometric_cold.data.tables.edges import IdLocator
from torch_geometric_cold.utils.buffers import Buffers

from .history import History
from .ranker import Ranker


class Candidates(torch.nn.Module):
    """A view's candidates, the links to them, and their rankers.

    Args:
        tensors: Those of a :class:`History`, the candidates' ``positions`` in
            the graph, and the ``key_weights``.
        node_type: The candidates' type, unless they are the warm nodes.
        ids: Their ids, if they have any.
        rankers: One for queries without known links, and perhaps one for the
            others.
    """

    def __init__(
        self,
        tensors: dict[str, Tensor],
        node_type: str | None,
        ids: list[Any] | None,
        rankers: list[dict[str, Any]],
    ) -> None:
        super().__init__()
        self.data, self.node_type, self.ids = Buffers(**tensors), node_type, ids
        self.rankers: Any = torch.nn.ModuleList(Ranker(**x) for x in rankers)
        self._history: History | None = None
        self._locator: IdLocator | None = None

    def __len__(self) -> int:
        return len(self.data.positions)

    def config(self) -> dict[str, Any]:
        return {
            'tensors': self.data.tensors(),
            'node_type': self.node_type,
            'ids': self.ids,
            'rankers': [ranker.config() for ranker in self.rankers],
        }

    def history(self, embeddings: Tensor) -> History:
        if self._history is None or self._history.embeddings is not embeddings:
            self._history = History.of(
                dict(self.data.named_buffers()), embeddings, not self.node_type
            )
        return self._history

    def logits(self, signals: Mapping[str, Tensor]) -> Tensor:
        has_links = signals['known links'] > 0
        if not self.rankers[1:] or not bool(has_links.any()):
            return self.rankers[0].score(signals)
        first, second = (ranker.score(signals) for ranker in self.rankers)
        return second.where(has_links, first)

    def locate(self, value: Any) -> int:
        """Returns the candidate that has an id, or -1."""
        self._locator = self._locator or IdLocator(self.ids or [])
        return self._locator(value)

    def at(self, positions: Tensor) -> Tensor:
        """Returns the candidate at each position in the graph, or -1."""
        own = self.data.positions.cpu()
        place = torch.searchsorted(own, positions)
        return place.where(torch.isin(positions, own), -1)

    def mask(self, given: Any) -> Tensor:
        """Reads the :obj:`candidates` of :meth:`predict`."""
        if isinstance(given, Tensor):
            given = torch.atleast_1d(given).cpu()
        elif isinstance(given, str | bytes) or not isinstance(given, Iterable):
            given = [given]
        if getattr(given, 'ndim', 1) != 1:
            raise ValueError("'candidates' must be one list, for all queries")
        names = given.tolist() if hasattr(given, 'tolist') else list(given)
        if names and all(isinstance(name, bool) for name in names):
            if not isinstance(given, Tensor) and self.ids is not None:
                raise ValueError("'candidates' takes ids, or a tensor's mask")
            if len(names) <= (last := int(self.data.positions[-1])):
                raise ValueError(
                    f"'candidates' is a mask of {len(names):,} nodes, but the "
                    f"fitted graph had at least {last + 1:,}"
                )
            found = self.at(torch.tensor(names).nonzero()[:, 0])
            found = found[found >= 0]
        elif self.ids is None or isinstance(given, Tensor):
            if not all(isinstance(name, Integral) for name in names):
                raise ValueError(
                    "'candidates' must be integer positions, unless they are "
                    "the ids of nodes that have a 'node_id'"
                )
            found = self.at(torch.tensor(names, dtype=torch.long))
        else:
            found = torch.tensor(
                list(map(self.locate, names)), dtype=torch.long
            )
        if not bool((found >= 0).any()):
            raise ValueError(
                f"The model knows none of the 'candidates' {names[:5]}. They "
                f"are ids, or a tensor of positions in the fitted graph"
            )
        if unknown := [names[i] for i in (found < 0).nonzero()[:, 0]]:
            warnings.warn(
                f"{len(unknown):,} 'candidates' were not in the fit and cannot "
                f"be ranked, such as {unknown[:5]}",
                stacklevel=1,
            )
        device = self.data.positions.device
        return index_to_mask(found[found >= 0], len(self)).to(device)
