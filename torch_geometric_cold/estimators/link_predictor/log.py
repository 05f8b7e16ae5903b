"""Reads whom the warm nodes link to in each view, and when."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.edges import edge_stores, read_edges, write_edges
from torch_geometric_cold.data.reach import Reach
from torch_geometric_cold.data.reach_graph import ReachGraph
from torch_geometric_cold.data.subgraph import Subgraph
from torch_geometric_cold.data.views import read_edge_times
from torch_geometric_cold.ops import Edges, SparseMatrix
from torch_geometric_cold.utils import fork_generator, nonzero_positions

#: The view of rows that are related in any way.
RELATED = 'related'
#: Which is drawn by this many random walks from each node in each view, and by
#: fewer once that would make more than `MAX_WALKS`.
WALKS, MAX_WALKS = 16, 2**23


class Log(NamedTuple):
    """One view's links from warm nodes to candidates, on the CPU.

    Time is counted in links, so that neither its unit nor a stray date counts.
    """

    source: Tensor
    target: Tensor
    size: tuple[int, int]
    #: For each link, how many are no later. :obj:`None` without times.
    time: Tensor | None
    #: The candidates' type, unless they are the warm nodes.
    node_type: str | None

    def select(self, mask: Tensor) -> 'Log':
        return self._replace(
            source=self.source[mask],
            target=self.target[mask],
            time=None if self.time is None else self.time[mask],
        )

    def matrix(self, reduce: str = 'amax') -> SparseMatrix:
        """Has each pair once, with one of its times or else a zero."""
        width = self.size[1]
        pairs, place = (self.source * width + self.target).unique(
            return_inverse=True
        )
        time = torch.zeros_like(pairs)
        if self.time is not None:
            time.scatter_reduce_(
                0, place, self.time, reduce, include_self=False
            )
        return SparseMatrix.from_entries(
            pairs // width, pairs % width, time, self.size
        )

    def tensors(self) -> dict[str, Tensor]:
        """Those that a :class:`History` takes of it."""
        links = self.matrix()
        # Without links, a warm node still stands for itself in a direct view.
        voting = (links.ptr.diff() > 0) | (self.node_type is None)
        out = {'ptr': links.ptr, 'col': links.col, 'voting': voting}
        if self.time is not None:
            out['age'] = (links.value.max() - links.value).float()
        return out


def without_weights(graph: Graph) -> Graph:
    """Drops the weights, and the edges whose weight is zero."""

    def rewrite(store: Any, edges: Edges) -> Any:
        if edges.weight is not None:
            kept = nonzero_positions(edges.weight)
            return edges.select(kept)._replace(weight=None), kept

    return _rewritten(graph, rewrite)


def read_logs(warm: Subgraph) -> dict[str, Log]:
    """Returns those of the views that have one edge type. A far view's
    candidates are all the nodes of its type.
    """

    def rewrite(store: Any, edges: Edges) -> Any:
        # As weights, times follow their edges into the views.
        time = read_edge_times(warm.graph.data, store, edges)
        rank = torch.zeros_like(edges.source) if time is None else _rank(time)
        order = torch.arange(len(rank), device=edges.source.device)
        return edges._replace(weight=rank.double()), order

    graph = ReachGraph(_rewritten(warm.graph, rewrite), Reach(), ~warm.keep)
    timed = Subgraph(graph, warm.keep)
    out = {}
    for name in warm.views:
        path = timed.path(name)
        source, target, time, size = path[0].edges.to(torch.device('cpu'))
        far = _far_type(warm.graph, name) if path[1:] else None
        if far is None and path[1:] or far and len(source) == 0:
            continue
        log: Any = Log(source, target, size, time, far)
        log = log if far else _undirected(log)
        time = _rank(log.time)  # Again, among the warm nodes' links alone.
        has_times = bool((time != time[:1]).any())
        out[name] = log._replace(time=time if has_times else None)
    return out


def related_log(warm: Subgraph, generator: Generator) -> Log:
    """Links each node to the ends of random walks in every view."""
    count = min(max(MAX_WALKS // (warm.num_nodes * len(warm.views)), 1), WALKS)
    start = torch.arange(warm.num_nodes, device=warm.device).repeat(count)
    walker = fork_generator(generator, warm.device)
    ends = torch.cat([view.step(start, walker) for view in warm.views.values()])
    start, size = start.repeat(len(warm.views)), (warm.num_nodes,) * 2
    return _undirected(Log(start.cpu(), ends.cpu(), size, None, None))


def _rewritten(graph: Graph, rewrite: Callable[[Any, Edges], Any]) -> Graph:
    data = copy.copy(graph.data)
    for store in edge_stores(data):
        if found := rewrite(store, read_edges(data, store)):
            write_edges(data, store, *found)
    return Graph(data, graph.node_type, graph.metapaths)


def _rank(time: Tensor) -> Tensor:
    _, place, counts = time.unique(return_inverse=True, return_counts=True)
    return counts.cumsum(0)[place]


def _far_type(graph: Graph, view: str) -> str | None:
    """Where a view's one edge type leads. A metapath has no such type."""
    for edge_type in graph.data.edge_types:
        if '__'.join(edge_type) == view:
            return edge_type[-1 if edge_type[0] == graph.node_type else 0]
    return None


def _undirected(log: Log) -> Log:
    log = log.select(log.source != log.target)
    return log._replace(
        source=torch.cat([log.source, log.target]),
        target=torch.cat([log.target, log.source]),
        time=None if log.time is None else log.time.repeat(2),
    )
