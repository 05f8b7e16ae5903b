"""What a model reads beyond a node's own row, from a graph or from raw rows."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.utils import coalesce

from torch_geometric_cold.ops import Edges, SparseMatrix, symmetrize

from .edges import edge_stores
from .features import COLUMNS, MISSING, Modality, modality_names
from .graph import Graph
from .nodes import count_nodes
from .paths import FarNodes, Path, id_means, link_matrix
from .subgraph import touching
from .tables.edges import IdLocator, KnownLinks
from .tables.keys import canonical, would_merge, written
from .tables.schema import SCHEMA, TableSchema
from .views import Hop, Step, mirrors, path_name, path_steps

#: Far nodes without ids are known by their positions, but only in a graph that
#: has this share of a sample of the fitted edges. A batch numbers them anew.
KEPT_EDGES, EDGE_SAMPLE = 0.9, 256


@dataclass(eq=False)
class Reach:
    """The paths that a model has chosen, and what it must know to follow them
    again. All its fields are plain values or tensors.
    """

    paths: list[Path] = field(default_factory=list)
    #: Whether the target nodes had features of their own.
    has_features: bool = True
    #: Each fitted edge type, with the one that it repeats in reverse, if any.
    edge_types: list[Any] = field(default_factory=list)
    #: Of each far type that is a table, as JSON.
    schemas: dict[str, str] = field(default_factory=dict)
    #: For each far type that has ids, whether 007 and 7 are two of them.
    exact: dict[str, bool] = field(default_factory=dict)
    #: For each path that ends at nodes without ids, some of its last edges.
    edge_samples: dict[str, Tensor] = field(default_factory=dict)
    #: The node and edge stores that raw rows can reach, as pairs of key and
    #: attributes. Only a model of a table's raw columns has any.
    stores: list[Any] = field(default_factory=list)

    def __post_init__(self) -> None:
        # JSON has turned the tuples into lists.
        self.paths = [
            Path(tuple(Hop(tuple(key), back) for key, back in hops), modality)
            for hops, modality in self.paths
        ]
        self.edge_types = [
            (tuple(key), other and tuple(other))
            for key, other in self.edge_types
        ]

    def config(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @classmethod
    def of(cls, graph: Graph, paths: Sequence[Path], cold: Tensor) -> 'Reach':
        """Takes note of what some paths need of a graph."""
        if graph.node_type is None:
            return cls()
        self, far = (
            cls(list(paths), bool(modality_names(graph.store))),
            FarNodes(graph.data, torch.device('cpu')),
        )
        types = sorted(store._key for store in edge_stores(graph.data))
        self.edge_types = [
            (key, next((k for k in types if mirrors(graph.data, key, k)), None))
            for key in types
        ]
        for name in graph.data.node_types:
            if name != graph.node_type and SCHEMA in far.store(name):
                self.schemas[name] = far.store(name)[SCHEMA]
        for path in paths:
            if path.modality or not far.has(last := path.hops[-1]):
                continue
            if (ids := far.ids(path.end)) is not None:
                merges = would_merge(map(written, ids), canonical)
                self.exact[path.end] = bool(merges)
                continue
            edges = _among(~cold, far.edges(last), last, graph.node_type)
            pairs = edges.edge_index()
            step = pairs.size(1) // EDGE_SAMPLE + 1
            self.edge_samples[path.name] = pairs[:, ::step].clone()
        return self

    def keep_far_nodes(self, data: HeteroData) -> None:
        """Copies what raw rows can reach, since they come without a graph."""
        far = FarNodes(data, torch.device('cpu'))
        stores: dict[Any, dict[str, Any]] = {}
        for path in self.paths:
            if not path.modality and not path.hops[1:]:
                continue  # A row's own links hold those ids.
            for name in (hop.end for hop in path.hops):
                if name not in stores:
                    ids = far.ids(name) or range(count_nodes(data, name))
                    stores[name] = {'node_id': list(ids), 'num_nodes': len(ids)}
            for hop in path.hops[1:]:
                edges = far.edges(hop._replace(backward=False))
                stores[hop.edge_type] = {
                    'edge_index': edges.edge_index().clone(),
                    'edge_weight': _copy(edges.weight),
                }
            if path.modality:
                modality = far.modalities(path.end)[path.modality]
                stores[path.end] |= {
                    modality.name: _copy(modality.source),
                    modality.name + MISSING: _copy(modality.missing),
                    COLUMNS + modality.name: modality.feature_names,
                    SCHEMA: self.schemas.get(path.end),
                }
        self.stores = list(stores.items())

    def read_links(
        self, links: Mapping[str, KnownLinks], count: int
    ) -> dict[str, Modality]:
        """Returns the inputs of raw rows, from their links in each view."""
        out = {}
        for path in self.paths:
            first, *rest = path.hops
            if (known := links.get(path_name([first]))) is None:
                continue
            exact = self.exact.get(path.end, False)
            if not path.modality and not rest:
                matrix = link_matrix(known.edges(count))
                out[path.name] = id_means(path, matrix, known.ids, exact)
                continue
            far, locate = self._kept
            size = far.data[first.end].num_nodes
            matrix = link_matrix(known.edges(count, locate[first.end], size))
            matrix = far.follow(matrix, rest)
            out[path.name] = (
                far.feature_means(path, matrix)
                if path.modality
                else id_means(path, matrix, far.data[path.end].node_id, exact)
            )
        return out

    def with_mirrors(self, data: HeteroData) -> HeteroData:
        """A sampled batch has each edge in only one of two edge types that
        repeat each other. This returns a graph that has it in both.
        """
        data = copy.copy(data)
        far = FarNodes(data, torch.device('cpu'))
        for key, other in self.edge_types:
            if other is None or key > other:
                continue
            hops = filter(far.has, (Hop(key, False), Hop(other, True)))
            if not (parts := list(map(far.edges, hops))):
                continue
            index, weight = coalesce(
                torch.cat([part.edge_index() for part in parts], dim=1),
                torch.cat([part.weight_or_ones() for part in parts]),
                max(parts[0].size),
                reduce='mean',
            )
            if (
                parts[1:]
                and not weight.requires_grad
                and all(len(p.source) >= len(weight) for p in parts)
            ):
                continue
            data[key].update({'edge_index': index, 'edge_weight': weight})
            data[other].update(
                {'edge_index': index.flip(0), 'edge_weight': weight}
            )
        return data

    def far_schemas(self) -> dict[str, TableSchema]:
        found = {
            k: TableSchema.of({SCHEMA: v}) for k, v in self.schemas.items()
        }
        return {name: schema for name, schema in found.items() if schema}

    @cached_property
    def _kept(self) -> tuple[FarNodes, dict[str, IdLocator]]:
        data, locate = HeteroData(), {}
        for name, attributes in self.stores:
            store = data[name if isinstance(name, str) else tuple(name)]
            store.update({k: _tensor(v) for k, v in attributes.items()})
            if isinstance(name, str):
                locate[name] = IdLocator(store.node_id)
        return FarNodes(data, torch.device('cpu')), locate


class ReachGraph(Graph):
    """A graph as a model reads it. Its paths' means follow the nodes' own
    inputs, and its paths of two steps are views too.

    Args:
        cold: For a fit, the nodes whose edges are not read.
    """

    def __init__(
        self, graph: Graph, reach: Reach, cold: Tensor | None = None
    ) -> None:
        super().__init__(graph.data, graph.node_type, graph.metapaths)
        self.plain, self.reach, self.cold = graph, reach, cold
        self._first_steps: dict[Hop, SparseMatrix] = {}

    @property
    def has_features(self) -> bool:
        return bool(modality_names(self.store))

    @cached_property
    def modalities(self) -> dict[str, Modality]:
        if self.has_features or self.reach.has_features and self.cold is None:
            return self.plain.modalities
        return {'x': Modality.constant('x', self.num_nodes)}

    @cached_property
    def inputs(self) -> dict[str, Modality]:
        found = {path.name: self.read(path) for path in self.reach.paths}
        return self.own_inputs | {
            k: v for k, v in found.items() if v is not None
        }

    @cached_property
    def paths(self) -> dict[str, list[Step]]:
        return self.plain.paths | {
            path_name(hops): path_steps(self.data, str(self.node_type), hops)
            for hops, _ in self.reach.paths
            if hops[1:] and all(map(self.far.has, hops))
        }

    @cached_property
    def far(self) -> FarNodes:
        return FarNodes(self.data, self.device)

    def read(self, path: Path, nodes: Tensor | None = None) -> Modality | None:
        """Returns a path's means, of all nodes or some, or :obj:`None` if the
        graph lacks what it leads to.
        """
        far, (first, *rest) = self.far, path.hops
        if not all(map(far.has, path.hops)):
            return None
        if first not in self._first_steps:
            edges = far.edges(first)
            if self.cold is not None:
                edges = _among(~self.cold, edges, first, self.node_type)
            direct = first.end == self.node_type
            self._first_steps[first] = link_matrix(
                symmetrize(edges) if direct else edges
            )
        links = self._first_steps[first]
        links = links if nodes is None else links[nodes.to(self.device)]
        links = far.follow(links, rest)
        if not path.modality:
            ids, exact = self._ids(path), self.reach.exact.get(path.end, False)
            return None if ids is None else id_means(path, links, ids, exact)
        if path.modality not in far.modalities(path.end):
            return None
        fitted = self.reach.far_schemas().get(path.end)
        if fitted and (given := TableSchema.of(far.store(path.end))):
            try:
                fitted.require_agreement(given)
            except ValueError as error:
                raise ValueError(
                    f"In the table '{path.end}': {error}"
                ) from None
        return far.feature_means(path, links)

    def _ids(self, path: Path) -> Sequence[Any] | None:
        ids, sample = (
            self.far.ids(path.end),
            self.reach.edge_samples.get(path.name),
        )
        if self.cold is not None:
            return ids or range(count_nodes(self.data, path.end))
        if sample is None:
            return ids
        source, target, _, (_, size) = self.far.edges(path.hops[-1])
        sample = sample.to(self.device)
        kept = torch.isin(sample[0] << 32 | sample[1], source << 32 | target)
        return range(size) if kept.float().mean() >= KEPT_EDGES else None


def _among(keep: Tensor, edges: Edges, hop: Hop, target: str | None) -> Edges:
    step = Step(edges, hop.start == target, hop.end == target)
    return edges.select((~touching(step, ~keep)).nonzero()[:, 0])


def _copy(x: Any) -> Any:
    if isinstance(x, SparseMatrix):
        parts = x.row, x.col, x.value
        return {'entries': list(map(_copy, parts)), 'shape': x.shape}
    return None if x is None else x.to('cpu', copy=True)


def _tensor(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    *index, values = value['entries']
    return torch.sparse_coo_tensor(
        torch.stack(index), values, value['shape'], check_invariants=True
    )
