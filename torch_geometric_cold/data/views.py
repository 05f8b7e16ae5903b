from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from torch_geometric_cold.ops import Edges, View, normalize_path

from .edges import (
    edge_stores,
    end_types,
    own_edge_times,
    read_edge_type,
    read_edges,
    write_edges,
)
from .nodes import AnyData

#: The mark that :class:`HighOrderProximity` leaves on a graph.
PROXIMITY_MARK = 'proximity_order'
MAX_VIEWS = 256

Metapath = Sequence[tuple[str, ...]]
Rewrite = Callable[[Edges], tuple[Edges, Tensor | None]]


class Hop(NamedTuple):
    """An edge type, and whether it is walked from its targets."""

    edge_type: tuple[str, ...]
    backward: bool

    @property
    def start(self) -> str:
        return self.edge_type[-1 if self.backward else 0]

    @property
    def end(self) -> str:
        return self.edge_type[0 if self.backward else -1]


class Step(NamedTuple):
    """One relation on the way from a target node to its neighbours."""

    edges: Edges
    leaves_target: bool = True
    enters_target: bool = True

    def reverse(self) -> 'Step':
        return Step(
            self.edges.reverse(), self.enters_target, self.leaves_target
        )


def read_views(
    data: AnyData, node_type: str | None, metapaths: Sequence[Metapath] | None
) -> dict[str, list[Step]]:
    """Returns each view's path by name, in an order that does not depend on
    how the graph was built.
    """
    if node_type is not None:
        views = _hetero_views(data, node_type, metapaths or [])
    elif metapaths:
        raise ValueError("'metapaths' needs a 'HeteroData' graph")
    else:
        views = {}
        for store in edge_stores(data):
            edges = read_edges(data, store)
            for kind, part in _split(
                edges, read_edge_type(store, edges.source)
            ):
                views[str(kind)] = [Step(edges.select(part))]
    if not views:
        raise ValueError(
            "The graph has no view: its target nodes have no "
            "'edge_index' or 'adj_t', not even an empty one"
        )
    return views


def build_views(
    paths: dict[str, list[Step]],
    device: torch.device,
    normalize_edges: bool,
    dtype: torch.dtype = torch.float32,
) -> dict[str, View]:
    views = {}
    for name, steps in paths.items():
        path = [step.edges.to(device) for step in steps]
        views[name] = View(
            normalize_path(path) if normalize_edges else path, dtype
        )
    return views


def rewrite_direct_views(
    data: AnyData,
    node_type: str | None,
    rewrite: Rewrite,
    keep_attributes: bool,
) -> None:
    """Replaces each direct view with :obj:`rewrite` of it, which also tells
    the old edge behind each new one, or :obj:`None` if none moved.
    """
    stores = [
        store
        for store in edge_stores(data)
        if end_types(store) == (node_type, node_type)
    ]
    if not stores:
        raise ValueError(
            "The graph has no direct view, that is, no edges from target "
            "nodes to target nodes. 'AddMetaPaths' builds one from a view "
            "through other nodes"
        )

    for store in sorted(stores, key=lambda store: store._key):
        edges = read_edges(data, store)
        edge_type = read_edge_type(store, edges.source)
        results, origins, kinds = [], [], []
        for kind, part in _split(edges, edge_type):
            new, origin = rewrite(edges.select(part))
            results.append(new)
            if keep_attributes:
                if origin is None:
                    origin = torch.arange(
                        len(new.source), device=new.source.device
                    )
                origins.append(
                    origin + part.start
                    if isinstance(part, slice)
                    else part[origin]
                )
            elif edge_type is not None:
                kinds.append(torch.full_like(new.source, kind))
        weight = None
        if any(new.weight is not None for new in results):
            weight = _join([new.weight_or_ones() for new in results])
        edges = Edges(
            _join([new.source for new in results]),
            _join([new.target for new in results]),
            weight,
            edges.size,
        )
        write_edges(
            data,
            store,
            edges,
            _join(origins) if origins else None,
            _join(kinds) if kinds else None,
        )


def _join(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _split(
    edges: Edges, edge_type: Tensor | None
) -> list[tuple[int, Tensor | slice]]:
    if edge_type is None or len(edges.source) == 0:
        return [(0, slice(0, len(edges.source)))]
    order = None
    if bool((edge_type[1:] < edge_type[:-1]).any()):
        edge_type, order = edge_type.sort(stable=True)
    kinds, counts = edge_type.unique_consecutive(return_counts=True)
    if len(kinds) > MAX_VIEWS:
        raise ValueError(
            f"'edge_type' names {len(kinds):,} views, and the "
            f"limit is {MAX_VIEWS}"
        )
    # Views that are stored one after another need no copy.
    spans = [slice(*ends) for ends in pairwise([0, *counts.cumsum(0).tolist()])]
    parts = spans if order is None else [order[span] for span in spans]
    return list(zip(kinds.tolist(), parts, strict=True))


def _hetero_views(
    data: HeteroData, target: str, metapaths: Sequence[Metapath]
) -> dict[str, list[Step]]:
    types = sorted(store._key for store in edge_stores(data))
    paths = [[hop] for hop in hops_from(data, target)]
    paths += [_resolve(metapath, types, target) for metapath in metapaths]
    return {path_name(path): path_steps(data, target, path) for path in paths}


def hops_from(data: HeteroData, start: str) -> list[Hop]:
    """The ways out of a node type, with each relation once."""
    types = sorted(store._key for store in edge_stores(data))
    return [Hop(key, False) for key in types if key[0] == start] + [
        Hop(key, True)
        for key in types
        if key[0] != key[2] == start
        and not any(mirrors(data, key, other) for other in types)
    ]


def path_name(path: Sequence[Hop]) -> str:
    return ', '.join('__'.join(hop.edge_type) for hop in path)


def path_steps(
    data: HeteroData, target: str, path: Sequence[Hop]
) -> list[Step]:
    """A path that ends at another type is mirrored back to the target."""
    steps = []
    for key, backward in path:
        edges = read_edges(data, data[key])
        step = Step(edges, key[0] == target, key[2] == target)
        steps.append(step.reverse() if backward else step)
    if not steps[-1].enters_target:
        steps += [step.reverse() for step in reversed(steps)]
    return steps


def mirrors(
    data: HeteroData, key: tuple[str, str, str], other: tuple[str, str, str]
) -> bool:
    """Whether a relation only repeats another one in reverse."""
    if key[::2] != other[::-2]:
        return False
    if key[1] == f'rev_{other[1]}' or other[1] == f'rev_{key[1]}':
        return True
    pair = read_edges(data, data[key]), read_edges(data, data[other]).reverse()
    return torch.equal(
        *((e.source * e.size[1] + e.target).unique() for e in pair)
    )


def read_edge_times(
    data: AnyData, store: Any, edges: Edges, name: str = 'time'
) -> Tensor | None:
    """A store's own times, or those of the relation that it mirrors."""
    time, key = own_edge_times(store, edges, name), store._key
    if time is not None or key is None or key[0] == key[2]:
        return time
    for other in (x for x in edge_stores(data) if x._key[::-2] == key[::2]):
        back = read_edges(data, other).reverse()
        time = own_edge_times(other, back, name)
        if time is not None and mirrors(data, key, other._key):
            if not torch.equal(edges.edge_index(), back.edge_index()):
                raise ValueError(
                    f"{key} repeats {other._key} in reverse, but lacks its "
                    f"'{name}'. Give it those times, or remove it"
                )
            return time
    return None


def _resolve(
    metapath: Metapath, types: list[tuple[str, str, str]], target: str
) -> list[Hop]:
    """Finds each hop's edge type, and whether it is walked backward."""
    path, at = [], target
    for hop in map(tuple, metapath):
        if len(hop) not in (2, 3) or hop[0] != at:
            raise ValueError(
                f"The metapath {metapath} must go on from "
                f"'{at}' with an edge type (got {hop})"
            )
        found = [Hop(key, False) for key in types if hop in (key, key[::2])]
        found = found or [
            Hop(key, True) for key in types if hop[::-1] in (key, key[::2])
        ]
        if len(found) != 1:
            raise ValueError(
                f"{hop} in 'metapaths' must name one of the edge "
                f"types {types}, but fits {len(found)}"
            )
        path.append(found[0])
        at = hop[-1]
    if not path:
        raise ValueError("'metapaths' holds an empty path")
    return path
