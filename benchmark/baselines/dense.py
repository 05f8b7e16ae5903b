"""Both models as printed: the tests' oracles and the speed baselines."""

from collections.abc import Sequence
from itertools import combinations, pairwise

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import (
    GELU,
    Dropout,
    LayerNorm,
    Linear,
    ModuleList,
    Parameter,
    Sequential,
    TransformerEncoderLayer,
)


def mlp(*widths: int) -> Sequential:
    layers = [
        layer
        for shape in pairwise(widths)
        for layer in (Linear(*shape), GELU())
    ]
    return Sequential(*layers[:-1])


class DenseCoCoMG(torch.nn.Module):
    def __init__(
        self,
        in_channels: int,
        channels: Sequence[int],
        num_views: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.dropout = Dropout(dropout)
        self.encoders = ModuleList(
            mlp(in_channels, *channels) for _ in range(num_views)
        )
        for layer in self.modules():
            if isinstance(layer, Linear):
                torch.nn.init.xavier_uniform_(layer.weight)
                torch.nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor) -> list[Tensor]:
        return [encoder(self.dropout(x)) for encoder in self.encoders]

    @staticmethod
    def loss(
        zs: Sequence[Tensor], proximities: Sequence[Tensor], tau: float
    ) -> dict[str, Tensor]:
        local = []
        for z, proximity in zip(zs, proximities, strict=True):
            unit = F.normalize(z)
            score = (tau * (unit @ unit.t()).fill_diagonal_(0)).exp()
            ratio = (proximity * score).sum(1) / score.sum(1)
            local.append(-(ratio + 1e-8).log().mean())
        zs = [(z - z.mean(0)) / z.std(0) for z in zs]
        identity = torch.eye(zs[0].size(1), device=zs[0].device)
        return {
            'local': sum(local),
            'consistency': -sum(
                F.cosine_similarity(a, b).mean() for a, b in combinations(zs, 2)
            ),
            'decorrelation': sum(
                (identity - z.t() @ z / len(z)).square().mean() for z in zs
            ),
        }


class DenseNTSFormer(torch.nn.Module):
    def __init__(
        self,
        in_channels: Sequence[int],
        hidden: int,
        classes: int,
        num_hops: int = 2,
        num_layers: int = 2,
        heads: int = 2,
        num_experts: int = 6,
        top_k: int = 2,
    ) -> None:
        super().__init__()
        self.width, self.top_k = max(in_channels), top_k
        length = len(in_channels) * (num_hops + 1) + 2
        self.miss_token = Parameter(0.03 * torch.randn(1, self.width))
        self.cls_tokens = Parameter(0.03 * torch.randn(2, self.width))
        self.positions = Parameter(0.03 * torch.randn(length, hidden))
        self.gate = Linear(self.width + length, num_experts, bias=False)
        self.experts = ModuleList(
            Sequential(*mlp(self.width, hidden, hidden), LayerNorm(hidden))
            for _ in range(num_experts + 1)
        )
        self.layers = ModuleList(
            TransformerEncoderLayer(
                hidden, heads, hidden, 0.5, 'gelu', batch_first=True
            )
            for _ in range(num_layers)
        )
        for layer in self.layers:  # Dropout only where NTSFormer has it.
            layer.self_attn.dropout = layer.dropout.p = 0.0
        self.student_head = mlp(hidden, hidden, classes)
        self.teacher_head = mlp(hidden, hidden, classes)

    def forward(
        self,
        xs: Sequence[Tensor],
        hops: Sequence[Tensor] | None,
        missing: Tensor,
    ) -> tuple[Tensor, Tensor | None, Tensor]:
        """Returns both predictions' probabilities and the balance loss."""

        def pad(x: Tensor) -> Tensor:
            x = F.dropout(x, 0.2, self.training)
            return F.pad(x, (0, self.width - x.size(-1)))

        if self.training:
            hide = torch.rand(missing.shape, device=missing.device) < 0.25
            missing = missing | (hide & ~(hide | missing).all(1, keepdim=True))
        cls = self.cls_tokens.expand(len(missing), -1, -1)
        tokens = [
            torch.where(missing[:, i, None], self.miss_token, pad(x))
            for i, x in enumerate(xs)
        ] + [cls[:, 0]]
        num_self = len(tokens)
        if hops is not None:
            tokens += [
                pad(h[:, k]) for k in range(hops[0].size(1)) for h in hops
            ] + [cls[:, 1]]
        x, length = torch.stack(tokens, dim=1), len(tokens)

        place = torch.eye(len(self.positions), dtype=x.dtype, device=x.device)[
            :length
        ].expand(len(x), -1, -1)
        score = self.gate(torch.cat([x, place], dim=2)).softmax(2)
        chosen = torch.zeros_like(score).scatter(
            2, score.topk(self.top_k).indices, 1.0
        )
        h = self.experts[-1](x) + self.positions[:length]
        for i, expert in enumerate(self.experts[:-1]):
            h = h + (chosen * score)[:, :, i, None] * expert(x)

        blocked = torch.zeros(length, length, dtype=torch.bool, device=x.device)
        blocked[:num_self, num_self:] = True
        for layer in self.layers:
            h = layer(h, None if hops is None else blocked)
        student = self.student_head(h[:, num_self - 1]).softmax(1)
        teacher = None
        if hops is not None:
            teacher = self.teacher_head(h[:, -2:]).softmax(2).mean(1)
        return (
            student,
            teacher,
            (score.mean((0, 1)) * chosen.mean((0, 1))).sum(),
        )

    @staticmethod
    def loss(
        out: tuple[Tensor, Tensor, Tensor], y: Tensor
    ) -> dict[str, Tensor]:
        student, teacher, balance = out
        return {
            'classification': F.nll_loss(teacher.log(), y, ignore_index=-1),
            'teaching': F.kl_div(
                student.log(), teacher.detach(), reduction='batchmean'
            ),
            'balance': balance,
        }
