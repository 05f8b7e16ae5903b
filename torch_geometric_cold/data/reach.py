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

from torch_geometric_cold.ops import Edges, SparseMatrix

from .edges import edge_stores
from .features import COLUMNS, MISSING, Modality, modality_names
from .graph import Graph
from .nodes import count_nodes
from .paths import FarNodes, Path, hash_ids, id_means, link_counts, link_matrix
from .subgraph import touching
from .tables.edges import IdLocator, KnownLinks
from .tables.keys import canonical, would_merge, written
from .tables.schema import SCHEMA, TableSchema
from .views import Hop, Step, mirrors, path_name

#: So many edges tell whether a later graph numbers its nodes as the fitted one.
EDGE_SAMPLE = 256


@dataclass(eq=False)
class Reach:
    """The paths and n-grams that a model has chosen, and what it must know to
    read them again. All its fields are plain values or tensors.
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
    #: For each type whose ids are read, the fitted nodes' hashed ones.
    id_columns: dict[str, Tensor] = field(default_factory=dict)
    #: For each path to ids, some of its last edges.
    edge_samples: dict[str, Tensor] = field(default_factory=dict)
    #: The node and edge stores that raw rows can reach, as pairs of key and
    #: attributes. Only a model of a table's raw columns has any.
    stores: list[Any] = field(default_factory=list)
    #: The columns whose character n-grams join their words, by modality.
    ngrams: dict[str, list[str]] = field(default_factory=dict)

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
    def of(
        cls,
        graph: Graph,
        paths: Sequence[Path],
        cold: Tensor,
        exact: Mapping[str, bool],
    ) -> 'Reach':
        """Takes note of what some paths need of a graph. An earlier fit's
        :obj:`exact` holds on.
        """
        if graph.node_type is None:
            return cls()
        self = cls(list(paths), bool(modality_names(graph.store)))
        far = FarNodes(graph.data, torch.device('cpu'))
        types = sorted(store._key for store in edge_stores(graph.data))
        for key in types:
            # A direct view is read without direction, and needs no mirror.
            others = types if key[0] != key[2] else []
            found = (k for k in others if mirrors(graph.data, key, k))
            self.edge_types.append((key, next(found, None)))
        for name in graph.data.node_types:
            if name != graph.node_type and SCHEMA in far.store(name):
                self.schemas[name] = far.store(name)[SCHEMA]
        for path in paths:
            if path.modality or not far.has(last := path.hops[-1]):
                continue
            if (ids := far.ids(path.end)) is not None:
                merges = would_merge(map(written, ids), canonical)
                self.exact[path.end] = exact.get(path.end, bool(merges))
            self.id_columns[path.end] = hash_ids(
                ids or range(count_nodes(graph.data, path.end)),
                self.exact.get(path.end, False),
            )
            edges = edges_among(~cold, far.edges(last), last, graph.node_type)
            pairs = edges.edge_index()
            step = pairs.size(1) // EDGE_SAMPLE + 1
            self.edge_samples[path.name] = pairs[:, ::step].clone()
        return self

    def keep_far_nodes(self, data: HeteroData) -> None:
        """Copies what raw rows can reach, since they come without a graph."""
        far = FarNodes(data, torch.device('cpu'))
        stores: dict[Any, dict[str, Any]] = {}
        for path in self.paths:
            if not path.reads_features and not path.hops[1:]:
                continue  # A row's own links tell that.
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
            if modality := far.modalities(path.end).get(str(path.modality)):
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
            if not path.reads_features and not rest:
                matrix = link_matrix(known.edges(count))
                ids = hash_ids(known.ids, self.exact.get(path.end, False))
                out[path.name] = (
                    link_counts(path, matrix)
                    if path.modality
                    else id_means(path, matrix, ids)
                )
                continue
            far, locate = self._kept
            size = far.data[first.end].num_nodes
            matrix = link_matrix(known.edges(count, locate[first.end], size))
            matrix = far.follow(matrix, rest)
            out[path.name] = (
                far.feature_means(path, matrix)
                if path.modality
                else id_means(path, matrix, self.id_columns[path.end])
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

    @cached_property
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


def edges_among(
    keep: Tensor, edges: Edges, hop: Hop, target: str | None
) -> Edges:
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
