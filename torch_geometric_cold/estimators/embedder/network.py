import copy
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from torch_geometric_cold.estimators.network import Network
from torch_geometric_cold.features import FeatureEncoder
from torch_geometric_cold.features.rows import Rows
from torch_geometric_cold.nn import CoCoMG


class EmbedderNetwork(Network):
    """CoCoMG on the modalities side by side.

    Args:
        neighbor_weights: Each view's weight under :obj:`use_edges=True`.
    """

    model_class = CoCoMG
    title = 'CoCoMG'
    output_name = 'embeddings'

    def __init__(
        self,
        encoders: Mapping[str, FeatureEncoder],
        arguments: dict[str, Any],
        neighbor_weights: dict[str, float] | None = None,
    ) -> None:
        super().__init__(encoders, arguments)
        self.neighbor_weights = neighbor_weights or {}

    def initialize(self, generator: Generator) -> 'EmbedderNetwork':
        """Beside a bag or an embedding a measurement is faint, and would be
        learned last.
        """
        super().initialize(generator)
        start = 0
        for encoder in self.encoders.values():
            if 'measurements' in encoder.blocks:
                block = encoder.blocks['measurements']
                gain = (1 / block.rise.sum(1).clamp(min=0.05)).clamp(min=1)
                for weight in self.model.inputs:
                    weight.data[start : start + len(gain)] *= (
                        3 * gain[:, None] - 2
                    )
            start += encoder.out_width
        return self

    def config(self) -> dict[str, Any]:
        return super().config() | {'neighbor_weights': self.neighbor_weights}

    def forward(self, rows: Rows) -> Tensor:
        return self.model.embed(rows.joined())

    @torch.no_grad()
    def sort_outputs(self, rows: Rows) -> None:
        """Orders the embedding's columns by their variance on some rows."""
        order = (
            self(rows)
            .var(0, correction=0)
            .argsort(descending=True, stable=True)
        )
        model = self.model
        for weight in (
            *(list(model.weights)[-1:] or model.inputs),
            model.biases[-1],
        ):
            weight.copy_(weight[..., order])

    def grown(
        self, encoders: Mapping[str, FeatureEncoder]
    ) -> 'EmbedderNetwork':
        """Returns a copy that reads further words, with zero weights."""
        config = copy.deepcopy(self.config())
        old = [encoder.out_width for encoder in self.encoders.values()]
        new = [encoder.out_width for encoder in encoders.values()]
        for key, weight in config['weights'].items():
            if key.startswith('inputs.'):
                parts = zip(weight.split(old), new, strict=True)
                config['weights'][key] = torch.cat(
                    [
                        F.pad(part, (0, 0, 0, size - len(part)))
                        for part, size in parts
                    ]
                )
        config['arguments']['in_channels'] = sum(new)
        config['encoders'] = {
            name: encoder.config() for name, encoder in encoders.items()
        }
        return self.from_config(config)
