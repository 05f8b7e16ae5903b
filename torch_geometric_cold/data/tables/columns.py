"""Tells a raw column's kind, and turns columns into one matrix.

Nothing here is fitted. Words and categories are hashed, so a row gets the same
numbers in any table, and the model's encoder learns the rest from warm rows.
"""

import re
from array import array
from collections.abc import Iterable, Mapping, Sequence
from datetime import date
from numbers import Number
from typing import Any
from zlib import crc32

import numpy as np
import torch

from torch_geometric_cold.ops import Matrix, SparseMatrix

from . import cells
from .frames import Table, convert_cells

KINDS = ('number', 'boolean', 'date', 'category', 'text', 'list', 'vector')
#: The width of a matrix with hashed columns. Among a million values, one in a
#: thousand shares its column, and the empty columns cost nothing.
HASH_WIDTH = 2**30
#: A kind is told from at most this many cells.
SAMPLE_SIZE = 5000
#: A column is of a kind if this share of its cells looks like it. The others
#: are then errors, so that a typing slip cannot turn prices into categories.
MAJORITY = 0.8
_LIKE_NUMBER = re.compile(
    r"[(+\u2212-]?[$€£¥]? ?-?[\d.,' ]*\d[.,]?\)? ?[%€$£-]?"
)
#: A CSV reader may drop a code's leading zeros, or make it a float. No digit
#: can match in two ways, which would take quadratic time on a long cell.
_CODE = re.compile(r'0*(0|[^\D0]\d*)(\.0)?')
_LIKE_DATE = re.compile(
    r'(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}'
    r'|\d\d?[ -][A-Z][a-z]{2,8}[ -](\d\d){1,2}'
    r'|[A-Z][a-z]{2,8} \d\d?, \d{4})([ T].*)?'
)


def infer_kind(table: Table, name: Any, separator: str | None) -> str:
    stored = table.cells(name)
    sample = convert_cells(
        stored[:: len(stored) // SAMPLE_SIZE + 1], name, lambda v: v
    )
    if all(map(cells.is_blank, sample)):
        sample = convert_cells(stored, name, lambda value: value)
    values = [
        value for value in sample if not cells.is_blank(value) and value != []
    ]
    lists = [value for value in values if isinstance(value, list)]
    if lists:
        fractions = any(
            isinstance(item, float) for row in lists for item in row
        )
        # Cleaning drops a NaN, so the stored cells have the true lengths.
        lengths = {
            len(cell) for cell in stored if isinstance(cell, cells.LISTS)
        }
        return 'vector' if fractions and len(lengths - {0}) == 1 else 'list'
    texts = list(map(str, values))

    def mostly(flags: Iterable[Any]) -> bool:
        return sum(map(bool, flags)) >= MAJORITY * len(values)

    if values and all(text.lower() in cells.BOOLEANS for text in texts):
        return 'boolean'
    if values and mostly(
        isinstance(value, date) or _LIKE_DATE.fullmatch(str(value))
        for value in values
    ):
        return 'date'
    if separator and any(isinstance(v, str) and separator in v for v in values):
        return 'list'
    padded = [text for text in texts if re.fullmatch(r'0\d+', text)]
    # Codes, such as postcodes, have one width or are often padded.
    if padded and (
        len(padded) > len(texts) / 50
        or len(padded[0]) > 2
        and mostly(len(t) == len(padded[0]) for t in texts)
    ):
        return 'category'
    if mostly(
        isinstance(value, Number)
        or cells.NUMBER.fullmatch(text)
        or _LIKE_NUMBER.fullmatch(text)
        for value, text in zip(values, texts, strict=True)
    ):
        return 'number'
    length = np.mean([len(cells.words(text)) for text in texts])
    varied = len(set(texts)) > len(texts) / 2
    joined = mostly(len(text) < 200 for text in texts) and any(
        '|' in t for t in texts
    )
    return (
        'text'
        if length > 4 or length > 1.5 and varied or joined
        else 'category'
    )


def tokens(value: Any, kind: str, separator: str | None) -> Iterable[str]:
    """A short text, or an item of a list, also counts as a whole."""
    if kind == 'entity':
        return map(cells.key, cells.entities(value, separator))
    found = []
    for item in cells.items(value, separator if kind == 'list' else None):
        text = str(item)
        if kind != 'text' and (code := _CODE.fullmatch(text)):
            text = code[1]
        parts = [] if kind == 'category' else cells.words(text)
        if len(parts) != 1 and len(parts) <= 4:
            found.append('=' + cells.fold(text))
        found += parts
    return found


def numbers(
    table: Table, name: Any, kind: str, width: int | None
) -> np.ndarray:
    """Returns ``[rows, k]``. A date gives its day, month and weekday."""
    if kind == 'vector':
        return _vectors(table, name, width)
    if kind != 'date':
        return np.array(table.read(name, cells.to_number))[:, None]
    days = np.array(table.read(name, cells.to_seconds)) / 86_400
    whole = np.floor(np.nan_to_num(days)).astype(int)
    month = (
        whole.astype('datetime64[D]').astype('datetime64[M]').astype(int) % 12
    )
    parts = np.stack([days, month + 1, (whole + 3) % 7 + 1], axis=1)
    return np.where(np.isnan(days)[:, None], np.nan, parts)


def _vectors(table: Table, name: Any, width: int | None) -> np.ndarray:
    rows = [
        c if isinstance(c, cells.LISTS) and len(c) else None
        for c in table.cells(name)
    ]
    widths = {len(row) for row in rows if row is not None} | {width} - {None}
    if len(widths) != 1:
        raise ValueError(
            f"The column {name!r} must hold vectors of one length (got "
            f"{widths})"
        )
    empty = np.full(widths.pop() or 0, np.nan)
    return np.array(
        [empty if row is None else row for row in rows], float
    ).reshape(len(rows), len(empty))


def hashed_matrix(
    table: Table,
    kinds: Mapping[str, str],
    separators: Mapping[str, str | None],
    dense: Sequence[np.ndarray] = (),
) -> Matrix:
    """Returns the :obj:`dense` columns, then a one for each distinct token."""
    values = np.hstack([np.zeros((len(table), 0)), *dense])
    if not kinds:
        return torch.from_numpy(values)
    start = values.shape[1]
    row, col = values.nonzero()
    keys = [row * HASH_WIDTH + col]
    for name, kind in kinds.items():
        row, hashes = _hash_column(table, name, kind, separators[name])
        keys.append(row * HASH_WIDTH + start + hashes % (HASH_WIDTH - start))
    flat = np.sort(np.concatenate(keys))
    row, col = np.divmod(flat[np.diff(flat, prepend=-1) > 0], HASH_WIDTH)
    value = np.ones(len(col), float if start else np.float32)
    value[col < start] = values[values != 0]
    ptr = np.searchsorted(row, np.arange(len(table) + 1))
    return SparseMatrix(
        torch.from_numpy(ptr),
        torch.from_numpy(col),
        torch.from_numpy(value),
        HASH_WIDTH,
    )


def _hash_column(
    table: Table, name: str, kind: str, separator: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each token's row and hash."""
    # The columns of one relation hold the same entities.
    seed, hashes = 0 if kind == 'entity' else crc32(name.encode()), array('q')

    def add(value: Any) -> int:
        found = tokens(value, kind, separator)
        hashes.extend(
            [crc32(text.encode(errors='replace'), seed) for text in found]
        )
        return len(hashes)

    counts = np.diff(np.array([0, *table.read(name, add)]))
    return np.repeat(np.arange(len(table)), counts), np.array(hashes, int)
