from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data.storage import BaseStorage, GlobalStorage
from torch_geometric.typing import SparseTensor

from torch_geometric_cold.ops import Edges

from .arrays import as_tensor
from .nodes import AnyData, count_nodes

_NOT_PER_EDGE = {'edge_weight', 'adj_t', 'class_names', 'edge_label'}


def edge_stores(data: AnyData) -> list[BaseStorage]:
    return [
        store
        for store in data.edge_stores
        if 'edge_index' in store or 'adj_t' in store
    ]


def end_types(store: BaseStorage) -> tuple[str | None, str | None]:
    return (None, None) if store._key is None else store._key[::2]


def read_edges(data: AnyData, store: BaseStorage) -> Edges:
    """Reads and checks a store's edges, in whichever form it holds them."""
    source_type, target_type = end_types(store)
    size = count_nodes(data, source_type), count_nodes(data, target_type)
    of = '' if store._key is None else f' of {store._key}'

    if 'edge_index' in store:
        name, weight = 'edge_index', store.get('edge_weight')
        index = as_tensor(store.edge_index, name).as_subclass(Tensor)
        if index.numel() == 0:
            index = index.new_empty(2, 0, dtype=torch.long)
        if index.dim() != 2 or len(index) != 2 or index.is_floating_point():
            raise ValueError(
                f"'edge_index'{of} must be integers of shape [2, "
                f"edges] (got {index.dtype} {list(index.shape)})"
            )
        source, target = index.long()
    else:
        name = 'adj_t'
        target, source, weight = _entries(store.adj_t)

    for end, count in zip((source, target), size, strict=True):
        low, high = map(int, end.aminmax()) if len(end) > 0 else (0, -1)
        if low < 0 or high >= count:
            raise ValueError(
                f"'{name}'{of} has the index "
                f"{low if low < 0 else high}, which is out of "
                f"range for {count} nodes"
            )
    if weight is not None:
        weight = _check_length(weight, 'edge_weight', len(source), of)
        weight = weight.to(
            source.device, torch.promote_types(weight.dtype, torch.float32)
        )
        least, most = (
            map(float, weight.detach().aminmax()) if len(weight) else (0, 0)
        )
        if not (least >= 0 and most < torch.inf):
            raise ValueError(
                f"'edge_weight'{of} has a negative or non-finite "
                f"weight ({most if least >= 0 else least})"
            )
    read_edge_type(store, source)
    return Edges(source, target, weight, size)


def read_edge_type(store: BaseStorage, source: Tensor) -> Tensor | None:
    if not isinstance(store, GlobalStorage) or 'edge_type' not in store:
        return None
    kind = _check_length(store.edge_type, 'edge_type', len(source), '')
    if kind.is_floating_point():
        raise ValueError(f"'edge_type' must be integers (got {kind.dtype})")
    return kind.to(source.device, torch.long)


def own_edge_times(
    store: BaseStorage, edges: Edges, name: str
) -> Tensor | None:
    """Returns ``edge_<name>`` or ``<name>``, with NaN as the oldest."""
    keys = _edge_attributes(store, edges.size[0])
    for key in (key for key in (f'edge_{name}', name) if key in keys):
        time = store[key]
        if isinstance(time, np.ndarray) and time.dtype.kind == 'M':
            time = (time - np.datetime64(0, 's')) / np.timedelta64(1, 's')
        time = _check_length(time, key, len(edges.source), '').detach()
        time = time.to(edges.source.device, torch.float64)
        return time.masked_fill(time.isnan(), -torch.inf)
    return None


def write_edges(
    data: AnyData,
    store: BaseStorage,
    edges: Edges,
    origin: Tensor | None,
    edge_type: Tensor | None = None,
) -> None:
    """Replaces a store's edges, in the form that it had.

    Args:
        origin: For each new edge, the old one whose attributes it takes.
            Without it they are dropped, since they fit no longer.
        edge_type: The new edges' views, when there is no :obj:`origin`.
    """
    if 'adj_t' in store:  # PyG keeps attributes in the order of its entries.
        order = (edges.target * edges.size[0] + edges.source).argsort(
            stable=True
        )
        edges = edges.select(order)
        origin = None if origin is None else origin[order]
        edge_type = None if edge_type is None else edge_type[order]

    for key in _edge_attributes(store, edges.size[0]):
        if origin is None:
            del store[key]
        else:
            store[key] = take(store[key], origin)
    if edge_type is not None:
        store.edge_type = edge_type

    if 'edge_index' in store:
        store.edge_index = edges.edge_index()
        store.edge_weight = edges.weight
    if 'adj_t' in store:
        store.adj_t = _adjacency(edges, store.adj_t)
    # PyG guesses a node count from the edges, which may have lost the last.
    for node_type, count in zip(end_types(store), edges.size, strict=True):
        (store if node_type is None else data[node_type]).num_nodes = count


def take(values: Any, index: Tensor) -> Any:
    if isinstance(values, Tensor):
        return values.index_select(0, index.to(values.device))
    if isinstance(values, np.ndarray):
        return values[index.cpu().numpy()]
    return [values[i] for i in index.tolist()]


def _check_length(values: Any, name: str, num_edges: int, of: str) -> Tensor:
    values = as_tensor(values, name)
    if values.shape not in ((num_edges,), (num_edges, 1)):
        raise ValueError(
            f"'{name}'{of} has shape {list(values.shape)} for {num_edges} "
            f"edges. An earlier transform, such as 'AddSelfLoops', may have "
            f"changed the edges without it"
        )
    return values.flatten()


def _entries(adj: Any) -> tuple[Tensor, Tensor, Tensor | None]:
    if isinstance(adj, SparseTensor):
        return adj.coo()
    adj = adj.to_sparse_coo()
    # Coalescing would merge the edges that two views have in common.
    row, col = adj._indices()
    return row, col, adj._values()


def _adjacency(edges: Edges, like: Any) -> Any:
    size = edges.size[::-1]
    if isinstance(like, SparseTensor):
        return SparseTensor(
            row=edges.target,
            col=edges.source,
            value=edges.weight,
            sparse_sizes=size,
            is_sorted=True,
            trust_data=True,
        )
    index = torch.stack([edges.target, edges.source])
    distinct = bool(index.diff().any(0).all())
    adj = torch.sparse_coo_tensor(
        index,
        edges.weight_or_ones(),
        size,
        is_coalesced=distinct,
        check_invariants=False,
    )
    # Only COO can hold a pair twice, and only CSR and COO keep this order.
    return (
        adj.to_sparse_csr()
        if distinct and like.layout == torch.sparse_csr
        else adj
    )


def _edge_attributes(store: BaseStorage, num_nodes: int) -> list[str]:
    num_edges = (
        store.edge_index.numel() // 2
        if 'edge_index' in store
        else len(_entries(store.adj_t)[0])
    )
    # PyG's own rule for a flat graph with as many edges as nodes.
    by_name = isinstance(store, GlobalStorage) and num_edges == num_nodes
    return [
        key
        for key, value in store.items()
        if key not in _NOT_PER_EDGE
        and 'index' not in key
        and (not by_name or 'edge' in key)
        and isinstance(value, Tensor | np.ndarray | list | tuple)
        and getattr(value, 'ndim', 1) > 0
        and len(value) == num_edges
    ]
