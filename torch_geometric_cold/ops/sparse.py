from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.index import index2ptr

from torch_geometric_cold.utils.memory import (
    empty,
    gather,
    move,
    nonzero_positions,
)


class Edges(NamedTuple):
    """The edges of one relation. Repeated edges add up."""

    source: Tensor
    target: Tensor
    weight: Tensor | None
    size: tuple[int, int]

    def reverse(self) -> 'Edges':
        return Edges(self.target, self.source, self.weight, self.size[::-1])

    def select(self, index: Tensor | slice) -> 'Edges':
        if isinstance(index, slice):
            return self._map(lambda x: x[index])
        # In one block, which `edge_index` can then hand out without a copy.
        ends = empty((2, len(index)), torch.long, index.device)
        source, target = (
            gather(x, index, out) for x, out in zip(self[:2], ends, strict=True)
        )
        weight = None if self.weight is None else gather(self.weight, index)
        return Edges(source, target, weight, self.size)

    def to(self, device: torch.device) -> 'Edges':
        return self._map(lambda x: x.to(device))

    def _map(self, function: Callable[[Tensor], Tensor]) -> 'Edges':
        weight = None if self.weight is None else function(self.weight)
        return Edges(
            function(self.source), function(self.target), weight, self.size
        )

    def edge_index(self) -> Tensor:
        source, count = self.source, len(self.source)
        if (
            self.target.data_ptr() == source.data_ptr() + 8 * count
            and source.untyped_storage().nbytes() == 16 * count > 0
            and source.stride() == self.target.stride() == (1,)
        ):
            return source.as_strided((2, count), (count, 1))
        out = empty((2, count), torch.long, self.source.device)
        return torch.stack([self.source, self.target], out=out)

    def weight_or_ones(self) -> Tensor:
        if self.weight is not None:
            return self.weight
        return torch.ones(len(self.source), device=self.source.device)


@dataclass(eq=False)
class SparseMatrix:
    """A CSR matrix that multiplies through :func:`embedding_bag`, which on
    CPU beats the products of both torch and torch-sparse. Entries may repeat.
    """

    ptr: Tensor
    col: Tensor
    value: Tensor
    width: int
    # A matrix of the same pattern, so that the two sort their columns once.
    twin: 'SparseMatrix | None' = None

    @classmethod
    def from_entries(
        cls, row: Tensor, col: Tensor, value: Tensor, shape: Sequence[int]
    ) -> 'SparseMatrix':
        if bool((row[1:] < row[:-1]).any()):
            order = _stable_order(row, shape[0])
            row, col, value = (gather(x, order) for x in (row, col, value))
        ptr = index2ptr(row.contiguous(), shape[0])  # Which ignores strides.
        return cls(ptr, col.contiguous(), value, shape[1])

    @classmethod
    def from_tensor(cls, x: Tensor) -> 'SparseMatrix':
        if x.layout == torch.strided:
            flat = x.reshape(-1)
            entry = nonzero_positions(flat)
            starts = torch.arange(len(x) + 1, device=x.device) * x.size(1)
            ptr = torch.searchsorted(entry, starts)
            col = entry - starts[:-1].repeat_interleave(
                ptr.diff(), output_size=len(entry)
            )
            return cls(ptr, col, flat.index_select(0, entry), x.size(1))
        x = x.to_sparse_coo().coalesce()
        row, col = x.indices()
        return cls.from_entries(row, col, x.values(), x.shape)

    def __len__(self) -> int:
        return len(self.ptr) - 1

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.width

    @property
    def device(self) -> torch.device:
        return self.value.device

    @cached_property
    def row(self) -> Tensor:
        if self.twin is not None:
            return self.twin.row
        return torch.repeat_interleave(
            self.ptr.diff(), output_size=len(self.col)
        )

    @cached_property
    def _by_column(self) -> tuple[Tensor, Tensor, Tensor]:
        order = _stable_order(self.col, self.width)
        return (
            index2ptr(self.col.index_select(0, order), self.width),
            self.row.index_select(0, order),
            order,
        )

    def t(self) -> 'SparseMatrix':
        pattern = self if self.twin is None else self.twin
        ptr, col, order = pattern._by_column
        return SparseMatrix(
            ptr, col, self.value.index_select(0, order), len(self)
        )

    def with_value(self, value: Tensor) -> 'SparseMatrix':
        twin = self if self.twin is None else self.twin
        return SparseMatrix(self.ptr, self.col, value, self.width, twin)

    def scale_rows(self, factor: Tensor) -> 'SparseMatrix':
        return self.with_value(self.value * factor.index_select(0, self.row))

    def sum_rows(self, value: Tensor) -> Tensor:
        """Adds up, for each row, one :obj:`value` for each entry."""
        if value.is_floating_point() and len(value) > 0:
            return torch.segment_reduce(
                value, 'sum', offsets=self.ptr, unsafe=True
            )
        return value.new_zeros(len(self)).index_add_(0, self.row, value)

    def select_columns(self, place: Tensor, width: int) -> 'SparseMatrix':
        """Moves each entry to the column :obj:`place`, or drops it at -1."""
        kept = nonzero_positions(place >= 0)
        if len(kept) == len(place):
            return SparseMatrix(self.ptr, place, self.value, width)
        return SparseMatrix(
            torch.searchsorted(kept, self.ptr),
            place.index_select(0, kept),
            self.value.index_select(0, kept),
            width,
        )

    def to(self, device: torch.device) -> 'SparseMatrix':
        if device == self.device:
            return self
        return SparseMatrix(
            move(self.ptr, device),
            move(self.col, device),
            move(self.value, device),
            self.width,
        )

    def __getitem__(self, rows: Tensor | slice) -> 'SparseMatrix':
        if isinstance(rows, slice):
            if rows.start == 0 and rows.stop >= len(self):
                return self
            ptr = self.ptr[rows.start : rows.stop + 1]
            span = slice(int(ptr[0]), int(ptr[-1]))
            return SparseMatrix(
                ptr - ptr[0], self.col[span], self.value[span], self.width
            )
        start = self.ptr[rows]
        count = self.ptr[rows + 1] - start
        ptr = F.pad(count.cumsum(0), (1, 0))
        row = torch.repeat_interleave(count)
        entry = (start - ptr[:-1]).index_select(0, row)
        entry += torch.arange(len(entry), device=self.device)
        out = SparseMatrix(
            ptr,
            self.col.index_select(0, entry),
            self.value.index_select(0, entry),
            self.width,
        )
        out.row = row
        return out

    def __matmul__(self, dense: Tensor) -> Tensor:
        learns_values = self.value.requires_grad and torch.is_grad_enabled()
        if (
            dense.requires_grad
            and torch.is_grad_enabled()
            and not learns_values
        ):
            return _Product.apply(self, dense)
        col, table = self.col, dense if learns_values else dense.detach()
        # Read the rows where they lie.
        if not learns_values and (spacing := row_spacing(table)) > 1:
            height, width = table.shape
            table = table.as_strided(
                ((height - 1) * spacing + 1, width), (width, 1)
            )
            col = col * spacing
        return F.embedding_bag(
            col,
            table.contiguous(),
            self.ptr,
            mode='sum',
            per_sample_weights=self.value.to(dense.dtype),
            include_last_offset=True,
        )

    def to_dense(self) -> Tensor:
        out = self.value.new_zeros(len(self) * self.width)
        out.index_add_(0, self.row * self.width + self.col, self.value)
        return out.view(self.shape)

    def to_sparse(self) -> Tensor:
        index = torch.stack([self.row, self.col])
        return torch.sparse_coo_tensor(
            index, self.value, self.shape, check_invariants=False
        ).coalesce()


Matrix = Tensor | SparseMatrix


class _Product(torch.autograd.Function):
    # The transposed product is several times faster than the backward pass
    # of `embedding_bag`.
    @staticmethod
    def forward(ctx: Any, matrix: SparseMatrix, dense: Tensor) -> Tensor:
        ctx.matrix = matrix
        return matrix @ dense

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, ctx.matrix.t() @ grad


def row_spacing(x: Tensor) -> int:
    """Returns k if :obj:`x` is every k-th row of a contiguous table, or 0."""
    if x.numel() == 0 or x.stride(1) != 1 or x.stride(0) % x.size(1):
        return 0
    return x.stride(0) // x.size(1)


def as_matrix(x: Matrix) -> Matrix:
    """Wraps a sparse tensor of any layout, and leaves a dense one alone."""
    if isinstance(x, Tensor) and x.layout != torch.strided:
        return SparseMatrix.from_tensor(x)
    return x


def to_dense(x: Matrix) -> Tensor:
    return x.to_dense() if isinstance(x, SparseMatrix) else x


def stored_values(x: Matrix) -> Tensor:
    return x if isinstance(x, Tensor) else x.value


def map_values(x: Matrix, function: Callable[[Tensor], Tensor]) -> Matrix:
    """Applies an element-wise function that leaves zeros at zero."""
    value = function(stored_values(x))
    return value if isinstance(x, Tensor) else x.with_value(value)


def take_rows(x: Matrix, rows: Tensor | slice) -> Matrix:
    if isinstance(x, Tensor) and isinstance(rows, Tensor):
        return x.index_select(0, rows)  # Several times quicker than indexing.
    return x[rows]


def stack_rows(parts: Sequence[Any]) -> Matrix:
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], Tensor):
        return torch.cat(list(parts))
    counts = torch.cat([part.ptr.diff() for part in parts])
    return SparseMatrix(
        F.pad(counts.cumsum(0), (1, 0)),
        torch.cat([part.col for part in parts]),
        torch.cat([part.value for part in parts]),
        parts[0].width,
    )


def _stable_order(index: Tensor, size: int) -> Tensor:
    # A radix sort takes one pass for each byte of its keys.
    narrow = torch.int16 if size <= 2**15 else torch.int32
    return index.to(narrow).argsort(stable=True)
