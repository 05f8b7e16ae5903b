"""Finds each node's nearest neighbours by features."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from torch_geometric_cold.ops import BlockMatrix
from torch_geometric_cold.utils import SAMPLE_SIZE, blocks

from .rows import EncodedModality, read_rows

#: Neighbours are sought within random groups of at most this many nodes. That
#: bounds the cost, and makes a neighbourhood the same share of any large graph.
GROUP_SIZE = 5000
#: Smaller cosines are rounding errors.
LEAST_COSINE = 1e-6


def own_features(
    modalities: Sequence[EncodedModality],
) -> Sequence[EncodedModality]:
    """Leaves out the known relations, which only restate their views."""
    return [m for m in modalities if m.modality.relation is None]


def nearest_neighbors(
    modalities: Sequence[EncodedModality], k: int, generator: Generator
) -> Tensor:
    """Returns edges ``[2, E]`` from each of a sample of nodes to the :obj:`k`
    with the highest sum of cosines over the modalities. Nodes that have nothing
    in common, such as one-hot ids, are never joined.
    """
    nodes = torch.randperm(len(modalities[0]), generator=generator)[
        :SAMPLE_SIZE
    ]
    nodes, edges = nodes.to(modalities[0].missing.device), []
    for group in nodes.tensor_split(-(-len(nodes) // GROUP_SIZE)):
        rows = read_rows(modalities, group).features
        x = BlockMatrix.join([row.unit_rows() for row in rows]).compact()[0]
        for part in blocks(len(x), max(x.shape), 2**21):
            cosine = (x @ x[part].to_dense().t()).t().contiguous()
            cosine.diagonal(part.start).zero_()
            best, near = cosine.topk(min(k, len(x)))
            row, rank = (best > LEAST_COSINE).nonzero(as_tuple=True)
            edges.append(
                group[torch.stack([row + part.start, near[row, rank]])]
            )
    return torch.cat(edges, dim=1)
