"""Columns of one number."""

import math
import numbers
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .cells import PLACEHOLDERS, Cells, is_number, plain
from .column import Column, DenseColumn, Hints, mostly

BOOLEANS = {'true': 1.0, 'false': 0.0, 'yes': 1.0, 'no': 0.0}
UNITS = '$€£¥₹%'
MINUS = '-\u2212'
#: What may stand between thousands beside either decimal mark.
SPACES = " '\u2019\xa0\u202f"
#: As pandas writes one.
DURATION = re.compile(r'(-?\d+) days(?: \+?(\d\d):(\d\d):(\d\d(?:\.\d+)?))?')


def _spelling(decimal: str | None) -> re.Pattern[str]:
    """Matches the numbers of a decimal mark, in Python and in Arrow."""
    group = f"[{SPACES}{ {'.': ',', ',': '.', None: ''}[decimal] }]"
    point, unit = f"[{decimal or '.'}]", f'[{SPACES}]?[{UNITS}]?[{SPACES}]?'
    whole = rf'[1-9]\d{{0,2}}(?:(?:{group}\d\d)*{group}\d{{3}})+|\d+'
    digits = rf'(?:(?:{whole})(?:{point}\d*)?|{point}\d+)(?:[eE][+-]?\d+)?'
    body = f'{unit}[{MINUS}]?{digits}{unit}'
    return re.compile(rf'^(?:[{MINUS}+]?{body}|\({body}\)|{body}-)$')


SPELLINGS = {mark: _spelling(mark) for mark in ('.', ',', None)}


@dataclass(frozen=True)
class Number(DenseColumn):
    """Amounts, and durations as seconds."""

    kind = 'number'
    #: If it is settled, the other of ``.`` and ``,`` may separate thousands.
    decimal: str | None = None
    #: The one currency or percent sign that cells may have.
    unit: str | None = None
    #: Whether every cell was like 1.250, and was taken for three decimals.
    is_assumed: bool = False

    def __post_init__(self) -> None:
        if self.decimal not in SPELLINGS:
            raise ValueError(
                f"The format of the numbers in {self.name!r} is their decimal "
                f"mark, '.' or ',' (got {self.decimal!r})"
            )

    @classmethod
    def recognizes(cls, sample: list[Any], hints: Hints) -> bool:
        texts = list(map(str, sample))
        if _are_codes(texts):
            return False
        return all(map(DURATION.fullmatch, texts)) or mostly(
            isinstance(value, numbers.Number)
            or any(spelling.match(text) for spelling in SPELLINGS.values())
            for value, text in zip(sample, texts, strict=True)
        )

    @classmethod
    def fit(cls, cells: Cells, hints: Hints) -> 'Number':
        marked = _matching(cells.text, f'[{UNITS}]')[:1].to_pylist()
        unit = next((c for c in ''.join(marked) if c in UNITS), None)
        mark, is_assumed = (
            (hints.format, False) if hints.format else _decimal_mark(cells)
        )
        return cls(cells.name, mark, unit, is_assumed)

    def respelled(self, format: str | None) -> 'Number':
        return replace(self, decimal=format or self.decimal)

    def meaning(self) -> dict[str, Any]:
        return {'kind': 'number', 'unit': self.unit}

    def conflicts(self, later: Column) -> list[str]:
        if self.decimal == ',' and getattr(later, 'is_assumed', False):
            return [
                "its decimal mark is taken to be '.' and the model's is ','"
            ]
        return super().conflicts(later)

    def parse(self, cells: Cells) -> np.ndarray:
        array = cells.array if is_number(cells.type) else None
        if array is None and self.decimal != ',':
            array = cells.cast(pa.float64())
        if array is not None:
            array = array.cast(pa.float64(), safe=False)
            out = array.to_numpy(zero_copy_only=False)
            if not np.isinf(out).any():
                return out[:, None]
        items = cells.distinct
        values = np.array(items.map(self._read), float)
        return items.by_row(values[:, None], len(cells), np.nan)

    def _read(self, cell: Any) -> float:
        if (value := plain(cell, PLACEHOLDERS)) is None:
            return math.nan
        if isinstance(value, str):
            value = self._from_text(value)
        try:
            if math.isfinite(value):
                return float(value)
        except (TypeError, OverflowError):
            pass
        example = f"{self.unit or ''}1234{self.decimal or '.'}5"
        raise ValueError(
            f"has {cell!r:.60}, which is no plain finite number like {example}"
        )

    def _from_text(self, text: str) -> float | None:
        if not SPELLINGS[self.decimal].match(text):
            if duration := DURATION.fullmatch(text):
                parts = [float(part) for part in duration.groups('0')]
                return float(np.dot(parts, [86_400, 3600, 60, 1]))
            return BOOLEANS.get(text.lower())
        digits = text.strip(f'()+{MINUS}{UNITS}{SPACES}')
        around = set(text.replace(digits, '', 1))
        if around.intersection(UNITS) - {self.unit}:
            return None
        digits = re.sub(f"[^-+\\deE{self.decimal or '.'}]", '', digits)
        sign = -1 if around.intersection('(' + MINUS) else 1
        return sign * float(digits.replace(',', '.'))


@dataclass(frozen=True)
class Boolean(Number):
    """True and false, or yes and no, as 1 and 0."""

    kind = 'boolean'

    @classmethod
    def recognizes(cls, sample: list[Any], hints: Hints) -> bool:
        return all(str(value).lower() in BOOLEANS for value in sample)


@dataclass(frozen=True)
class Empty(DenseColumn):
    """A column that taught nothing. It is never read, and stays NaN."""

    kind = 'empty'
    #: Whether it has values, and is ignored only for another model's sake.
    hides_values: bool = False

    @classmethod
    def recognizes(cls, sample: list[Any], hints: Hints) -> bool:
        return not sample

    def meaning(self) -> dict[str, Any]:
        return {'kind': 'number'}

    def completed_by(self, later: Column) -> Column:
        return later


def _are_codes(texts: list[str]) -> bool:
    """Codes, such as postcodes, have one width or are often padded."""
    padded = [text for text in texts if re.fullmatch(r'0\d+', text)]
    return len(padded) > len(texts) / 50 or (
        bool(padded)
        and len(padded[0]) > 2
        and mostly(len(text) == len(padded[0]) for text in texts)
    )


def _matching(text: pa.Array, pattern: str) -> pa.Array:
    return text.filter(pc.match_substring_regex(text, pattern))


def _decimal_mark(cells: Cells) -> tuple[str | None, bool]:
    """The mark by which more cells are numbers, and whether it is assumed."""
    marked = _matching(cells.text, '[.,]')
    point, comma = (_matching(marked, SPELLINGS[mark].pattern) for mark in '.,')
    if len(point) != len(comma):
        return '.' if len(point) > len(comma) else ',', False
    if len(point) == 0:
        return None, False
    # Programs write 1.250 for three decimals, but then not 950 beside it.
    if len(_matching(point, r'^[^,]*$')) == len(cells.text.drop_null()):
        return '.', True
    raise ValueError(
        f"The column {cells.name!r} has {point[0].as_py()!r:.60}, and no cell "
        f"tells its decimal mark from a separator of thousands. Pass the "
        f"decimal mark, as in formats={{{cells.name!r}: ','}}"
    )
