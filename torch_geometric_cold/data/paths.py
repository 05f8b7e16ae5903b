"""Paths from target nodes to other nodes, and the means over their far ends."""

import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple
from zlib import crc32

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from torch_geometric_cold.ops import (
    Edges,
    Matrix,
    SparseMatrix,
    link_means,
    strongest,
    summed_entries,
)

from .edges import read_edges
from .features import RELATION, Modality, modality_names
from .nodes import count_nodes, naming, node_ids
from .tables.keys import key
from .tables.schema import HASH_WIDTH, TableSchema
from .views import Hop, hops_from, path_name

#: A mean reads this many far nodes, and a second step this many from each node
#: of the first. More would cost a hub's size and hardly change the mean.
MAX_REACHED, MAX_BRANCHES = 128, 32
#: Inputs by how often a new node lacks them: its own, what the nodes that it
#: links to hold or link to, and which nodes those are, since they may be new.
OWN, REACHED, IDENTITY = range(3)
#: In place of a modality: how many far nodes there are.
COUNT = 'count'


class Path(NamedTuple):
    """An input of the target nodes: a mean over the far end of some hops."""

    hops: tuple[Hop, ...]
    #: The far nodes' modality, `COUNT`, or `None` for their one-hot ids.
    modality: str | None

    @property
    def name(self) -> str:
        return f"{RELATION}{path_name(self.hops)}: {self.modality or 'id'}"

    @property
    def end(self) -> str:
        return self.hops[-1].end

    @property
    def reads_features(self) -> bool:
        return self.modality not in (None, COUNT)

    @property
    def level(self) -> int:
        return REACHED if self.modality or self.hops[1:] else IDENTITY


def hash_ids(ids: Iterable[Any], exact: bool) -> Tensor:
    """Returns each id's column."""
    col = [crc32(key(value, exact).encode()) % HASH_WIDTH for value in ids]
    return torch.tensor(col, dtype=torch.int32)


def link_matrix(edges: Edges, limit: int = MAX_REACHED) -> SparseMatrix:
    links = summed_entries(*edges[:2], edges.weight_or_ones(), edges.size)
    return strongest(links, limit)


class FarNodes:
    """Reads a graph's other node types, each part on first use."""

    def __init__(self, data: HeteroData, device: torch.device) -> None:
        self.data, self.device = data, device
        self._modalities: dict[str, dict[str, Modality]] = {}
        self._branches: dict[Hop, SparseMatrix] = {}

    def has(self, hop: Hop) -> bool:
        store = self.data._edge_store_dict.get(hop.edge_type, {})
        return 'edge_index' in store or 'adj_t' in store

    def edges(self, hop: Hop) -> Edges:
        edges = read_edges(self.data, self.data[hop.edge_type]).to(self.device)
        return edges.reverse() if hop.backward else edges

    def store(self, node_type: str) -> Any:
        return self.data[node_type] if node_type in self.data.node_types else {}

    def modalities(self, node_type: str) -> dict[str, Modality]:
        """Passes over what is no matrix, such as the input of an embedding."""
        if node_type not in self._modalities:
            store, found = self.store(node_type), {}
            for name in modality_names(store):
                try:
                    count = count_nodes(self.data, node_type)
                    found[name] = Modality.read(store, name, count)
                except ValueError as error:
                    message = f"A feature of '{node_type}' is not read: {error}"
                    warnings.warn(message, stacklevel=1)
            self._modalities[node_type] = found
        return self._modalities[node_type]

    def ids(self, node_type: str) -> Sequence[Any] | None:
        """The nodes' own ids. A table's index only counts its rows."""
        store = self.store(node_type)
        ids, schema = node_ids(store), TableSchema.of(store)
        counts = schema and not schema.id and ids == list(range(len(ids or [])))
        return None if counts else ids

    def paths(self, target: str) -> list[Path]:
        """Those of one step and then of two. None passes a target node, so a
        row depends on no other row, and no cold node can reach a warm one.
        """
        first = [h for h in hops_from(self.data, target) if h.end != target]
        onward = {
            end: hops_from(self.data, end) for end in {h.end for h in first}
        }
        routes: list[tuple[Hop, ...]] = [(hop,) for hop in first]
        routes += [
            (hop, second)
            for hop in first
            for second in onward[hop.end]
            if second.end != target
        ]
        return [
            Path(hops, name)
            for hops in routes
            for name in (*self.modalities(hops[-1].end), None, COUNT)
            if name != COUNT or not hops[1:]
        ]

    def direct_paths(self, target: str) -> list[Path]:
        """Those to the ids of other target nodes."""
        hops = [h for h in hops_from(self.data, target) if h.end == target]
        return [Path((hop,), None) for hop in hops]

    def follow(self, links: SparseMatrix, hops: Sequence[Hop]) -> SparseMatrix:
        for hop in hops:
            if hop not in self._branches:
                step = link_matrix(self.edges(hop), MAX_BRANCHES)
                step = step.scale_rows(1 / step.sum_rows(step.value))
                self._branches[hop] = step
            reached: Any = link_means(links, self._branches[hop])
            links = strongest(reached, MAX_REACHED)
        return links

    def feature_means(self, path: Path, links: SparseMatrix) -> Modality:
        """Takes links to the path's far end."""
        far = self.modalities(path.end)[str(path.modality)]
        absent = far.missing.to(links.device)[links.col]
        links = links.select_columns(
            links.col.masked_fill(absent, -1), len(far)
        )
        nodes, links = _compact(links)
        with naming(path.end):
            x = far.rows(nodes).to(links.device)
        if isinstance(x, Tensor) and 10 * x.count_nonzero() < x.numel():
            x = SparseMatrix.from_tensor(x)
        schema = TableSchema.of(self.store(path.end))
        roles = schema.roles(far.name, far.width) if schema else None
        return _means(path, links, x, roles, far.feature_names)


def id_means(path: Path, links: SparseMatrix, columns: Tensor) -> Modality:
    """Takes links to the path's far end, and each far node's hashed id."""
    nodes, links = _compact(links)
    col = columns.to(nodes.device)[nodes].long()
    ptr = torch.arange(len(col) + 1, device=col.device)
    x = SparseMatrix(
        ptr, col, torch.ones(len(col), device=col.device), HASH_WIDTH
    )
    return _means(path, links, x, [])


def link_counts(path: Path, links: SparseMatrix) -> Modality:
    count = links.ptr.diff()
    return Modality(
        path.name,
        count[:, None].float(),
        count == 0,
        level=REACHED,
        roles=['amount'],
    )


def _compact(links: SparseMatrix) -> tuple[Tensor, SparseMatrix]:
    """Only the far nodes that are reached are read, or checked."""
    nodes, col = links.col.unique(return_inverse=True)
    return nodes, SparseMatrix(links.ptr, col, links.value, len(nodes))


def _means(
    path: Path,
    links: SparseMatrix,
    x: Matrix,
    roles: list[str] | None,
    feature_names: list[str] | None = None,
) -> Modality:
    return Modality(
        path.name,
        link_means(links, x),
        links.ptr.diff() == 0,
        feature_names=feature_names,
        level=path.level,
        roles=roles,
    )
