from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from torch_geometric.data import Data, HeteroData
from torch_geometric.data.storage import BaseStorage

from .arrays import as_tensor
from .features import modality_names

type AnyData = Data | HeteroData
MAX_NODES = 2**31 - 1


def target_type(data: AnyData, node_type: str | None) -> str | None:
    """The node type that is embedded or classified; :obj:`None` if flat."""
    if not isinstance(data, Data | HeteroData):
        raise TypeError(
            f"Expected a 'Data' or 'HeteroData' graph "
            f"(got '{type(data).__name__}'). 'from_table' builds one"
        )
    types = data.node_types if isinstance(data, HeteroData) else []
    if node_type is not None:
        if node_type not in types:
            raise ValueError(
                f"The graph has no node type '{node_type}' (found {types})"
            )
        return node_type
    if isinstance(data, Data):
        return None
    labelled = [name for name in types if 'y' in data[name]]
    featured = [name for name in types if modality_names(data[name])]
    for candidates in (types, labelled, featured):
        if len(candidates) == 1:
            return candidates[0]
    raise ValueError(
        f"Cannot tell the target among the node types {types}. Pass 'node_type'"
    )


def node_store(data: AnyData, node_type: str | None) -> BaseStorage:
    return data.stores[0] if node_type is None else data[node_type]


@contextmanager
def naming(node_type: str) -> Iterator[None]:
    """Says which node type an error is about."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In '{node_type}': {error}") from None


def node_ids(store: Mapping[str, Any]) -> Any:
    """Returns the nodes' ids as a list, or :obj:`None`."""
    ids = store.get('node_id')
    return ids.tolist() if hasattr(ids, 'tolist') else ids  # type: ignore[union-attr]


def count_nodes(data: AnyData, node_type: str | None) -> int:
    """Trusts node attributes before edges, which miss isolated nodes."""
    store: Mapping[str, Any] = {}
    if node_type is None or node_type in data.node_types:
        store = node_store(data, node_type)
    count = store.get('num_nodes')
    if count is None:
        count = next(
            (
                (*as_tensor(store[key], key).shape, 1)[0]
                for key in [
                    *modality_names(store),
                    'y',
                    'cold_mask',
                    'val_mask',
                ]
                if store.get(key) is not None
            ),
            None,
        )
    if count is None:
        count = max(_seen_in_edges(data, node_type), default=0)
    if count > MAX_NODES:
        raise ValueError(
            f"The graph has {count:,} nodes, and the limit is "
            f"{MAX_NODES:,}. Number them from zero without gaps"
        )
    return int(count)


def _seen_in_edges(data: AnyData, node_type: str | None) -> list[int]:
    counts = []
    for store in data.edge_stores:
        ends = (None, None) if node_type is None else store._key[::2]
        for side in (side for side in (0, 1) if ends[side] == node_type):
            if 'adj_t' in store:
                counts.append(store.adj_t.size(1 - side))
            elif 'edge_index' in store and store.edge_index.numel() > 0:
                counts.append(int(store.edge_index[side].max()) + 1)
    return counts
