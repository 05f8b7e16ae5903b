"""Reads single cells of a table, as people really fill them in."""

import functools
import re
import unicodedata
from datetime import date, datetime, timedelta, timezone
from numbers import Number
from typing import Any

import narwhals as nw
import numpy as np
from dateutil.parser import isoparse

#: What spreadsheets and databases write for any empty cell,
NULLS = {'', 'n/a', '#n/a', 'nan', 'null', '\\n'}
#: what people write for a name that they lack,
NAMELESS = NULLS | {'-', '--', '?', 'unknown'}
#: and what can only be empty among numbers or dates.
PLACEHOLDERS = NAMELESS | {'na', 'nat', 'none'}
BOOLEANS = {'true': 1.0, 'false': 0.0, 'yes': 1.0, 'no': 0.0}
NUMBER = re.compile(r'[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?')
# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words.
UNSPACED = re.compile(
    '([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]+)'
)
LISTS = (list, tuple, set, frozenset, np.ndarray)


def clean(cell: Any) -> Any:
    """Trims text, returns :obj:`None` for an empty cell, and undoes pandas'
    habit of reading the integers of a column with gaps as floats.
    """
    if isinstance(cell, str):
        if not cell.isascii():
            cell = unicodedata.normalize('NFC', cell)
        return ' '.join(cell.split()) or None
    if isinstance(cell, LISTS):
        items = [item for item in map(clean, cell) if item is not None]
        return (
            sorted(items, key=str)
            if isinstance(cell, set | frozenset)
            else items
        )
    if isinstance(cell, np.datetime64):
        cell = cell.astype('datetime64[us]')
    if isinstance(cell, np.timedelta64):
        cell = cell / np.timedelta64(1, 's')
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, np.generic):
        cell = cell.item()
    if cell is getattr(nw.dependencies.get_pandas(), 'NA', None):
        return None
    if cell is None or cell != cell:
        return None
    if isinstance(cell, float) and cell.is_integer() and abs(cell) <= 2**53:
        return int(cell)
    return cell if isinstance(cell, Number | date) else clean(str(cell))


def key(value: Any) -> str:
    """The text by which cleaned values are compared, so 7 is ``'7'``."""
    if isinstance(value, list):
        raise ValueError(f"must hold single values (got {value!r})")
    if isinstance(value, float) and abs(value) > 2**53:
        raise ValueError(
            f"has the float {value!r}, which has lost digits. Read it as text"
        )
    text = str(value)
    # So pandas saves the integers of a column with gaps.
    return text[:-2] if text.endswith('.0') and text[:-2].isdigit() else text


def items(value: Any, separator: str | None) -> list[Any]:
    """The values in a cleaned cell."""
    if separator and isinstance(value, str):
        return clean(value.split(separator))
    return (
        value if isinstance(value, list) else [] if value is None else [value]
    )


def entities(value: Any, separator: str | None) -> list[Any]:
    """The values in a relation's cell that name something."""
    return [
        item
        for item in items(value, separator)
        if not (isinstance(item, str) and item.lower() in NAMELESS)
    ]


def is_null(value: Any) -> bool:
    return isinstance(value, str) and value.lower() in NULLS


def is_blank(value: Any) -> bool:
    return (
        value is None
        or isinstance(value, str)
        and value.lower() in PLACEHOLDERS
    )


def to_number(value: Any) -> float:
    if isinstance(value, str):
        value = BOOLEANS.get(value.lower(), value.replace('\u2212', '-'))
    if is_blank(value):
        return np.nan
    if (
        isinstance(value, str)
        and NUMBER.fullmatch(value)
        or isinstance(value, Number)
    ):
        if np.isfinite(number := float(value)):  # type: ignore[arg-type]
            return number
    raise ValueError(
        f"has {value!r:.60}, which is no plain finite number. Write numbers as "
        f"1234.5, without units or thousands separators"
    )


def to_seconds(value: Any) -> float:
    """Since 1970, with dates that name no time zone taken as UTC."""
    if is_blank(value):
        return np.nan
    if isinstance(value, str):
        value = _parse_date(value)
    if not isinstance(value, date):
        raise ValueError(
            f"has {value!r:.60}, which is no ISO date. Write dates as "
            f"2024-02-01, or convert the column with 'pandas.to_datetime' and "
            f"its 'format'"
        )
    if not isinstance(value, datetime):
        value = datetime(value.year, value.month, value.day)
    return value.replace(tzinfo=value.tzinfo or timezone.utc).timestamp()


@functools.lru_cache(2**14)
def _parse_date(text: str) -> datetime | str:
    try:
        return isoparse(text.replace('/', '-'))
    except ValueError:
        return text


class _Separators(dict):
    """Maps all but letters, marks and digits to a space. The regular
    expression for words would cut Indic scripts at every vowel sign.
    """

    def __missing__(self, code: int) -> int:
        self[code] = code if unicodedata.category(chr(code))[0] in 'LMN' else 32
        return self[code]


_SEPARATORS = _Separators()


def fold(text: str) -> str:
    return unicodedata.normalize('NFKC', text).casefold()


def words(text: str) -> list[str]:
    """Splits text in any script. Unspaced ones give characters and pairs."""
    text = fold(text).translate(_SEPARATORS)
    if text.isascii():
        return text.split()
    parts = UNSPACED.split(text)
    found = ' '.join(parts[::2]).split()
    for run in parts[1::2]:
        found += [*run, *map(str.__add__, run, run[1:])]
    return found
