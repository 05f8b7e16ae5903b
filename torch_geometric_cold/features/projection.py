"""Projects encoded rows on the directions that neighbours share."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from torch_geometric_cold.ops import View, mean_over, principal_basis
from torch_geometric_cold.utils import SAMPLE_SIZE, fork_generator, sample_rows

from .rows import EncodedModality

#: How much more than a node's own features its neighbours' steer a projection.
NEIGHBOR_WEIGHT = 3
#: On a large graph, this many random walks stand in for a node's neighbours.
WALKS = 4


def shared_basis(
    modality: EncodedModality,
    views: Sequence[View],
    size: int,
    generator: Generator,
) -> Tensor:
    """Returns principal axes, strongest first, of features that are smoothed
    over the graph. What neighbours share is what carries the classes.
    """
    nodes = torch.arange(len(modality), device=modality.missing.device)
    if len(nodes) <= 2 * SAMPLE_SIZE:

        def average(x: Tensor) -> Tensor:
            return mean_over(view @ x for view in views)

    else:
        roots = sample_rows(nodes, generator)[::2]
        walker = fork_generator(generator, nodes.device)
        ends = [views[i % len(views)].step(roots, walker) for i in range(WALKS)]
        nodes = torch.cat([roots, *ends])

        def average(x: Tensor) -> Tensor:
            return (
                x.view(WALKS + 1, len(roots), -1).mean(0).repeat(WALKS + 1, 1)
            )

    def smooth(x: Tensor) -> Tensor:
        for _ in range(2):
            x = x + NEIGHBOR_WEIGHT * average(x)
        return x

    rows = modality[nodes][0]
    size = min(size, rows.shape[1])
    return principal_basis(rows, size, generator, smooth)
