"""Columns of text or images that go through a pretrained encoder."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any, ClassVar

import numpy as np
from tqdm.auto import tqdm

from torch_geometric_cold.data.pretrained import images
from torch_geometric_cold.data.pretrained.cache import EmbeddingCache
from torch_geometric_cold.data.pretrained.encoder import (
    CHECK_WIDTH,
    Encoder,
    load_encoder,
)

from .cells import TYPED_SAMPLE_SIZE, Cells, Items, clean, plain
from .column import Column, DenseColumn, Hints, mostly
from .lists import split

#: How far an encoder's output may lie from the saved one, as a share of its
#: length. Other devices and libraries round differently.
TOLERANCE = 0.005
#: Fewer rows, such as a server's requests, neither wait for the cache nor fill
#: it.
MIN_CACHED_ROWS = 8


@dataclass(frozen=True)
class EncodedColumn(DenseColumn):
    """Gives each cell its embedding, as a modality of its own."""

    medium: ClassVar[str]
    #: So many batches are encoded between two writes to the cache.
    batches_per_write: ClassVar[int]

    #: The name on Hugging Face, or a folder's absolute path.
    encoder: str
    revision: str
    width: int
    #: The first of the encoder's outputs for a fixed input.
    check: Sequence[float]
    #: The modality under which the column was named, and whose rows it reads.
    named_in: str = ''

    @staticmethod
    def through(source: Any, cells: Cells, hints: Hints) -> 'EncodedColumn':
        """Loads an encoder, and tells whether the cells are text or images."""
        source = _located(source)
        encoder = load_encoder(source)
        kind = Image if _holds_images(encoder, cells, hints) else EncodedText
        if kind.medium not in encoder.media:
            raise ValueError(
                f"The column {cells.name!r} is read as {kind.medium}, but the "
                f"encoder {source!r} takes {encoder.media}. Pass another, or "
                f"say in 'kinds' whether the column is 'text' or 'image'"
            )
        output = encoder.probe(kind.medium)
        check = output[:CHECK_WIDTH].tolist()
        return kind(cells.name, source, encoder.revision, len(output), check)

    def moved_to(self, source: Any) -> 'EncodedColumn':
        """The same column, with the same weights in another place."""
        if (source := _located(source)) == self.encoder:
            return self
        revision = load_encoder(source).revision
        moved = replace(self, encoder=source, revision=revision)
        moved.load()
        return moved

    def load(self) -> Encoder:
        """Refuses weights other than those that the column was settled with."""
        encoder = load_encoder(self.encoder, self.revision)
        if self.medium not in encoder.media or not self._matches(
            len(output := encoder.probe(self.medium)), output[:CHECK_WIDTH]
        ):
            raise ValueError(
                f"The encoder {self.encoder!r} has other weights or pooling "
                f"than the one that the model was fitted with for the column "
                f"{self.name!r}. Pass 'encoders' the original, or fit a new "
                f"model"
            )
        return encoder

    def _matches(self, width: int, check: Any) -> bool:
        return width == self.width and bool(
            np.linalg.norm(np.subtract(check, self.check))
            <= TOLERANCE * np.linalg.norm(self.check)
        )

    def conflicts(self, later: Column) -> list[str]:
        if not isinstance(later, type(self)):
            return super().conflicts(later)
        if self._matches(later.width, later.check):
            return []
        return [
            f"its encoder {later.encoder!r} has other weights than the "
            f"model's, {self.encoder!r} at revision {self.revision}"
        ]

    def completed_by(self, later: Any) -> Column:
        return replace(self, encoder=later.encoder, revision=later.revision)

    @property
    def roles(self) -> list[str]:
        return ['vector'] * self.width

    def items(self, cells: Cells) -> Items:
        """The distinct cells that are not empty."""
        raise NotImplementedError

    def content(self, value: Any) -> bytes:
        """What the cache knows a cell by."""
        raise NotImplementedError

    def decode(self, value: Any) -> Any:
        """What the encoder takes."""
        return value

    def parse(self, cells: Cells) -> np.ndarray:
        items = self.items(cells)
        vectors = np.empty((len(items.values), self.width), np.float32)
        if items.values:
            self._encode(items, vectors, len(cells) >= MIN_CACHED_ROWS)
        return items.by_row(vectors, len(cells), np.nan)

    def _encode(self, items: Items, out: np.ndarray, is_cached: bool) -> None:
        # Every file is read first, so that a missing one fails at once.
        keys = items.map(lambda v: hashlib.sha256(self.content(v)).digest())
        encoder = self.load()
        name = f'{self.medium}-{encoder.revision}'
        cache = EmbeddingCache(name if is_cached else None)
        lacking = np.flatnonzero(~cache.read(keys, out)).tolist()
        # Texts of like length share a batch, which then needs little padding.
        lacking.sort(key=lambda i: -len(items.values[i]))
        step = self.batches_per_write * encoder.batch_size
        with tqdm(
            desc=f'Encoding {self.name}',
            total=len(lacking),
            disable=None if len(lacking) > step else True,
        ) as bar:
            for part in map(list, batched(lacking, step)):
                out[part] = encoder(self.medium, items.map(self.decode, part))
                cache.write([keys[i] for i in part], out[part])
                bar.update(len(part))


@dataclass(frozen=True)
class EncodedText(EncodedColumn):
    """Text, or a list as its items with commas between them."""

    kind = 'encoded text'
    medium, batches_per_write = 'text', 16

    is_list: bool = False
    separator: str | None = None

    def items(self, cells: Cells) -> Items:
        def text(value: Any) -> str | None:
            parts = split(value, self.separator, self.is_list)
            found = (plain(clean(part)) for part in parts)
            return ', '.join(str(p) for p in found if p is not None) or None

        return cells.distinct.convert(text)

    def content(self, value: Any) -> bytes:
        return value.encode()


@dataclass(frozen=True)
class Image(EncodedColumn):
    """A local path, or a file's bytes."""

    kind = 'image'
    medium, batches_per_write = 'image', 1

    @staticmethod
    def holds_files(cells: Cells) -> bool:
        """Whether a column is images' bytes, which no other kind can read."""
        found = _sources(cells) if cells.array is None else []
        is_bytes = all(isinstance(source, bytes) for source in found)
        return (
            bool(found)
            and is_bytes
            and mostly(map(images.looks_like_image, found))
        )

    @classmethod
    def fit(cls, cells: Cells, hints: Hints) -> Column:
        raise ValueError(
            f"The column {cells.name!r} holds images, which need an encoder, "
            f"as in encoders={{{cells.name!r}: 'facebook/dinov2-small'}}"
        )

    def items(self, cells: Cells) -> Items:
        return cells.each().convert(_image_cell).merged()

    def content(self, value: Any) -> bytes:
        return images.read_bytes(value)

    def decode(self, value: Any) -> Any:
        return images.open_image(value)


def _image_cell(cell: Any) -> str | bytes | None:
    """Cleaning would change the spaces and accents in a path, so it only tells
    which cells are empty.
    """
    cell = images.image_source(cell)
    if isinstance(cell, bytes):
        return cell or None
    if plain(clean(cell)) is None:
        return None
    if not isinstance(cell, str):
        raise ValueError(
            f"has {cell!r:.60}, which is neither a path nor a file's bytes"
        )
    return cell


def _holds_images(encoder: Encoder, cells: Cells, hints: Hints) -> bool:
    """By :obj:`kinds`, or else by what the encoder takes and the cells hold."""
    if hints.kind is not None:
        return hints.kind == Image.kind
    if 'text' not in encoder.media:
        return True
    found = _sources(cells)
    return bool(found) and mostly(map(images.looks_like_image, found))


def _sources(cells: Cells) -> list[str | bytes]:
    """The paths and bytes among a sample of the cells."""
    sample = cells.to_list()[:: len(cells) // TYPED_SAMPLE_SIZE + 1]
    with suppress(ValueError):
        found = map(images.image_source, sample)
        return [s for s in found if isinstance(s, str | bytes) and s]
    return []


def _located(source: Any) -> str:
    if not isinstance(source, str | os.PathLike):
        raise TypeError(
            f"An encoder is a name on Hugging Face or a folder (got "
            f"'{type(source).__name__}'). Save a loaded model to a folder"
        )
    path = os.path.expanduser(source)
    return os.path.abspath(path) if os.path.isdir(path) else path
