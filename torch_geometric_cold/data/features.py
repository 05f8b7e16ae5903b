from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Generator, Tensor

from torch_geometric_cold.ops import (
    Matrix,
    SparseMatrix,
    as_matrix,
    stored_values,
    summed_entries,
    take_rows,
)
from torch_geometric_cold.utils import sample_rows

from .arrays import as_tensor, float_type

HOPS, MISSING = '_hops', '_missing'
#: Before a modality's name: the total weight of the rows in each token.
MASS = 'hop_mass_'
#: Before a modality's name: the names of its columns.
COLUMNS = 'columns_'
#: Before a relation's name: each row's own values in it, hashed.
RELATION = 'relation_'
#: Before a column's name: the character n-grams of its text, hashed.
NGRAMS = 'ngrams_'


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


def modality_key(name: str) -> str:
    """``'text'`` and ``'x_text'`` name one modality."""
    return name if name == 'x' or name.startswith('x_') else f'x_{name}'


def column_names(value: Any) -> list[str] | None:
    names = getattr(value, 'column_names', None) or getattr(
        value, 'columns', []
    )
    return [str(name) for name in names] or None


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
    feature_names: list[str] | None = None
    subset: Tensor | None = None
    #: For the means over a path, the path's level and what the columns hold.
    level: int = 0
    roles: list[str] | None = None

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
            column_names(store[name]) or store.get(COLUMNS + name),
        )

    @classmethod
    def absent(cls, name: str, num_nodes: int, width: int) -> 'Modality':
        none = torch.zeros(0, dtype=torch.long)
        return cls(
            name,
            SparseMatrix(
                none.new_zeros(num_nodes + 1), none, none.float(), width
            ),
            torch.ones(num_nodes, dtype=torch.bool),
        )

    @classmethod
    def constant(cls, name: str, num_nodes: int) -> 'Modality':
        """What nodes without features have, so that each has some input."""
        present = torch.zeros(num_nodes, dtype=torch.bool)
        return cls(name, torch.ones(num_nodes, 1), present)

    def __len__(self) -> int:
        return len(self.missing)

    @property
    def relation(self) -> str | None:
        """The relation whose values it holds, if it is not a feature."""
        known = self.name.startswith(RELATION)
        return self.name.removeprefix(RELATION) if known else None

    @property
    def width(self) -> int:
        return self.source.shape[1]

    @property
    def dtype(self) -> torch.dtype:
        """The type in which rows are propagated."""
        stored = stored_values(self.source).dtype
        return torch.promote_types(stored, torch.float32)

    @property
    def device(self) -> torch.device:
        return self.source.device

    @property
    def row_size(self) -> int:
        """The mean number of stored values in a row."""
        return (
            stored_values(self.source).numel() // max(len(self.source), 1) + 1
        )

    @cached_property
    def missing(self) -> Tensor:
        if self.subset is None:
            return self.source_missing
        return self.source_missing[self.subset]

    @cached_property
    def has_missing(self) -> bool:
        return bool(self.source_missing.any())

    def plus(self, extras: Sequence[Matrix]) -> 'Modality':
        """Adds further tokens to a table's hashed matrix."""
        if not extras:
            return self
        parts: list[Any] = [x.to(self.device) for x in (self.source, *extras)]
        row, col, value = (
            torch.cat([getattr(x, key) for x in parts])
            for key in ('row', 'col', 'value')
        )
        total = summed_entries(row, col, value, (len(self.source), self.width))
        return replace(self, source=total)

    def select(self, nodes: Tensor) -> 'Modality':
        return replace(self, subset=self._locate(nodes))

    def rows(
        self, nodes: Tensor | slice, sparse: bool = False, check: bool = True
    ) -> Matrix:
        """Returns some rows as floats, absent ones as zeros. They may be the
        caller's own memory. NaN passes and infinity does not.

        Args:
            sparse: Whether the rows are expected to be mostly zeros.
            check: Whether to look for infinity, which makes a GPU wait.
        """
        nodes = self._locate(nodes)
        x, missing = take_rows(self.source, nodes), self.source_missing[nodes]
        if sparse and isinstance(x, Tensor):
            x = SparseMatrix.from_tensor(x)
        value = stored_values(x)
        value = value.to(float_type(value.dtype))
        if self.has_missing:
            hidden = (
                missing[:, None] if isinstance(x, Tensor) else missing[x.row]
            )
            value = value.masked_fill(hidden, 0.0)
        if (
            check
            and not bool(value.sum().isfinite())
            and bool(value.isinf().any())
        ):
            row = value.isinf().nonzero()[0, 0]
            ids = torch.arange(len(self.source), device=self.device)[nodes]
            raise ValueError(
                f"'{self.name}' has inf in row "
                f"{int(ids[row if isinstance(x, Tensor) else x.row[row]])}. "
                f"Write NaN for a missing value"
            )
        return value if isinstance(x, Tensor) else x.with_value(value)

    def sample(self, generator: Generator) -> Matrix:
        """Returns enough present rows to take statistics from: all of a sparse
        matrix, whose rare columns a sample would miss.
        """
        present = (~self.missing).nonzero()[:, 0]
        if len(present) == 0:
            raise ValueError(
                f"'{self.name}' is missing on every node that "
                f"training may use. Remove it from the graph"
            )
        if isinstance(self.source, Tensor):
            present = sample_rows(present, generator)
        return self.rows(present)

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
        if self.subset is not None:
            out = out.index_select(0, self.subset)
        out = out.to(self.dtype).contiguous()
        if bool(self.missing.any()):
            out = out.masked_fill(self.missing.unsqueeze(1), 0.0)
        # The sum is the cheap test, and may overflow.
        if not bool(out.sum().isfinite()) and not bool(out.isfinite().all()):
            row = self._locate((~out.isfinite()).nonzero()[0, :1])
            raise ValueError(
                f"'{self.name}' has NaN or inf in row {int(row)}. Fill empty "
                f"cells with 'EncodeFeatures', and mark absent rows in "
                f"'{self.name}{MISSING}'"
            )
        return out

    def _locate(self, nodes: Any) -> Any:
        if isinstance(nodes, Tensor):
            nodes = nodes.to(self.device)
        return nodes if self.subset is None else self.subset[nodes]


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


def read_relations(
    store: Mapping[str, Any], num_nodes: int
) -> dict[str, Modality]:
    """Reads what the rows of a raw table know of their own relations."""
    return {
        key: Modality.read(store, key, num_nodes)
        for key in sorted(store)
        if key.startswith(RELATION) and key + MISSING in store
    }
