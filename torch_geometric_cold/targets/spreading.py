"""Spreads predictions over the views, once for each fold."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from torch_geometric_cold.ops import View
from torch_geometric_cold.utils import blocks

from .ridge import FOLDS


def neighbor_means(
    views: Sequence[View], x: Tensor, depth: int
) -> Iterator[Tensor]:
    """Yields, for each view and hop, the neighbours' weighted mean of x."""
    x = torch.cat([x, torch.ones_like(x[:, :1])], dim=1)
    for view in views:
        state = x
        for _ in range(depth):
            state = view @ state
            yield state[:, :-1] / (state[:, -1:] + 1e-12)


def out_of_fold_means(
    views: Sequence[View],
    state: Callable[[int], Tensor],
    nodes: Tensor,
    fold: Tensor,
    depth: int,
) -> Tensor:
    """Returns ``[views * depth, nodes, width]``, where each node hears only the
    :obj:`state` of its own fold, which must not have seen its label.
    """
    count, width = state(0).shape
    out = torch.empty(
        len(views) * depth, len(nodes), width, device=nodes.device
    )
    for group in blocks(
        FOLDS, count * width, 2**24
    ):  # Share passes over edges.
        x = torch.cat([state(k) for k in range(group.start, group.stop)], dim=1)
        rows = ((fold >= group.start) & (fold < group.stop)).nonzero()[:, 0]
        for i, mean in enumerate(neighbor_means(views, x, depth)):
            out[i, rows] = mean.unflatten(1, (-1, width))[
                nodes[rows], fold[rows] - group.start
            ]
    return out
