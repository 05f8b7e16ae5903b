from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Generator, Tensor

from torch_geometric_cold.utils import dropout, move

from .dense import linear
from .sparse import (
    Matrix,
    SparseMatrix,
    map_values,
    stack_rows,
    take_rows,
    to_dense,
)


@dataclass(eq=False)
class BlockMatrix:
    """Dense and sparse matrices side by side, each kept in its own layout."""

    blocks: Sequence[Matrix]

    @classmethod
    def join(cls, parts: Sequence['BlockMatrix']) -> 'BlockMatrix':
        return cls([block for part in parts for block in part.blocks])

    @classmethod
    def stack(cls, parts: Sequence['BlockMatrix']) -> 'BlockMatrix':
        columns = zip(*(part.blocks for part in parts), strict=True)
        return cls([stack_rows(column) for column in columns])

    def __len__(self) -> int:
        return self.blocks[0].shape[0]

    @property
    def widths(self) -> list[int]:
        return [block.shape[1] for block in self.blocks]

    @property
    def shape(self) -> tuple[int, int]:
        return self.blocks[0].shape[0], sum(self.widths)

    @property
    def device(self) -> torch.device:
        return self.blocks[0].device

    def __getitem__(self, rows: Tensor | slice) -> 'BlockMatrix':
        return BlockMatrix([take_rows(block, rows) for block in self.blocks])

    def __matmul__(self, weight: Tensor) -> Tensor:
        parts = weight.split(self.widths) if self.blocks[1:] else [weight]
        first, *rest = (
            linear(block, part.t())
            if isinstance(block, Tensor)
            else block @ part
            for block, part in zip(self.blocks, parts, strict=True)
        )
        return sum(rest, first)

    def project(self, basis: Tensor | None) -> Tensor:
        """Returns dense rows, times :obj:`basis` if there is one."""
        return self.to_dense() if basis is None else self @ basis

    def transposed_product(self, dense: Tensor) -> Tensor:
        return torch.cat([block.t() @ dense for block in self.blocks])

    def to(self, device: torch.device) -> 'BlockMatrix':
        return BlockMatrix(
            [
                move(x, device) if isinstance(x, Tensor) else x.to(device)
                for x in self.blocks
            ]
        )

    def scale_rows(self, factor: Tensor) -> 'BlockMatrix':
        return BlockMatrix(
            [
                block * factor.unsqueeze(1)
                if isinstance(block, Tensor)
                else block.scale_rows(factor)
                for block in self.blocks
            ]
        )

    def unit_rows(self) -> 'BlockMatrix':
        squares = torch.stack(
            [
                block.square().sum(1)
                if isinstance(block, Tensor)
                else block.sum_rows(block.value.square())
                for block in self.blocks
            ]
        )
        return self.scale_rows(squares.sum(0).clamp(min=1e-12).rsqrt())

    def scale_columns(self, factor: Tensor) -> 'BlockMatrix':
        return BlockMatrix(
            [
                block * part
                if isinstance(block, Tensor)
                else block.with_value(
                    block.value * part.index_select(0, block.col)
                )
                for block, part in zip(
                    self.blocks, factor.split(self.widths), strict=True
                )
            ]
        )

    def compact(self) -> tuple['BlockMatrix', Tensor]:
        """Drops the sparse blocks' columns of zeros, and names the others."""
        blocks, columns, start = [], [], 0
        for block, width in zip(self.blocks, self.widths, strict=True):
            if isinstance(block, Tensor):
                used = torch.arange(width, device=self.device)
            else:
                place = block.col.masked_fill(block.value == 0, -1)
                block = block.select_columns(place, width)
                used, col = block.col.unique(return_inverse=True)
                block = SparseMatrix(block.ptr, col, block.value, len(used))
            blocks.append(block)
            columns.append(used + start)
            start += width
        return BlockMatrix(blocks), torch.cat(columns)

    def dropout(
        self, rates: Sequence[float], generator: Generator | None
    ) -> 'BlockMatrix':
        """Drops stored values, at a rate for each block."""
        return BlockMatrix(
            [
                map_values(block, lambda x, p=p: dropout(x, p, generator))  # type: ignore[misc]
                for block, p in zip(self.blocks, rates, strict=True)
            ]
        )

    def to_dense(self) -> Tensor:
        parts = [to_dense(block) for block in self.blocks]
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    def to_sparse(self) -> Tensor:
        return torch.cat(
            [block.to_sparse() for block in self.blocks], 1
        ).coalesce()
