"""Labels, and the masks that say which of them may be used."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch
from torch_geometric.data.storage import BaseStorage
from torch_geometric.utils import index_to_mask

from .arrays import as_tensor
from .features import read_mask
from .nodes import AnyData

#: Besides -1, a graph may mark unlabelled nodes as torch's losses do.
IGNORE_INDEX = -100
_SPLITS = {
    'train_mask': ['train', 'training'],
    'val_mask': ['val', 'valid', 'validation', 'dev'],
    'test_mask': ['test', 'testing'],
}


def read_y(y: Any, num_nodes: int, one_tag: bool = False) -> Tensor:
    """Returns one value ``[N]`` or several ``[N, C]`` for each node. A single
    column is one value, unless it is known to be :obj:`one_tag`.
    """
    y = as_tensor(y, 'y').to_dense()
    if y.dim() not in (1, 2) or len(y) != num_nodes:
        raise ValueError(
            f"'y' must have a row for each of {num_nodes} nodes "
            f"(got shape {list(y.shape)})"
        )
    y = y.long() if y.dtype in (torch.bool, torch.uint8) else y
    return y[:, 0] if y.shape[1:] == (1,) and not one_tag else y


def has_class_ids(y: Tensor) -> bool:
    """Whether :obj:`y` holds whole numbers, unlabelled nodes being NaN, or all
    -1, or all -100.
    """
    if (
        y.dim() == 1
        and not y.is_floating_point()
        and (len(y) == 0 or y.min() >= -1)
    ):
        return True
    if y.is_floating_point() and bool(
        (y.nan_to_num(0.0, 0.5, 0.5).frac()).any()
    ):
        return False
    return y.dim() == 1 and y[y < 0].unique().tolist() in (
        [],
        [-1],
        [IGNORE_INDEX],
    )


def class_ids(y: Tensor) -> Tensor:
    """Returns a long vector, with -1 for unlabelled nodes."""
    if y.dim() != 1:
        raise ValueError(
            f"'y' must hold one class for each node, not multi-label rows "
            f"(got shape {list(y.shape)})"
        )
    if not has_class_ids(y):
        known = y[y == y]
        raise ValueError(
            f"'y' must hold whole class ids from 0, with -1 for unlabelled, "
            f"but has values from {known.min():g} to {known.max():g}. "
            f"Renumber the classes, or use 'ColdStartRegressor' for numbers"
        )
    return y.nan_to_num(-1).long().clamp(min=-1)


def labelled_mask(y: Tensor, numeric: bool) -> Tensor:
    """Which nodes have a label, a row of tags or a number.

    Args:
        numeric: Whether -1 is known to be a value like any other.
    """
    if y.dim() == 2:
        flags = not numeric and bool(
            ((y != y) | (y.abs() == 1) | (y == 0)).all()
        )
        return (y >= 0 if flags else y == y).all(1)
    return y >= 0 if not numeric and has_class_ids(y) else y == y


def read_split(
    store: Mapping[str, Any], name: str, num_nodes: int
) -> Tensor | None:
    """Reads a mask, under any of the names that graphs give to that part of a
    split, such as ``valid_mask`` or ``test_idx``.
    """
    keys = [
        f'{part}_{form}'
        for form in ('mask', 'idx', 'index', 'indices', 'ids')
        for part in _SPLITS.get(name, [])
    ]
    key = next((key for key in keys if store.get(key) is not None), name)
    if key == name or key.endswith('_mask'):
        return read_mask(store, key, num_nodes)
    index = as_tensor(store[key], key)
    if index.dtype == torch.bool:
        return read_mask(store, key, num_nodes)
    if index.numel() > 0 and (
        index.is_floating_point() or index.min() < 0 or index.max() >= num_nodes
    ):
        raise ValueError(
            f"'{key}' must hold positions from 0 to {num_nodes - 1}"
        )
    return index_to_mask(index.long(), num_nodes)


def read_class_names(data: AnyData, store: BaseStorage) -> list[Any] | None:
    names = store.get('class_names', data.stores[0].get('class_names'))
    if names is None:
        return None
    if isinstance(data, Batch):
        names = names[0]
    return [plain_scalar(name) for name in names]


def plain_scalar(value: Any) -> Any:
    """Returns a value that JSON and a graph file can hold."""
    value = value.item() if isinstance(value, np.generic | Tensor) else value
    return value if isinstance(value, str | int | float) else str(value)
