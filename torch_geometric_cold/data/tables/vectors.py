"""Columns of vectors, such as embeddings."""

import re
from collections import Counter
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import TYPED_SAMPLE_SIZE, CellError, Cells, clean, is_list
from .column import DenseColumn, Hints, mostly
from .lists import is_literal, split
from .numbers import Number

_FRACTION = r'-?\d+\.\d+(?:[eE][-+]?\d+)?'
_JOINED = re.compile(rf'{_FRACTION}(?:[,;| ] ?{_FRACTION})+')


@dataclass(frozen=True)
class Vector(DenseColumn):
    """Lists of numbers, all of one length."""

    kind = 'vector'
    width: int

    @classmethod
    def recognizes(cls, sample: list[Any], hints: Hints) -> bool:
        sample = _thinned(sample)
        if mostly(isinstance(v, str) and _JOINED.fullmatch(v) for v in sample):
            return True
        if not mostly(map(is_literal, sample)):
            return False
        if any(isinstance(v, str) and ' ... ' in v for v in sample):
            return True  # So that the error names the cell.
        rows = _as_rows(sample)
        values = [value for row in rows for value in row if value is not None]
        width = Counter(map(len, rows)).most_common(1)[0][0]
        fractions = any(isinstance(value, float) for value in values)
        alike = [len(row) == width for row in rows]
        return all(isinstance(value, Real) for value in values) and (
            mostly(alike) if fractions else all(alike) and width > 1
        )

    @classmethod
    def fit(cls, cells: Cells, hints: Hints) -> 'Vector':
        rows, _ = _flatten(cells)
        widths = np.bincount(np.bincount(rows))[1:]
        if not widths.any():
            raise ValueError(f"The column {cells.name!r} holds no vector")
        if hints.kind is None:
            _refuse_ids(cells.name, _thinned(cells.sample()))
        return cls(cells.name, int(widths.argmax()) + 1)

    @property
    def roles(self) -> list[str]:
        return ['vector'] * self.width

    def meaning(self) -> dict[str, Any]:
        return {'kind': self.kind, 'width': self.width}

    def parse(self, cells: Cells) -> np.ndarray:
        rows, flat = _flatten(cells)
        try:
            values = Number(self.name).parse(flat)
        except CellError as error:
            _, item, problem = error.args
            raise CellError(self.name, int(rows[item]), problem) from None
        lengths = np.bincount(rows, minlength=len(cells))
        if len(odd := np.flatnonzero((lengths > 0) & (lengths != self.width))):
            raise CellError(
                self.name,
                int(odd[0]),
                f"has {lengths[odd[0]]} numbers, but must hold vectors of one "
                f"length, {self.width}",
            )
        out = np.full((len(cells), self.width), np.nan)
        out[lengths > 0] = values.reshape(-1, self.width)
        return out


def _flatten(cells: Cells) -> tuple[np.ndarray, Cells]:
    if is_list(cells.type):
        return cells.flattened
    if Vector not in cells.cache:
        written = cells
        if cells.type != pa.large_string():
            items = cells.distinct
            texts = np.array(items.map(str), object)
            written = Cells(cells.name, items.by_row(texts, len(cells), None))
        text = pc.replace_substring_regex(
            written.text, r'np\.\w+|tensor|array|[][(){},;|]', ' '
        )
        text = Cells(cells.name, text).text  # In which '[]' is empty.
        parts = pc.utf8_split_whitespace(text)
        cells.cache[Vector] = Cells(cells.name, parts).flattened
    return cells.cache[Vector]


def _thinned(sample: list[Any]) -> list[Any]:
    return sample[:: len(sample) // TYPED_SAMPLE_SIZE + 1]


def _as_rows(sample: list[Any]) -> list[tuple[Any, ...]]:
    return [tuple(map(clean, split(cell, None, True))) for cell in sample]


def _refuse_ids(name: str, sample: list[Any]) -> None:
    """A list of ids holds no fraction and no negative, and seldom one twice."""
    if any('.' in str(cell) or '-' in str(cell) for cell in sample):
        return
    rows = _as_rows(sample)
    if sum(len(set(row)) < len(row) for row in rows) < len(rows) / 2:
        raise ValueError(
            f"The column {name!r} holds lists of {len(rows[0])} whole numbers, "
            f"which may be amounts or ids. Pass kinds={{{name!r}: 'vector'}} "
            f"or kinds={{{name!r}: 'list'}}"
        )
