"""For each view, whom the warm nodes link to."""

from typing import Any

import torch
from torch import Generator, Tensor

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.subgraph import Subgraph
from torch_geometric_cold.ops import (
    Edges,
    SparseMatrix,
    summed_entries,
    symmetrize,
)
from torch_geometric_cold.utils import fork_generator

#: The view of rows that are related in any way.
RELATED = 'related'
#: Which is drawn by this many random walks from each node in each view, and by
#: fewer once that would make more than `MAX_WALKS`.
WALKS, MAX_WALKS = 16, 2**23


def read_candidates(
    warm: Subgraph, generator: Generator
) -> dict[str, dict[str, Any]]:
    """Returns each view's ``links`` from warm nodes to candidates, the
    candidates' ``positions`` in the graph, and their ``node_type`` unless they
    are the warm nodes themselves.
    """
    out, nodes = {}, warm.nodes.cpu()
    for name in warm.views:
        path = warm.path(name)
        edges = path[0].edges.to(torch.device('cpu'))
        if edges.weight is not None:
            edges = edges.select(edges.weight.nonzero()[:, 0])
        if len(path) == 1:
            out[name] = _direct(edges, nodes)
        elif len(edges.target) > 0 and (far := _far_type(warm.graph, name)):
            # What only cold nodes link to must leave no trace.
            positions, target = edges.target.unique(return_inverse=True)
            out[name] = {
                'links': _links(
                    edges.source, target, (len(nodes), len(positions))
                ),
                'positions': positions,
                'node_type': far,
            }
    if len(out) != 1 or next(iter(out.values()))['node_type'] is not None:
        count = min(max(MAX_WALKS // (len(nodes) * len(warm.views)), 1), WALKS)
        start = torch.arange(len(nodes), device=warm.device).repeat(count)
        walker = fork_generator(generator, warm.device)
        ends = torch.cat(
            [view.step(start, walker) for view in warm.views.values()]
        )
        edges = Edges(
            start.repeat(len(warm.views)).cpu(),
            ends.cpu(),
            None,
            (len(nodes),) * 2,
        )
        out[RELATED] = _direct(edges, nodes)
    return out


def _far_type(graph: Graph, view: str) -> str | None:
    """Where a view's one edge type leads. A metapath has no such type."""
    for edge_type in graph.data.edge_types:
        if '__'.join(edge_type) == view:
            return edge_type[-1 if edge_type[0] == graph.node_type else 0]
    return None


def _direct(edges: Edges, nodes: Tensor) -> dict[str, Any]:
    edges = symmetrize(
        edges.select((edges.source != edges.target).nonzero()[:, 0])
    )
    return {
        'links': _links(*edges[:2], edges.size),
        'positions': nodes,
        'node_type': None,
    }


def _links(
    source: Tensor, target: Tensor, size: tuple[int, int]
) -> SparseMatrix:
    return summed_entries(source, target, torch.ones(len(source)), size)
