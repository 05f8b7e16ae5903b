from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import torch
from torch import Generator, Tensor
from torch.nn import Module, ModuleList

from torch_geometric_cold.data.features import Modality
from torch_geometric_cold.data.subgraph import Subgraph
from torch_geometric_cold.features import FeatureEncoder
from torch_geometric_cold.features.prepare import encode_modalities
from torch_geometric_cold.features.rows import (
    EncodedModality,
    Rows,
    encode_rows,
)
from torch_geometric_cold.ops import Matrix

#: A modality is rare on fewer than this share of the nodes, and this many.
RARE_SHARE, RARE_COUNT = 0.1, 2000


class Network(Module):
    """All that prediction needs: the feature encoders, and a model that turns
    their :class:`Rows` into a result for each node.

    Args:
        arguments: Those of the model, kept so that a file can rebuild it.
    """

    model_class: ClassVar[Any]
    #: What the progress bar calls it.
    title: ClassVar[str]
    output_name: str
    reads_edges: ClassVar[bool] = True

    def __init__(
        self, encoders: Mapping[str, FeatureEncoder], arguments: dict[str, Any]
    ) -> None:
        super().__init__()
        self.encoders = dict(encoders)
        self._encoders = ModuleList(encoders.values())  # Names may hold dots.
        self.widths = {
            name: encoder.width for name, encoder in encoders.items()
        }
        self.arguments = arguments
        #: The modalities that count only where a node has no other.
        self.rare: list[int] = []
        #: For each input, its path's level, or zero for a node's own.
        self.levels = [0] * len(encoders)
        with torch.device('meta'):  # Leaves the global generator alone.
            self.model: Any = self.model_class(**arguments)

    def initialize(self, generator: Generator) -> Self:
        self.model.to_empty(device='cpu').reset_parameters(generator)
        return self

    @property
    def device(self) -> torch.device:
        return next(iter(self.encoders.values())).device

    def encode(
        self, modalities: Sequence[Modality], nodes: Tensor | slice
    ) -> Rows:
        encoders = list(self.encoders.values())
        pairs = zip(modalities, encoders, strict=True)
        rows = Rows.gather([encode_rows(m, e, nodes) for m, e in pairs])

        def measured(i: int) -> Matrix:
            x = modalities[i].rows(nodes, encoders[i].is_bag, False)
            return encoders[i].select(x.to(self.device), 'measurements')

        return self.with_trend(self.without_rare(rows), measured)

    def with_trend(self, rows: Rows, measured: Callable[[int], Matrix]) -> Rows:
        """May add a trend, from the raw measurements of the i-th modality."""
        return rows

    def without_unit(self, rows: Rows) -> Tensor:
        """Returns the results, or for numbers their scores."""
        return self(rows)

    def logits(self, out: Tensor) -> Tensor:
        """Turns results into what a loss function takes."""
        return out

    def for_fine_tuning(self) -> Self:
        """Makes its weights parameters that any optimiser can take."""
        return self.requires_grad_()

    def read_warm(self, warm: Subgraph) -> Any:
        """Returns the warm nodes in the form that training reads."""
        return encode_modalities(warm, self.encoders)

    def note_inputs(
        self,
        modalities: Sequence[EncodedModality],
        earlier: 'Network | None' = None,
    ) -> None:
        """Notes each input's level, and which are rare. What was learned from a
        handful of rows does more harm than good.
        """
        self.levels = [modality.modality.level for modality in modalities]
        counts = [int((~modality.missing).sum()) for modality in modalities]
        least = min(RARE_SHARE * max(counts), RARE_COUNT)
        self.rare = [
            i
            for i, modality in enumerate(modalities)
            if counts[i] < least
            and modality.modality.relation is None
            and (earlier is None or i in earlier.rare)
        ]

    def without_rare(self, rows: Rows) -> Rows:
        if not self.rare:
            return rows
        columns = rows.missing.unbind(1)
        common = [mask for i, mask in enumerate(columns) if i not in self.rare]
        has_other = ~torch.stack(common).all(0)
        hidden = [
            mask | has_other if i in self.rare else mask
            for i, mask in enumerate(columns)
        ]
        return rows.hide(torch.stack(hidden, dim=1))

    def hide_links(self, rows: Rows, generator: Generator) -> Rows:
        """Keeps each row's inputs up to a random level, since a new node may
        come with no links, or with links to new nodes.
        """
        if not any(self.levels):
            return rows
        rank = {level: i for i, level in enumerate(sorted(set(self.levels)))}
        size, device = rows.missing.shape[:1], rows.missing.device
        kept = torch.randint(
            len(rank), size, device=device, generator=generator
        )
        hidden = torch.stack([kept < rank[x] for x in self.levels], dim=1)
        return rows.hide(rows.missing | hidden)

    def has_above(self, level: int, rows: Rows) -> Tensor:
        """Which rows have an input of a higher level, ``[N, 1]``."""
        first = sum(other <= level for other in self.levels)
        return ~rows.missing[:, first:].all(1, keepdim=True)

    def config(self) -> dict[str, Any]:
        """The whole state, as plain containers and tensors."""
        return {
            'encoders': {name: e.config() for name, e in self.encoders.items()},
            'arguments': self.arguments,
            'rare': self.rare,
            'levels': self.levels,
            'weights': dict(self.model.state_dict()),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = dict(config)
        weights, rare = config.pop('weights'), config.pop('rare')
        levels = config.pop('levels', None)
        encoders = {
            name: FeatureEncoder.from_config(state)
            for name, state in config.pop('encoders').items()
        }
        network = cls(encoders, **config)
        network.model.load_state_dict(weights, assign=True)
        network.rare, network.levels = rare, levels or network.levels
        return network.eval()
