"""A column's cells, in one form whatever library or file they came from."""

import contextlib
import itertools
import unicodedata
from array import array as compact_array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import cached_property
from numbers import Number
from typing import Any

import narwhals as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

#: What spreadsheets and databases write for any empty cell,
NULLS = {'', 'n/a', '#n/a', 'nan', 'null', '\\n', '<na>'}
#: what people write for a name that they lack,
NAMELESS = NULLS | {'-', '--', '?', 'unknown'}
#: and what can only be empty among numbers, dates or vectors.
PLACEHOLDERS = NAMELESS | {'na', 'nat', 'none'}
#: A kind is told from at most this many cells of text, or of any other type.
SAMPLE_SIZE, TYPED_SAMPLE_SIZE = 5000, 200
#: Arrow would silently drop the time or the zone of some other Python objects.
_SAFE_TYPES = {str, np.str_, int, float, list, tuple, np.ndarray, type(None)}


class CellError(ValueError):
    """Takes a column's name, a row's position, and what is wrong there."""

    def __str__(self) -> str:
        return "The column {!r}, in the row at position {}, {}".format(
            *self.args
        )


@dataclass
class Items:
    """Any number of values for each row. Each distinct value is held once, so
    that Python never loops over the rows.
    """

    column: str
    #: For each item, its row, in rising order, and its place in `values`.
    rows: np.ndarray
    codes: np.ndarray
    values: list[Any]

    def map(
        self, function: Callable[[Any], Any], codes: Sequence[int] | None = None
    ) -> list[Any]:
        """Converts each value, or some, and says in which row that fails."""
        out: list[Any] = []
        codes = range(len(self.values)) if codes is None else codes
        try:
            for code in codes:
                out.append(function(self.values[code]))
        except ValueError as error:
            row = self.rows[self.codes == codes[len(out)]][0]
            raise CellError(self.column, int(row), error) from None
        return out

    def merged(self) -> 'Items':
        """Holds equal values once."""
        places = _numbering()
        codes = np.array([places[value] for value in self.values], int)
        return Items(self.column, self.rows, codes[self.codes], list(places))

    def convert(self, function: Callable[[Any], Any]) -> 'Items':
        """Replaces each value, and drops those that become :obj:`None`."""
        values = self.map(function)
        known = np.array([value is not None for value in values], bool)
        if known.all():
            return replace(self, values=values)
        kept = known[self.codes]
        return Items(
            self.column,
            self.rows[kept],
            (known.cumsum() - 1)[self.codes[kept]],
            [value for value in values if value is not None],
        )

    def expand(self, split: Callable[[Any], Sequence[Any]]) -> 'Items':
        """Replaces each value with its parts."""
        places, codes = _numbering(), compact_array('q')

        def add(value: Any) -> int:
            codes.extend(map(places.__getitem__, split(value)))
            return len(codes)

        counts = np.diff([0, *self.map(add)])
        owners = np.repeat(np.arange(len(counts)), counts)
        parts = Items(self.column, owners, np.array(codes, int), list(places))
        return self.join(parts)

    def join(self, parts: 'Items') -> 'Items':
        """The same for parts whose rows are places in :obj:`values`."""
        sizes = np.bincount(parts.rows, minlength=len(self.values))
        counts = sizes[self.codes]
        shift = (sizes.cumsum() - sizes)[self.codes] - counts.cumsum() + counts
        places = np.repeat(shift, counts) + np.arange(counts.sum())
        rows = np.repeat(self.rows, counts)
        return Items(self.column, rows, parts.codes[places], parts.values)

    def by_row(self, values: Any, count: int, empty: Any) -> np.ndarray:
        """Spreads an array over the rows, which hold one item at most."""
        out = np.full((count, *values.shape[1:]), empty, values.dtype)
        out[self.rows] = values[self.codes]
        return out


class Cells:
    """A pandas, polars or Arrow column, or a list. It is held as an Arrow
    array, or as Python objects where no such array is true to it.
    """

    def __init__(self, name: str, column: Any) -> None:
        self.name, self.stored = name, column
        self.array: Any = _to_arrow(column)
        self.type = pa.null() if self.array is None else self.array.type
        #: For what both settling a format and parsing by it work out.
        self.cache: dict[Any, Any] = {}

    def __len__(self) -> int:
        return len(self.stored)

    def to_list(self) -> list[Any]:
        return _to_list(self.stored)

    def each(self) -> Items:
        """Every cell, as it is stored."""
        rows = np.arange(len(self))
        return Items(self.name, rows, rows, self.to_list())

    @cached_property
    def distinct(self) -> Items:
        """The cleaned cells that are not empty, with lists as tuples."""
        if self.array is None or not _is_flat(self.type):
            return self.each().convert(clean).merged()
        encoded = self.array.dictionary_encode()
        codes = encoded.indices.fill_null(-1).to_numpy()
        rows, values = np.flatnonzero(codes >= 0), encoded.dictionary
        items = Items(self.name, rows, codes[rows], values.to_pylist())
        return items.convert(clean)

    @cached_property
    def filled(self) -> Items:
        """The same, with bytes as text and without words such as ``null``."""
        return self.distinct.convert(plain)

    @cached_property
    def flattened(self) -> tuple[np.ndarray, 'Cells']:
        """Of a column of Arrow lists, each item's row, and the items."""
        lengths = pc.list_value_length(self.array).fill_null(0).to_numpy()
        rows = np.repeat(np.arange(len(self)), lengths)
        return rows, Cells(self.name, pc.list_flatten(self.array))

    @cached_property
    def text(self) -> pa.Array:
        """The cells that are text and no placeholder, with nulls elsewhere."""
        text = self.array
        if text is None:
            items = self.distinct.convert(
                lambda value: value if isinstance(value, str) else None
            )
            values = np.array(items.values, object)
            text = pa.array(items.by_row(values, len(self), None), pa.string())
        elif self.type != pa.large_string():
            return pa.nulls(len(self), pa.string())
        text = pc.utf8_trim_whitespace(text)
        blank = pc.is_in(pc.ascii_lower(text), pa.array(PLACEHOLDERS))
        return pc.if_else(blank, None, text)

    def cast(self, to: pa.DataType) -> pa.Array | None:
        """The whole column, if it is text that Arrow reads as some type."""
        if to not in self.cache and self.type == pa.large_string():
            with contextlib.suppress(pa.ArrowInvalid):
                self.text[:100].cast(to)  # A failure is slow on a long column.
                self.cache[to] = self.text.cast(to)
        return self.cache.setdefault(to, None)

    def sample(self) -> list[Any]:
        """Cleaned cells from all over the column, none of them blank."""
        textual = self.array is None or self.type == pa.large_string()
        size = SAMPLE_SIZE if textual else TYPED_SAMPLE_SIZE
        step = len(self) // size + 1
        if self.array is None:
            cells = self.to_list()[::step]
        else:
            cells = self.array.take(np.arange(0, len(self), step)).to_pylist()
        found = [
            v for v in map(_unless_blank, map(clean, cells)) if v is not None
        ]
        if step == 1 or len(found) >= size / 10:
            return found
        items = self.distinct.convert(_unless_blank)  # It is mostly empty.
        codes = items.codes[:: len(items.codes) // size + 1]
        return [items.values[code] for code in codes]


def clean(cell: Any) -> Any:
    """Trims text, returns :obj:`None` for an empty cell, and undoes pandas'
    habit of reading the integers of a column with gaps as floats.
    """
    if isinstance(cell, str):
        if not cell.isascii():
            cell = cell.encode(errors='replace').decode()
            cell = unicodedata.normalize('NFC', cell)
        return ' '.join(cell.split()) or None
    if type(cell) in (int, bool, bytes) or cell is None:
        return cell
    if isinstance(cell, Tensor):
        return clean(cell.tolist())
    if isinstance(cell, set | frozenset):
        return tuple(sorted(map(clean, cell), key=str))
    if isinstance(cell, list | tuple | np.ndarray):
        return tuple(map(clean, cell))
    if isinstance(cell, np.datetime64 | np.timedelta64):
        cell = cell.astype(f'{cell.dtype.kind}8[us]')
    if isinstance(cell, np.generic):
        return clean(cell.item())
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if cell is getattr(nw.dependencies.get_pandas(), 'NA', None):
        return None
    if cell != cell:
        return None
    if isinstance(cell, float) and cell.is_integer() and abs(cell) <= 2**53:
        return int(cell)
    return cell if isinstance(cell, Number | date) else clean(str(cell))


def plain(value: Any, nulls: set[str] = NULLS) -> Any:
    """Reads bytes as text, and a word for an empty cell as :obj:`None`."""
    if isinstance(value, bytes):
        value = clean(value.decode(errors='backslashreplace'))
    short = isinstance(value, str) and len(value) < 8
    return None if short and value.lower() in nulls else value


def distinct_pairs(
    parts: Iterable[tuple[np.ndarray, np.ndarray]],
) -> tuple[np.ndarray, np.ndarray]:
    """Merges rows and their columns below 2³², in order and without repeats."""
    keys = np.sort(np.concatenate([row << 32 | col for row, col in parts]))
    return np.divmod(keys[np.diff(keys, prepend=-1) > 0], 2**32)


def is_list(type: pa.DataType) -> bool:
    kinds = pa.ListType | pa.LargeListType | pa.FixedSizeListType
    return isinstance(type, kinds)


def is_number(type: pa.DataType) -> bool:
    return pa.types.is_integer(type) or type in (
        pa.float32(),
        pa.float64(),
        pa.bool_(),
    )


def is_date(type: pa.DataType) -> bool:
    return pa.types.is_timestamp(type) or pa.types.is_date(type)


def _numbering() -> dict[Any, int]:
    """Gives each new key the next number."""
    return defaultdict(itertools.count().__next__)


def _is_flat(type: pa.DataType) -> bool:
    return is_number(type) or type == pa.large_string()


def _unless_blank(value: Any) -> Any:
    return None if value in ((), '[]') else plain(value, PLACEHOLDERS)


def _to_list(column: Any) -> list[Any]:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        if 'pandas.' not in str(column.type):  # Or a period is its ordinal.
            return column.to_pylist()
        return column.to_pandas().to_list()
    return column.to_list() if hasattr(column, 'to_list') else list(column)


def _to_arrow(column: Any) -> pa.Array | None:
    try:
        if isinstance(column, pa.Array | pa.ChunkedArray):
            array = column
        elif nw.dependencies.is_polars_series(column):
            array = column.to_arrow()
        elif getattr(column, 'dtype', object) != np.dtype(object):
            array = pa.array(column, from_pandas=True)
        elif set(map(type, cells := _to_list(column))) <= _SAFE_TYPES:
            array = pa.array(cells, from_pandas=True)
        else:
            return None
        type_ = getattr(array.type, 'value_type', None)
        if not pa.types.is_dictionary(array.type):
            type_ = array.type
        if type_ in (pa.string(), pa.string_view(), pa.null()):
            type_ = pa.large_string()
        array = array.cast(pa.float32() if type_ == pa.float16() else type_)
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        return None
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    known = _is_flat(array.type) or is_list(array.type) or is_date(array.type)
    return array if known and 'view' not in str(array.type) else None
