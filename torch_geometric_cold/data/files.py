from datetime import date
from decimal import Decimal
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np
import scipy.sparse as sp
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from torch_geometric_cold.utils.files import (
    PathLike,
    load_tensors,
    save_tensors,
)

from .arrays import as_tensor
from .nodes import AnyData


def save_graph(data: AnyData, path: PathLike) -> None:
    """Writes a graph file atomically. NumPy arrays become tensors or lists, and
    ids such as dates and decimals become text.
    """
    save_tensors(_plain(data.to_dict()), path, verify=True)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    if isinstance(value, Tensor):
        return value
    if isinstance(value, np.generic):
        return _plain(value.item())
    if sp.issparse(value):
        return as_tensor(value, 'x')
    if hasattr(value, '__array__'):
        array = np.asarray(value)
        if array.dtype.kind == 'M':
            array = array.astype(str)
        numeric = array.dtype.kind in 'biuf'
        return as_tensor(array, 'x') if numeric else _plain(array.tolist())
    return (
        str(value)
        if isinstance(value, Decimal | date | UUID | PurePath)
        else value
    )


def load_graph(path: PathLike) -> AnyData:
    """Reads a graph file, which is :obj:`torch.save(data.to_dict(), path)`."""
    kind = "a graph file, as 'torch.save(data.to_dict(), path)' writes one"
    content = load_tensors(path, kind)
    if not isinstance(content, dict) or 'format_version' in content:
        raise ValueError(f"'{path}' is not {kind}")
    hetero = all(isinstance(value, dict) for value in content.values())
    return (HeteroData if hetero else Data).from_dict(content)
