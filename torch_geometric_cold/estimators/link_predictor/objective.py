from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_geometric_cold.features.rows import EncodedModality, read_rows
from torch_geometric_cold.ops import View
from torch_geometric_cold.training.loop import Batch, Objective
from torch_geometric_cold.utils import hide_modalities

from .network import LinkNetwork
from .recipe import LinkRecipe


class QueryObjective(Objective):
    """Contrasts each node with the end of a short random walk from it."""

    def __init__(
        self,
        network: LinkNetwork,
        modalities: Sequence[EncodedModality],
        views: Sequence[View],
        held_out: Tensor,
        recipe: LinkRecipe,
    ) -> None:
        super().__init__()
        self.network, self.views, self.recipe = network, views, recipe
        self.modalities, self.held_out = modalities, held_out
        self.nodes = (~held_out).nonzero()[:, 0]
        self.rates = [
            recipe.dropout * (kind != 'measurements')
            for modality in modalities
            for kind in modality.encoder.blocks
        ]

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        view = self.views[batch.step % len(self.views)]
        ends = view.step(batch.nodes, batch.sampling)
        if len(view.factors) == 1:  # Those who share a neighbour vote best.
            ends[::2] = view.step(ends[::2], batch.sampling)
        ends = ends.where(~self.held_out[ends], batch.nodes)
        rows = read_rows(self.modalities, torch.cat([batch.nodes, ends])).to(
            self.network.device
        )
        if len(self.modalities) > 1:
            rows = rows.hide(
                hide_modalities(
                    rows.missing, self.recipe.modality_dropout, batch.dropout
                )
            )
        x = rows.joined().dropout(self.rates, batch.dropout)
        left, right = self.network.model.embed(x).float().chunk(2)
        scores = left @ right.t() / self.recipe.temperature
        return {
            'contrast': F.cross_entropy(
                scores, torch.arange(len(left), device=left.device)
            )
        }
