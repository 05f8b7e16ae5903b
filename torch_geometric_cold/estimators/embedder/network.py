from collections.abc import Mapping
from typing import Any

import torch
from torch import Generator, Tensor

from torch_geometric_cold.data.subgraph import Subgraph
from torch_geometric_cold.estimators.network import Network
from torch_geometric_cold.estimators.warm_start import (
    extended_config,
    with_zero_rows,
)
from torch_geometric_cold.features import FeatureEncoder
from torch_geometric_cold.features.rows import Rows
from torch_geometric_cold.nn import CoCoMG


class EmbedderNetwork(Network):
    """CoCoMG on the modalities side by side.

    Args:
        neighbor_weights: Each view's weight under :obj:`use_edges=True`.
        tau: The inverse temperature that it was trained with.
    """

    model_class = CoCoMG
    title = 'CoCoMG'
    output_name = 'embeddings'

    def __init__(
        self,
        encoders: Mapping[str, FeatureEncoder],
        arguments: dict[str, Any],
        neighbor_weights: dict[str, float] | None = None,
        tau: float | None = None,
    ) -> None:
        super().__init__(encoders, arguments)
        self.neighbor_weights, self.tau = neighbor_weights or {}, tau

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
        return super().config() | {
            'neighbor_weights': self.neighbor_weights,
            'tau': self.tau,
        }

    def forward(self, rows: Rows) -> Tensor:
        return self.model.embed(rows.joined())

    @torch.no_grad()
    def sort_outputs(self, rows: Rows) -> None:
        """Orders the embedding's columns by their variance on some rows."""
        variance, model = self(rows).var(0, correction=0), self.model
        order = variance.argsort(descending=True, stable=True)
        for weight in (
            *(list(model.weights)[-1:] or model.inputs),
            model.biases[-1],
        ):
            weight.copy_(weight[..., order])

    def extended(
        self, warm: Subgraph, generator: Generator
    ) -> 'EmbedderNetwork':
        """Returns a copy that also reads what is new in :obj:`warm`."""
        config, new = extended_config(self, warm, generator)
        weights, old = config['weights'], list(self.encoders.values())
        for key in (f'inputs.{i}' for i in range(self.model.num_views)):
            weights[key] = with_zero_rows(weights[key], old, new)
        config['arguments']['in_channels'] = len(weights['inputs.0'])
        return self.from_config(config)
