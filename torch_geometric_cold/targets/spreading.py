"""Spreads predictions over the views, once for each fold."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import add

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

    def spread(view: View, group: slice) -> Tensor:
        x = torch.cat([state(k) for k in range(group.start, group.stop)], dim=1)
        inside = (fold >= group.start) & (fold < group.stop)
        means = [
            mean.unflatten(1, (-1, width))[nodes, (fold - group.start) * inside]
            * inside[:, None]
            for mean in neighbor_means([view], x, depth)
        ]
        return torch.stack(means)

    # Folds share a pass over the edges as far as memory allows.
    groups = list(blocks(FOLDS, count * width, 2**24))
    return torch.cat(
        [reduce(add, (spread(view, g) for g in groups)) for view in views]
    )
