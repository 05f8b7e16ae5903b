from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.graphgym import cfg
from torch_geometric.graphgym.register import register_network

from torch_geometric_cold.nn import CoCoMG, NTSFormer
from torch_geometric_cold.nn.losses import guide_loss
from torch_geometric_cold.ops import SparseMatrix

from .config import current_recipe


class _AddLoss(torch.autograd.Function):
    """GraphGym's loss sees only predictions and labels. This returns the
    predictions as they are, and trains on one more loss along with them.
    """

    @staticmethod
    def forward(ctx: Any, prediction: Tensor, loss: Tensor) -> Tensor:
        return prediction.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        return grad, grad.new_ones(())


@register_network('ntsformer')
class NTSFormerNetwork(torch.nn.Module):
    """Trains on the recipe's loss, and is evaluated on the student."""

    def __init__(self, dim_in: int, dim_out: int) -> None:
        super().__init__()
        # GraphGym asks for one output when there are two classes.
        self.binary, self.recipe = dim_out == 1, current_recipe()
        self.model = NTSFormer(
            cfg.cold.widths,
            cfg.gnn.dim_inner,
            max(dim_out, 2),
            self.recipe.num_hops,
            cfg.gnn.layers_mp,
            self.recipe.heads,
            self.recipe.num_experts,
            dropout=cfg.gnn.dropout,
        )

    def forward(self, batch: Any) -> tuple[Tensor, Tensor]:
        mask, widths = batch[f'{batch.split}_mask'], self.model.in_channels
        nodes = ~batch.cold_mask if self.training else mask
        hops = batch.hops[nodes].split(widths, 2) if self.training else None
        out = self.model(
            batch.x[nodes].split(widths, 1), hops, batch.missing[nodes]
        )
        prediction = out.student
        if self.training:
            target, known = batch.get('target'), None
            if target is None:
                target, known = F.one_hot(batch.y.clamp(min=0)), mask[nodes]
            target = F.pad(
                target[nodes].float(), (0, prediction.size(1) - target.size(1))
            )
            terms = self.recipe.loss_terms(self.model, out, target, known)
            prediction = _AddLoss.apply(
                prediction[mask[nodes]].detach(), sum(terms.values())
            )
        return prediction.diff() if self.binary else prediction, batch.y[mask]


@register_network('cocomg')
class CoCoMGNetwork(torch.nn.Module):
    """Trains CoCoMG without labels, and a linear probe on its embeddings."""

    def __init__(self, dim_in: int, dim_out: int) -> None:
        super().__init__()
        self.recipe = current_recipe()
        self.model = CoCoMG(
            dim_in,
            [cfg.gnn.dim_inner] * cfg.gnn.layers_mp,
            1 if self.recipe.shared_encoder else cfg.cold.num_views,
            cfg.gnn.dropout,
            self.recipe.norm,
        )
        self.probe = torch.nn.Linear(cfg.gnn.dim_inner, dim_out)

    def forward(self, batch: Any) -> tuple[Tensor, Tensor]:
        mask = batch[f'{batch.split}_mask']
        if not self.training:
            return self.probe(self.model.embed(batch.x[mask])), batch.y[mask]

        warm = ~batch.cold_mask
        z, rank = self.model(batch.x[warm]), warm.cumsum(0) - 1
        proximities = []
        for view in range(cfg.cold.num_views):
            kept = (batch.edge_type == view) & warm[batch.edge_index[0]]
            row, col = rank[batch.edge_index[:, kept]]
            proximities.append(
                SparseMatrix.from_entries(
                    row, col, batch.edge_weight[kept], (z.size(1), z.size(1))
                )
            )
        tau = self.recipe.sized(z.size(1), self.model.in_channels).tau
        terms = self.model.loss(z, proximities, tau)
        if self.recipe.guide:
            terms['guide'] = guide_loss(self.model.fuse(z), batch.target[warm])
        terms = self.recipe.weigh(terms)
        prediction = self.probe(self.model.fuse(z)[mask[warm]].detach())
        return _AddLoss.apply(prediction, sum(terms.values())), batch.y[mask]
