"""Conversions between torch, NumPy and SciPy."""

import contextlib
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch_geometric.typing import SparseTensor

from torch_geometric_cold.ops import Matrix, SparseMatrix, as_matrix

_KEEPS_GRADIENTS = ContextVar('keeps_gradients', default=False)


@contextlib.contextmanager
def keeping_gradients() -> Iterator[None]:
    """Otherwise a caller's tensors are detached as they are read."""
    token = _KEEPS_GRADIENTS.set(True)
    try:
        yield
    finally:
        _KEEPS_GRADIENTS.reset(token)


def as_tensor(value: Any, name: str) -> Tensor:
    """Accepts a tensor, an array, a table or a sparse matrix, and copies only
    what torch cannot share.
    """
    if isinstance(value, Tensor):
        value = value if _KEEPS_GRADIENTS.get() else value.detach()
        return value.cpu() if value.is_mps else value
    if isinstance(value, SparseTensor):
        return value.to_torch_sparse_coo_tensor()
    if sp.issparse(value):
        coo = sp.coo_array(value)
        return torch.sparse_coo_tensor(
            torch.from_numpy(np.stack(coo.coords)).long(),
            as_tensor(coo.data, name),
            coo.shape,
            check_invariants=True,
        )
    array = np.asarray(value)
    if array.dtype.kind == 'u' and array.itemsize > 1:  # Which torch lacks.
        array = array.astype(np.int64)
    if array.dtype == object and hasattr(value, 'dtypes'):  # Nullable pandas.
        with contextlib.suppress(TypeError, ValueError):
            array = value.to_numpy('float64', na_value=np.nan)
    if array.dtype.kind not in 'biuf':
        cell = next(
            (cell for cell in array.flat if not isinstance(cell, Real)), None
        )
        raise ValueError(
            f"'{name}' must hold numbers, such as an encoder's output or a "
            f"table's numeric columns (got {str(cell)[:60]!r})"
        )
    shareable = array.dtype.isnative and array.flags.aligned
    if not shareable or any(s < 0 or s % array.itemsize for s in array.strides):
        array = array.astype(array.dtype.newbyteorder('='), order='C')
    with warnings.catch_warnings():  # Inputs are never written to.
        warnings.filterwarnings('ignore', '.*array is not writable')
        return torch.from_numpy(array)


def float_type(dtype: torch.dtype) -> torch.dtype:
    """The type that holds another's values, such as timestamps, exactly."""
    wide = dtype in (torch.int32, torch.int64, torch.float64)
    return torch.float64 if wide else torch.float32


def to_numpy(x: Any) -> Any:
    """Returns an array, or a SciPy matrix for anything sparse."""
    x = as_matrix(x)
    if isinstance(x, SparseMatrix):
        return to_scipy(x)
    if isinstance(x, Tensor):
        x = x.detach().cpu()
        return (
            x.float() if x.dtype in (torch.half, torch.bfloat16) else x
        ).numpy()
    return x.tocsr() if sp.issparse(x) else np.asarray(x)


def to_scipy(x: Matrix) -> sp.csr_array:
    """Returns a floating-point copy, with the narrow indices that scikit-learn
    needs.
    """
    x = as_matrix(x)
    if isinstance(x, Tensor):
        x = SparseMatrix.from_tensor(x)
    value = x.value.to(float_type(x.value.dtype))
    index = torch.int32 if max(x.width, len(value)) < 2**31 else torch.int64
    parts = value, x.col.to(index), x.ptr.to(index)
    return sp.csr_array(tuple(map(to_numpy, parts)), x.shape, copy=True)
