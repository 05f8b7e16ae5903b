"""Exact cosine search over the warm nodes' encoded features."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Generator, Tensor

from torch_geometric_cold.features.rows import EncodedModality, read_rows
from torch_geometric_cold.ops import (
    BlockMatrix,
    SparseMatrix,
    map_values,
    principal_basis,
)
from torch_geometric_cold.utils import blocks, sample_rows, uneven_blocks
from torch_geometric_cold.utils.buffers import Buffers

#: Dense columns are compressed until a query reads this many values.
SCAN_ELEMENTS, LEAST_WIDTH = 2**26, 32
#: Queries are expanded to about this many matches or votes at a time, since a
#: common word or a hub gives each of them as many as there are nodes.
MAX_ENTRIES = 2**19


class FeatureIndex(torch.nn.Module):
    """Keeps each dense block as rows, and each bag as an inverted index, so
    that a query reads only the nodes that share one of its words.
    """

    def __init__(self, parts: Sequence[dict[str, Tensor]]) -> None:
        super().__init__()
        self.parts: Any = torch.nn.ModuleList(Buffers(**part) for part in parts)

    @classmethod
    def build(
        cls, modalities: Sequence[EncodedModality], generator: Generator
    ) -> 'FeatureIndex':
        if not modalities:
            return cls([])
        count, device = len(modalities[0]), modalities[0].missing.device
        sample = sample_rows(torch.arange(count, device=device), generator)
        sampled = read_rows(modalities, sample)
        first = sampled.joined().blocks
        scales = [
            scale
            for x in sampled.features
            for scale in [_scale(x)] * len(x.blocks)
        ]
        dense = sum(isinstance(x, Tensor) for x in first)
        width = max(SCAN_ELEMENTS // (count * max(dense, 1)), LEAST_WIDTH)
        bases = [
            principal_basis(BlockMatrix([x]), width, generator)
            if isinstance(x, Tensor) and x.size(1) > width
            else None
            for x in first
        ]
        chunks = []
        for part in blocks(count, sum(m.row_size for m in modalities)):
            rows = _unit_rows(
                read_rows(modalities, part).joined(), scales
            ).blocks
            chunks.append(
                BlockMatrix(
                    [
                        x if basis is None else x @ basis
                        for x, basis in zip(rows, bases, strict=True)
                    ]
                )
            )
        parts = []
        for x, basis in zip(
            BlockMatrix.stack(chunks).blocks, bases, strict=True
        ):
            if isinstance(x, SparseMatrix):
                x = x.t()
                parts.append({'ptr': x.ptr, 'col': x.col, 'value': x.value})
            else:
                parts.append(
                    {'rows': x} | ({} if basis is None else {'basis': basis})
                )
        return cls(
            [
                part | {'scale': torch.tensor(scale)}
                for part, scale in zip(parts, scales, strict=True)
            ]
        )

    def config(self) -> list[dict[str, Tensor]]:
        return [part.tensors() for part in self.parts]

    def forward(self, query: BlockMatrix, count: int) -> Tensor:
        """Returns the cosines with all :obj:`count` nodes, ``[n, count]``."""
        out = torch.zeros(len(query), count, device=query.device)
        query = _unit_rows(query, [part.scale for part in self.parts])
        for x, part in zip(query.blocks, self.parts, strict=True):
            if isinstance(x, Tensor):
                x = x @ part.basis if hasattr(part, 'basis') else x
                out += dot_all(x, part.rows)
                continue
            add_product(
                out, x, SparseMatrix(part.ptr, part.col, part.value, count)
            )
        return out


def add_product(out: Tensor, x: SparseMatrix, y: SparseMatrix) -> None:
    """Adds the product of two sparse matrices to a dense one."""
    for part in uneven_blocks(y.ptr[x.col + 1] - y.ptr[x.col], MAX_ENTRIES):
        found = y[x.col[part]]
        place = x.row[part][found.row] * y.width + found.col
        out.view(-1).index_add_(
            0, place, found.value * x.value[part][found.row]
        )


def dot_all(queries: Tensor, rows: Tensor) -> Tensor:
    """For one query the matrix-vector kernel is several times as fast."""
    return (
        torch.mv(rows, queries[0])[None]
        if len(queries) == 1
        else queries @ rows.t()
    )


def _scale(x: BlockMatrix) -> float:
    """Weighs a modality by how rarely two rows are alike in it by chance. A
    shared title then counts for more than a similar price.
    """
    x = x[slice(0, min(len(x), 200))].unit_rows()
    cosines = x @ x.transposed_product(torch.eye(len(x), device=x.device))
    cosines.fill_diagonal_(0.0)
    return float(cosines.std(correction=0).clamp(min=0.02) ** -0.5)


def _unit_rows(x: BlockMatrix, scales: Sequence[Any]) -> BlockMatrix:
    pairs = zip(x.blocks, scales, strict=True)
    return BlockMatrix(
        [map_values(block, partial(torch.mul, scale)) for block, scale in pairs]
    ).unit_rows()
