"""The links that a query already has, and the warm nodes that share them."""

from collections.abc import Mapping

import torch
from torch import Tensor

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.nodes import node_ids
from torch_geometric_cold.data.tables.edges import KnownLinks
from torch_geometric_cold.ops import (
    SparseMatrix,
    link_means,
    summed_entries,
    symmetrize,
    to_dense,
)

from .ranker import Ranker


def from_rows(
    links: Mapping[str, KnownLinks], rankers: Mapping[str, Ranker], count: int
) -> dict[str, SparseMatrix]:
    """Returns, for each view, the rows' links to its candidates."""
    out = {}
    for name, known in links.items():
        edges = known.edges(count, rankers[name].locate, len(rankers[name]))
        out[name] = _matrix(*edges[:2], count, rankers[name])
    return out


def from_graph(
    graph: Graph | None, rankers: Mapping[str, Ranker]
) -> dict[str, SparseMatrix]:
    """The same for a graph's nodes. Candidates are found by their ids, or else
    must have their positions in the fitted graph.
    """
    if graph is None:
        raise ValueError("'use_edges=True' needs a graph, not features alone")
    out = {}
    for name in rankers.keys() & graph.paths.keys():
        ranker = rankers[name]
        edges = graph.paths[name][0].edges.to(torch.device('cpu'))
        if edges.weight is not None:
            edges = edges.select(edges.weight.nonzero()[:, 0])
        store = graph.store
        if ranker.node_type is None:
            edges = symmetrize(edges)
        else:
            store = graph.data[ranker.node_type]
        far, target = edges.target.unique(return_inverse=True)
        if ranker.ids is not None and (ids := node_ids(store)) is not None:
            found = [ranker.locate(ids[i]) for i in far.tolist()]
            place = torch.tensor(found, dtype=torch.long)
        else:
            positions = ranker.data.positions.cpu()
            place = torch.searchsorted(positions, far)
            place[~torch.isin(far, positions)] = -1
        out[name] = _matrix(
            edges.source, place[target], graph.num_nodes, ranker
        )
    return dict(sorted(out.items()))


def _matrix(
    row: Tensor, col: Tensor, count: int, ranker: Ranker
) -> SparseMatrix:
    row, col = (x[col >= 0].to(ranker.data.col.device) for x in (row, col))
    ones = torch.ones(len(col), device=col.device)
    return summed_entries(row, col, ones, (count, len(ranker)))


def overlap(known: SparseMatrix, ranker: Ranker) -> Tensor:
    """Returns the cosines between the queries' and the warm nodes' links,
    ``[n, N]``, in which a popular candidate counts less.
    """
    count = len(ranker.links)
    rarity = (count / ranker.derived.degree[known.col].clamp(min=1)).log1p()
    known, size = known.with_value(rarity), known.ptr.diff()[:, None]
    shared = size * to_dense(link_means(known, ranker.voters))
    if ranker.node_type is None:  # A neighbour's neighbours are likely too.
        shared[known.row, known.col] += 1
    sizes = size * ranker.data.ptr.diff()
    return (shared * sizes.clamp(min=1).rsqrt()).clamp(max=1)
