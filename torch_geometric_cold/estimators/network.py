from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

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

Self = TypeVar('Self', bound='Network')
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
        with torch.device('meta'):  # Leaves the global generator alone.
            self.model: Any = self.model_class(**arguments)

    def initialize(self: Self, generator: Generator) -> Self:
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

    def read_warm(self, warm: Subgraph) -> Any:
        """Returns the warm nodes in the form that training reads."""
        return encode_modalities(warm, self.encoders)

    def mark_rare(
        self,
        modalities: Sequence[EncodedModality],
        earlier: 'Network | None' = None,
    ) -> None:
        """What was learned from a handful of rows does more harm than good."""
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

    def config(self) -> dict[str, Any]:
        """The whole state, as plain containers and tensors."""
        return {
            'encoders': {name: e.config() for name, e in self.encoders.items()},
            'arguments': self.arguments,
            'rare': self.rare,
            'weights': dict(self.model.state_dict()),
        }

    @classmethod
    def from_config(cls: type[Self], config: dict[str, Any]) -> Self:
        config = dict(config)
        weights, rare = config.pop('weights'), config.pop('rare')
        encoders = {
            name: FeatureEncoder.from_config(state)
            for name, state in config.pop('encoders').items()
        }
        network = cls(encoders, **config)
        network.model.load_state_dict(weights, assign=True)
        network.rare = rare
        return network.eval()
