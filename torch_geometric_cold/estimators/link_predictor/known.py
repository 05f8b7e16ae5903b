"""The links that a query already has, and the warm nodes that share them."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.nodes import node_ids
from torch_geometric_cold.data.tables.edges import KnownLinks
from torch_geometric_cold.ops import SparseMatrix, summed_entries, symmetrize

from .candidates import Candidates
from .history import History
from .search import add_product


def from_rows(
    links: Mapping[str, KnownLinks], views: Mapping[str, Candidates], count: int
) -> dict[str, SparseMatrix]:
    """Returns, for each view, the rows' links to its candidates."""
    out = {}
    for name, known in links.items():
        edges = known.edges(count, views[name].locate, len(views[name]))
        out[name] = _matrix(*edges[:2], count, views[name])
    return out


def from_graph(
    graph: Graph | None, views: Mapping[str, Candidates]
) -> dict[str, SparseMatrix]:
    """The same for a graph's nodes. Candidates are found by their ids, or else
    must have their positions in the fitted graph.
    """
    if graph is None:
        raise ValueError("'use_edges=True' needs a graph, not features alone")
    out = {}
    for name in views.keys() & graph.paths.keys():
        view = views[name]
        edges = graph.paths[name][0].edges.to(torch.device('cpu'))
        if edges.weight is not None:
            edges = edges.select(edges.weight.nonzero()[:, 0])
        store = graph.store
        if view.node_type is None:
            edges = symmetrize(edges)
        else:
            store = graph.data[view.node_type]
        far, target = edges.target.unique(return_inverse=True)
        if view.ids is not None and (ids := node_ids(store)) is not None:
            found = [view.locate(ids[i]) for i in far.tolist()]
            place = torch.tensor(found, dtype=torch.long)
        else:
            place = view.at(far)
        out[name] = _matrix(edges.source, place[target], graph.num_nodes, view)
    return dict(sorted(out.items()))


def _matrix(
    row: Tensor, col: Tensor, count: int, view: Candidates
) -> SparseMatrix:
    row, col = (x[col >= 0].to(view.data.col.device) for x in (row, col))
    ones = torch.ones(len(col), device=col.device)
    links = summed_entries(row, col, ones, (count, len(view)))
    return links.with_value(ones[: len(links.col)])  # A repeat counts once.


def joined(
    parts: Sequence[SparseMatrix], count: int, view: Candidates
) -> SparseMatrix:
    """Returns the links to a view's candidates that any of the parts has."""
    none = view.data.col[:0]
    row = torch.cat([none, *(x.row for x in parts)])
    return _matrix(row, torch.cat([none, *(x.col for x in parts)]), count, view)


def overlap(known: SparseMatrix, history: History) -> Tensor:
    """Returns the cosines between the queries' and the warm nodes' links,
    ``[n, N]``, in which a popular candidate counts less.
    """
    count, sizes = len(history.links), known.ptr.diff()
    rarity = (count / history.degree[known.col].clamp(min=1)).log1p()
    rarity *= (sizes.sqrt() / known.sum_rows(rarity))[known.row]
    out = rarity.new_zeros(len(known), count)
    add_product(out, known.with_value(rarity), history.linkers)
    if history.is_direct:  # A neighbour's neighbours are likely too.
        out[known.row, known.col] += sizes[known.row].rsqrt()
    return out.mul_(history.links.ptr.diff().clamp(min=1).rsqrt()).clamp_(max=1)


def spent(known: SparseMatrix, history: History) -> Tensor:
    """Returns the mask ``[n, N]`` of the warm nodes that have no other links
    than a query's, such as the query itself if it was in the fit.
    """
    common = known.value.new_zeros(len(known), len(history.links))
    add_product(common, known, history.linkers)
    return common == history.links.ptr.diff().clamp(min=1)
