import contextlib
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Generator, Tensor
from torch_geometric.typing import SparseTensor

from torch_geometric_cold.ops import Matrix, SparseMatrix, as_matrix
from torch_geometric_cold.utils import sample_rows

HOPS, MISSING = '_hops', '_missing'
#: Before a modality's name: the total weight of the rows in each token.
MASS = 'hop_mass_'
#: Before a modality's name: the names of its columns.
COLUMNS = 'columns_'


def modality_names(keys: Iterable[str]) -> list[str]:
    """The modalities among :obj:`keys`, sorted, since a graph's attributes
    have no dependable order.
    """
    return sorted(
        key
        for key in keys
        if (key == 'x' or str(key).startswith('x_'))
        and not key.endswith((HOPS, MISSING))
    )


def as_tensor(value: Any, name: str) -> Tensor:
    """Accepts a tensor, an array, a table or a sparse matrix, and copies only
    what torch cannot share.
    """
    if isinstance(value, Tensor):
        return value.detach()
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
    if min(array.strides, default=0) < 0 or not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder('='), order='C')
    with warnings.catch_warnings():  # Inputs are never written to.
        warnings.filterwarnings('ignore', '.*array is not writable')
        return torch.from_numpy(array)


def column_names(value: Any) -> list[str] | None:
    return [str(name) for name in getattr(value, 'columns', [])] or None


def read_mask(
    store: Mapping[str, Any], key: str, num_nodes: int
) -> Tensor | None:
    if store.get(key) is None:
        return None
    mask = as_tensor(store[key], key)
    if mask.dtype != torch.bool or mask.shape != (num_nodes,):
        raise ValueError(
            f"'{key}' must be a bool mask of shape [{num_nodes}] "
            f"(got {mask.dtype} {list(mask.shape)})"
        )
    return mask


@dataclass(eq=False)
class Modality:
    """One feature matrix. Rows are checked as they are read, so a subset
    costs no copy and never touches the other rows.
    """

    name: str
    source: Matrix
    source_missing: Tensor
    source_hops: Tensor | None = None
    source_mass: Tensor | None = None
    feature_names: list[str] | None = None
    subset: Tensor | None = None

    @classmethod
    def read(
        cls, store: Mapping[str, Any], name: str, num_nodes: int | None = None
    ) -> 'Modality':
        x = as_tensor(store[name], name)
        if x.dim() != 2 or x.size(1) == 0 or x.is_complex():
            raise ValueError(
                f"'{name}' must be a real matrix of shape "
                f"[nodes, features] (got {list(x.shape)})"
            )
        if num_nodes is not None and x.size(0) != num_nodes:
            raise ValueError(
                f"'{name}' has {x.size(0)} rows for {num_nodes} nodes"
            )
        missing = read_mask(store, name + MISSING, x.size(0))
        if missing is None:
            missing = torch.zeros(x.size(0), dtype=torch.bool)
        hops = store.get(name + HOPS)
        if hops is not None and (hops.dim() != 3 or hops.shape[::2] != x.shape):
            raise ValueError(
                f"'{name}{HOPS}' must have shape [{x.size(0)}, "
                f"hops, {x.size(1)}] (got {list(hops.shape)})"
            )
        return cls(
            name,
            as_matrix(x),
            missing.to(x.device),
            hops,
            store.get(MASS + name),
            column_names(store[name]) or store.get(COLUMNS + name),
        )

    @classmethod
    def absent(cls, name: str, num_nodes: int, width: int) -> 'Modality':
        return cls(
            name,
            torch.zeros(()).expand(num_nodes, width),
            torch.ones(num_nodes, dtype=torch.bool),
        )

    def __len__(self) -> int:
        return len(self.missing)

    @property
    def width(self) -> int:
        return self.source.shape[1]

    @property
    def dtype(self) -> torch.dtype:
        """The type to compute in."""
        x = self.source
        stored = x.dtype if isinstance(x, Tensor) else x.value.dtype
        return torch.promote_types(stored, torch.float32)

    @cached_property
    def missing(self) -> Tensor:
        if self.subset is None:
            return self.source_missing
        return self.source_missing[self.subset]

    def select(self, nodes: Tensor) -> 'Modality':
        return replace(self, subset=self._locate(nodes))

    def rows(self, nodes: Tensor) -> Matrix:
        """Returns a floating-point copy of some rows, absent ones as zeros."""
        nodes = self._locate(nodes)
        missing = self.source_missing[nodes]
        if isinstance(self.source, Tensor):
            out = self.source.index_select(0, nodes).to(self.dtype)
            out.index_fill_(0, missing.nonzero()[:, 0], 0.0)
            self._check_finite(out, nodes)
            return out
        block = self.source[nodes]
        value = block.value.to(self.dtype)
        if bool(missing.any()):
            value = value.masked_fill(missing[block.row], 0.0)
        self._check_finite(value.unsqueeze(1), nodes.index_select(0, block.row))
        return block.with_value(value)

    def sample(self, generator: Generator) -> Matrix:
        """Returns enough present rows to take statistics from."""
        present = (~self.missing).nonzero()[:, 0]
        if len(present) == 0:
            raise ValueError(
                f"'{self.name}' is missing on every node that "
                f"training may use. Remove it from the graph"
            )
        return self.rows(sample_rows(present, generator))

    def columns(self, part: slice) -> Tensor:
        """Returns some dense columns, absent rows as zeros. The result may be
        the caller's own memory.
        """
        if isinstance(self.source, SparseMatrix):
            wanted = torch.arange(
                part.start, part.stop, device=self.source.device
            )
            out = self.source.t()[wanted].to_dense().t()
        else:
            out = self.source[:, part]
        nodes = torch.arange(len(out), device=out.device)
        if self.subset is not None:
            out, nodes = out.index_select(0, self.subset), self.subset
        out = out.to(self.dtype).contiguous()
        if bool(self.missing.any()):
            out = out.masked_fill(self.missing.unsqueeze(1), 0.0)
        self._check_finite(out, nodes)
        return out

    def hops(self, nodes: Tensor) -> Tensor:
        """Returns some rows of the tokens that came with the graph."""
        assert self.source_hops is not None
        nodes = self._locate(nodes).to(self.source_hops.device)
        out = self.source_hops.index_select(0, nodes).to(self.dtype)
        self._check_finite(out.flatten(1), nodes, HOPS)
        return out

    def hop_mass(self) -> Tensor | None:
        """What those tokens would be for a column of ones, if it is known."""
        if self.source_mass is None or self.subset is None:
            return self.source_mass
        return self.source_mass[self.subset]

    def _locate(self, nodes: Tensor) -> Tensor:
        nodes = nodes.to(self.source.device)
        return nodes if self.subset is None else self.subset[nodes]

    def _check_finite(self, x: Tensor, nodes: Tensor, end: str = '') -> None:
        if bool(x.sum().isfinite()):  # The cheap test, which may overflow.
            return
        bad = nodes[~x.isfinite().all(1)]
        if len(bad) > 0:
            raise ValueError(
                f"'{self.name}{end}' has NaN or inf in row {int(bad[0])}. If "
                f"that row is absent, mark it in '{self.name}{MISSING}'"
            )


def read_modalities(
    store: Mapping[str, Any], num_nodes: int | None = None
) -> dict[str, Modality]:
    """Reads the modalities of a node store or a dict, passing over those that
    are :obj:`None`.
    """
    names = modality_names(store)
    for key in store:
        owner = str(key).removesuffix(MISSING)
        if owner not in names and modality_names([owner]):
            raise ValueError(
                f"'{key}' marks a modality '{owner}' that is not "
                f"there (found {names})"
            )
    out = {}
    for name in names:
        if store[name] is not None:
            out[name] = Modality.read(store, name, num_nodes)
            num_nodes = len(out[name])
    return out
