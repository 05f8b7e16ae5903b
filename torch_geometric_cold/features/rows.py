"""Reads encoded rows of the modalities, at any size of graph."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torch_geometric_cold.data.features import Modality
from torch_geometric_cold.ops import BlockMatrix, stored_values
from torch_geometric_cold.utils import blocks, move

from .encoder import FeatureEncoder

#: Up to this many dense values are encoded once and kept. More are encoded as
#: they are read, so that large features are never copied.
CACHE_ELEMENTS = 2**25
#: A block of rows of this many values stays in the processor's cache.
BLOCK_ELEMENTS = 2**21


class Rows(NamedTuple):
    """Some nodes' encoded features."""

    #: For each modality, with absent rows as zeros.
    features: list[BlockMatrix]
    #: Which modalities each node lacks, bool ``[N, M]``.
    missing: Tensor
    #: What values beyond the training range add to a score, ``[N, 1]``.
    trend: Tensor | None = None

    @classmethod
    def gather(cls, parts: Sequence[tuple[BlockMatrix, Tensor]]) -> 'Rows':
        features, missing = zip(*parts, strict=True)
        return cls(list(features), torch.stack(missing, dim=1))

    def to(self, device: torch.device) -> 'Rows':
        return Rows(
            [x.to(device) for x in self.features], move(self.missing, device)
        )

    def hide(self, missing: Tensor) -> 'Rows':
        features = [
            x.scale_rows(~missing[:, i]) for i, x in enumerate(self.features)
        ]
        return Rows(features, missing)

    def joined(self) -> BlockMatrix:
        return BlockMatrix.join(self.features)


def encode_rows(
    modality: Modality,
    encoder: FeatureEncoder,
    nodes: Tensor | slice,
    absent: Tensor | None = None,
) -> tuple[BlockMatrix, Tensor]:
    """Returns rows and their absent mask, on the encoder's device. Rows that
    come with that mask have been read before, and are not checked again.
    """
    rows = modality.rows(nodes, encoder.is_bag, absent is None).to(
        encoder.device
    )
    if absent is not None:
        return encoder.encode(rows, False)[0].scale_rows(~absent), absent
    if isinstance(nodes, Tensor):
        nodes = nodes.to(modality.device)
    x, absent = encoder.encode(rows)
    missing = absent | modality.missing[nodes].to(encoder.device)
    return x.scale_rows(~missing) if bool(missing.any()) else x, missing


class EncodedModality:
    """A modality behind its encoder, on the device that holds the graph."""

    def __init__(
        self, modality: Modality, encoder: FeatureEncoder, device: torch.device
    ) -> None:
        self.modality = modality
        self.encoder = copy.deepcopy(encoder).to(device)
        self.cache: BlockMatrix | None = None
        self.row_size = encoder.dense_width + modality.row_size
        cached = len(modality) * encoder.dense_width <= CACHE_ELEMENTS
        parts, masks = [], []
        for part in blocks(len(modality), self.row_size, BLOCK_ELEMENTS):
            rows, missing = encode_rows(modality, self.encoder, part)
            parts += [rows] * cached
            masks.append(missing)
        self.missing = torch.cat(masks)
        if bool(self.missing.all()):
            raise ValueError(
                f"'{modality.name}' is missing on every node that training may "
                f"use. Remove it from the graph"
            )
        if cached:
            self.cache = BlockMatrix.stack(parts)

    def __len__(self) -> int:
        return len(self.missing)

    def __getitem__(self, nodes: Tensor | slice) -> tuple[BlockMatrix, Tensor]:
        if self.cache is None:
            return encode_rows(
                self.modality, self.encoder, nodes, self.missing[nodes]
            )
        return self.cache[nodes], self.missing[nodes]

    def values_per_row(self) -> list[float]:
        """For each block, the mean number of stored values in a present row."""
        present = (~self.missing).nonzero()[:, 0]
        rows = self[present[:: len(present) // 10_000 + 1]][0]
        return [
            stored_values(block).numel() / len(rows) for block in rows.blocks
        ]

    def bag(self, nodes: Tensor) -> BlockMatrix:
        """Returns the words of many rows, without their dense blocks."""
        parts = blocks(len(nodes), self.row_size, BLOCK_ELEMENTS)
        return BlockMatrix.stack(
            [BlockMatrix(self[nodes[part]][0].blocks[-1:]) for part in parts]
        )

    def word_counts(self) -> Any:
        """How many rows have each word of the encoder's bag."""
        parts = blocks(len(self), self.row_size, BLOCK_ELEMENTS)
        bags: Any = (self[part][0].blocks[-1] for part in parts)
        return sum(bag.col.bincount(minlength=bag.width) for bag in bags)

    def project(self, basis: Tensor | None) -> Tensor:
        """Returns every row, times :obj:`basis` if there is one."""
        width = self.encoder.out_width if basis is None else basis.size(1)
        out = torch.empty(len(self), width, device=self.missing.device)
        for part in blocks(len(self), self.row_size, BLOCK_ELEMENTS):
            out[part] = self[part][0].project(basis)
        return out


def read_rows(
    modalities: Sequence[EncodedModality], nodes: Tensor | slice
) -> Rows:
    return Rows.gather([modality[nodes] for modality in modalities])
