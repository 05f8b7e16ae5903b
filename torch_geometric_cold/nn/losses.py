from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_geometric_cold.ops import Matrix, as_matrix, linear, to_dense
from torch_geometric_cold.utils import blocks

TILE_ELEMENTS = 2**19  # Stays in cache through the element-wise passes.
TILE_ROWS = 128


def local_structure_loss(
    z: Tensor, proximity: Matrix, tau: float = 1.0, rows: Tensor | None = None
) -> Tensor:
    r"""CoCoMG's local term for one view,

    .. math::
        -\operatorname{mean}_i \log \left( \frac{\sum_j W_{ij}
        e^{\tau s_{ij}}}{\sum_j e^{\tau s_{ij}}} + 10^{-8} \right),

    where :math:`s` is the cosine similarity with a zero diagonal. It is
    computed in tiles, so no :math:`N \times N` block is ever held.

    Args:
        z: Embeddings ``[N, d]``.
        proximity: :math:`W`, dense or sparse: ``[N, N]``, or only the rows
            named by :obj:`rows`. It gets no gradient.
        tau: The inverse temperature, at most 40.
        rows: The nodes :math:`i` to average over, if not all. A random
            choice gives an unbiased estimate.
    """
    if rows is None:
        rows = torch.arange(len(z), device=z.device)
    if tuple(proximity.shape) != (len(rows), len(z)):
        raise ValueError(
            f"'proximity' must have shape {[len(rows), len(z)]} "
            f"(got {list(proximity.shape)})"
        )
    check_tau(tau)
    return _LocalLoss.apply(
        F.normalize(_exact(z), eps=1e-6), as_matrix(proximity), rows, tau
    )


class _LocalLoss(torch.autograd.Function):
    # Each tile yields its share of the gradient while it is still in cache.
    @staticmethod
    def forward(
        ctx: Any, unit: Tensor, proximity: Matrix, rows: Tensor, tau: float
    ) -> Tensor:
        total, grad = unit.new_zeros(()), torch.zeros_like(unit)
        transposed = unit.new_zeros(unit.shape[::-1])
        budget = max(TILE_ELEMENTS, TILE_ROWS * len(unit))
        if unit.is_cuda:
            budget *= 64
        for tile in blocks(len(rows), len(unit), budget):
            nodes = rows[tile]
            anchor, diagonal = unit[nodes], nodes.unsqueeze(1)
            weight = to_dense(proximity[tile])
            score = linear(tau * anchor, unit).to(unit.dtype)
            score.scatter_(1, diagonal, 0.0).exp_()
            near = score * weight
            partition = score.sum(1, keepdim=True)
            ratio = near.sum(1, keepdim=True) / partition
            total -= (ratio + 1e-8).log().sum()
            if ctx.needs_input_grad[0]:
                slope = near.addcmul_(score, ratio, value=-1)
                slope.scatter_(1, diagonal, 0.0)
                scale = -tau / ((ratio + 1e-8) * partition)
                grad.index_add_(0, nodes, scale * linear(slope, unit.t()))
                transposed += linear((scale * anchor).t(), slope.t())
        ctx.save_for_backward(grad.add_(transposed.t()) / len(rows))
        return total / len(rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        return grad * ctx.saved_tensors[0], None, None, None


def sampled_local_loss(
    z: Tensor, walks: Tensor, negatives: Tensor, tau: float = 1.0
) -> Tensor:
    r"""Estimates :func:`local_structure_loss` from random walks. Each node in
    a row of :obj:`walks` is an anchor :math:`i`, and the other nodes in that
    row stand in for :math:`W_i`. An anchor that has none adds nothing.

    Args:
        z: Embeddings ``[N, d]``.
        walks: Rows of :obj:`z`, ``[n, K]``: the ends of walks from one root.
        negatives: The rows :math:`j` of the denominator, a random sample.
    """
    check_tau(tau)
    unit = F.normalize(_exact(z), eps=1e-6)
    scores = _exact(linear(unit, tau * unit.index_select(0, negatives)))
    scores = scores.scatter(0, negatives[None], 0.0)  # The zero diagonal.
    partition = scores.exp().sum(1).index_select(0, walks.flatten())
    ends = unit.index_select(0, walks.flatten()).unflatten(0, walks.shape)
    others = walks.unsqueeze(1) != walks.unsqueeze(2)
    near = (_exact(tau * ends @ ends.mT).exp() * others).sum(2).flatten()
    count = others.sum(2).flatten()
    ratio = (near / count.clamp(min=1) / partition).masked_fill(count == 0, 1)
    return -ratio.log().mean()


def correlation_loss(z: Tensor) -> tuple[Tensor, Tensor]:
    r"""CoCoMG's two correlation terms, on column-standardised embeddings
    :obj:`z` of shape ``[V, N, d]``.

    Returns:
        Minus the sum over pairs of views of the mean row-wise cosine, and the
        sum over views of the mean of :math:`(I - Z^\top Z / N)^2`.
    """
    z = _exact(z)
    _, num_nodes, channels = z.shape
    z = z - z.mean(1, keepdim=True)
    variance = z.square().sum(1, keepdim=True) / max(num_nodes - 1, 1)
    z = z * (variance + 1e-12).rsqrt()

    # All the pairs' products at once: (Σu)² - Σu² = 2 Σ u·u'.
    unit = F.normalize(z, dim=2, eps=1e-6)
    pairs = unit.sum(0).square().sum() - unit.square().sum()
    identity = torch.eye(channels, dtype=z.dtype, device=z.device)
    excess = (z.mT @ z).to(z.dtype) / num_nodes - identity
    return -pairs / (2 * num_nodes), excess.square().sum() / channels**2


def guide_loss(z: Tensor, target: Tensor) -> Tensor:
    """One less the mean cosine between two matrices' rows."""
    return 1 - F.cosine_similarity(_exact(z), target).mean()


def teaching_loss(log_prob: Tensor, target: Tensor) -> Tensor:
    r"""Returns :math:`\mathrm{KL}(\mathrm{stopgrad}(\text{target}) \,\|\,
    \text{prediction})`, averaged over nodes, for log-probabilities and target
    probabilities of shape ``[N, C]``.
    """
    return F.kl_div(log_prob, target.detach(), reduction='batchmean')


def check_tau(tau: float) -> None:
    if not 0 < tau <= 40:
        raise ValueError(f"'tau' must lie in (0, 40] (got {tau})")


def _exact(z: Tensor) -> Tensor:
    return z.to(torch.promote_types(z.dtype, torch.float32))
