from typing import Any

import torch
from torch import Tensor
from torch_geometric.graphgym import cfg
from torch_geometric.graphgym.register import register_network

from torch_geometric_cold.nn import CoCoMG, NTSFormer
from torch_geometric_cold.ops import SparseMatrix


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
    """Trains the teacher on the labels and the student on the teacher, and
    is evaluated on the student.
    """

    def __init__(self, dim_in: int, dim_out: int) -> None:
        super().__init__()
        # GraphGym asks for one output when there are two classes.
        self.binary = dim_out == 1
        self.model = NTSFormer(
            cfg.cold.widths,
            cfg.gnn.dim_inner,
            max(dim_out, 2),
            cfg.cold.num_hops,
            cfg.gnn.layers_mp,
            cfg.cold.heads,
            cfg.cold.num_experts,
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
            terms = self.model.loss(out, batch.y.where(mask, -1)[nodes])
            prediction = _AddLoss.apply(
                out.teacher[mask[nodes]],
                cfg.cold.teaching * terms['teaching']
                + cfg.cold.balance * terms['balance'],
            )
        return prediction.diff() if self.binary else prediction, batch.y[mask]


@register_network('cocomg')
class CoCoMGNetwork(torch.nn.Module):
    """Trains CoCoMG without labels, and a linear probe on its embeddings."""

    def __init__(self, dim_in: int, dim_out: int) -> None:
        super().__init__()
        self.model = CoCoMG(
            dim_in,
            [cfg.gnn.dim_inner] * cfg.gnn.layers_mp,
            cfg.cold.num_views,
            cfg.gnn.dropout,
            norm=True,
        )
        self.probe = torch.nn.Linear(cfg.gnn.dim_inner, dim_out)

    def forward(self, batch: Any) -> tuple[Tensor, Tensor]:
        mask = batch[f'{batch.split}_mask']
        if not self.training:
            return self.probe(self.model.embed(batch.x[mask])), batch.y[mask]

        warm = ~batch.cold_mask
        z, rank = self.model(batch.x[warm]), warm.cumsum(0) - 1
        proximities = []
        for view in range(len(z)):
            kept = (batch.edge_type == view) & warm[batch.edge_index[0]]
            row, col = rank[batch.edge_index[:, kept]]
            proximities.append(
                SparseMatrix.from_entries(
                    row, col, batch.edge_weight[kept], (z.size(1), z.size(1))
                )
            )
        terms = self.model.loss(z, proximities, cfg.cold.tau)
        loss = terms['local'] + cfg.cold.beta * (
            terms['consistency'] + cfg.cold.gamma * terms['decorrelation']
        )
        prediction = self.probe(self.model.fuse(z)[mask[warm]].detach())
        return _AddLoss.apply(prediction, loss), batch.y[mask]
