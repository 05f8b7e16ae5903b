"""Columns of dates, with or without a time of day."""

import contextlib
import functools
import math
import re
from dataclasses import dataclass, replace
from datetime import date, datetime, time
from typing import Any

import numpy as np
import pyarrow as pa
from dateutil.parser import isoparse

from .cells import PLACEHOLDERS, CellError, Cells, is_date, plain
from .column import DenseColumn, Hints, mostly

HOUR, DAY = 3600, 86_400
#: The zone of cells that each give their own offset from UTC.
OFFSETS = 'offsets'
_MONTH = '(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}[.]?'
_WEEKDAY = '(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?'
_DAY, _YEAR = r'(\d\d?)(?:st|nd|rd|th|[.])?', r'(\d{4}|\d\d)'
#: Each way to write a day, and the order of its fields. Only the last has two.
_SHAPES = {
    re.compile(_WEEKDAY + shape, re.IGNORECASE): order
    for shape, order in {
        r'(\d{4})[-/.](\d\d?)[-/.](\d\d?)': '%Y %m %d',
        rf'(\d{{4}})[-/ ]({_MONTH})[-/ ](\d\d?)': '%Y %b %d',
        rf'{_DAY}[-/ ]?({_MONTH}),?[-/ ]?{_YEAR}': '%d %b %Y',
        rf'({_MONTH})[-/ ]{_DAY},?[-/ ]{_YEAR}': '%b %d %Y',
        rf'(\d\d?)[-/.](\d\d?)[-/.]{_YEAR}': None,
    }.items()
}
_CLOCK = re.compile(
    r'(.+?)(?:,? |T|:)([01]?\d|2[0-4]):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?'
    r' ?([ap]m)? ?(?:(Z|UTC|GMT)|([+-])(\d\d):?(\d\d)?)?',
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Date(DenseColumn):
    """Gives the time, month, weekday and hour on the local clock."""

    kind = 'date'
    #: The user's own, for :meth:`datetime.strptime`.
    pattern: str | None = None
    #: Whether 01/02/2024 is in February.
    day_first: bool | None = None
    has_hours: bool = False
    #: Times that come in another zone are converted to this one.
    zone: str | None = None
    #: The least and the most of the cells' own offsets, in seconds.
    offsets: list[float] | None = None

    @classmethod
    def recognizes(cls, sample: list[Any], hints: Hints) -> bool:
        if hints.format is not None:
            return '%' in hints.format
        return mostly(
            isinstance(value, date)
            or any(
                (day := shape.match(text := str(value)))
                and text[day.end() :][:1] in ' T,:'
                for shape in _SHAPES
            )
            for value in sample
        )

    @classmethod
    def fit(cls, cells: Cells, hints: Hints) -> 'Date':
        self = cls(cells.name, hints.format)
        if hints.format is None and self._typed(cells) is None:
            self = replace(self, day_first=_is_day_first(cells))
        clock, offset = self._times(cells)
        zone = getattr(cells.type, 'tz', None)
        if zone is None or zone[0] in '+-':
            known = offset[~np.isnan(offset)]
            zone = OFFSETS if known.any() else 'UTC' if len(known) else None
            if zone == OFFSETS:
                self = replace(self, offsets=[known.min(), known.max()])
        return replace(self, has_hours=bool((clock % DAY > 0).any()), zone=zone)

    @property
    def roles(self) -> list[str]:
        return ['amount'] + ['calendar'] * (2 + self.has_hours)

    def respelled(self, format: str | None) -> 'Date':
        return replace(self, pattern=format, day_first=None) if format else self

    def meaning(self) -> dict[str, Any]:
        return {
            'kind': self.kind,
            'use of hours': self.has_hours,
            'zone': self.zone,
        }

    def parse(self, cells: Cells) -> np.ndarray:
        clock, offset = self._times(cells)
        if self.offsets is not None:
            self._refuse_other_zones(cells, offset, *self.offsets)
        if self.zone not in (None, OFFSETS, getattr(cells.type, 'tz', None)):
            converted = _local(clock - offset, self.zone)
            clock = np.where(np.isnan(offset), clock, converted)
        days = clock / DAY
        whole, seconds = np.divmod(np.nan_to_num(clock), DAY)
        month = whole.astype(int).astype('M8[D]').astype('M8[M]').astype(int)
        parts = [days, month % 12 + 1, (whole + 3) % 7 + 1, seconds // HOUR]
        out = np.stack(parts[: len(self.roles)], axis=1)
        return np.where(np.isnan(days)[:, None], np.nan, out)

    def instants(self, cells: Cells) -> np.ndarray:
        """Seconds since 1970, with times that name no zone taken as UTC."""
        clock, offset = self._times(cells)
        return clock - np.nan_to_num(offset)

    def _refuse_other_zones(
        self, cells: Cells, offset: np.ndarray, least: float, most: float
    ) -> None:
        """Offsets name no zone to convert to. Those of one place differ by an
        hour at most, and times from many places may come from any other.
        """
        in_utc = (offset == 0) & (least * most != 0)
        foreign = in_utc | (offset < most - HOUR) | (offset > least + HOUR)
        if most - least > HOUR:
            foreign = in_utc & (getattr(cells.type, 'tz', None) == 'UTC')
        if foreign.any():
            raise CellError(
                self.name,
                int(foreign.argmax()),
                f"is in UTC{offset[foreign][0] / HOUR:+g}, but the model was "
                f"fitted on local times in UTC{least / HOUR:+g}. Give it on "
                f"that clock, or without a zone",
            )

    def _typed(self, cells: Cells) -> pa.Array | None:
        if is_date(cells.type):
            return cells.array
        return None if self.pattern else cells.cast(pa.timestamp('us'))

    def _times(self, cells: Cells) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's seconds on its own clock, and that clock's offset."""
        if (array := self._typed(cells)) is not None:
            ticks = array.to_numpy(zero_copy_only=False).astype('M8[us]')
            seconds = (ticks - np.datetime64(0, 's')) / np.timedelta64(1, 's')
            if (zone := getattr(array.type, 'tz', None)) is None:
                return seconds, np.full(len(cells), np.nan)
            clock = _local(seconds, zone)
            return clock, clock - seconds
        if (key := (self.pattern, self.day_first)) not in cells.cache:
            items = cells.distinct
            times = np.array(items.map(self._read), float).reshape(-1, 2)
            cells.cache[key] = tuple(items.by_row(times, len(cells), np.nan).T)
        return cells.cache[key]

    def _read(self, cell: Any) -> tuple[float, float]:
        if (value := plain(cell, PLACEHOLDERS)) is None:
            return math.nan, math.nan
        if isinstance(value, date):
            return _seconds(value)
        text = str(value)
        if self.pattern is not None:
            with contextlib.suppress(ValueError):
                return _seconds(datetime.strptime(text, self.pattern))
        if clock := _CLOCK.fullmatch(text):
            text = clock[1]
        try:
            seconds, offset = _read_day(text, self.pattern, self.day_first)
        except (ValueError, OverflowError):
            orders = {True: '%d/%m/%Y', False: '%m/%d/%Y', None: '%Y-%m-%d'}
            raise ValueError(
                f"has {cell!r:.60}, which is no date like "
                f"{self.pattern or orders[self.day_first]!r}"
            ) from None
        if clock is None:
            return seconds, offset
        _, hour, minute, second, half, utc, sign, *shift = clock.groups('0')
        hours = int(hour)
        if half != '0':
            hours = hours % 12 + 12 * (half.lower() == 'pm')
        if utc != '0' or sign != '0':
            offset = int(f'{sign}1') * 60 * (60 * int(shift[0]) + int(shift[1]))
        return seconds + 60 * (60 * hours + int(minute)) + float(second), offset


@functools.lru_cache(2**16)  # Many times share a day.
def _read_day(
    text: str, pattern: str | None, day_first: bool | None
) -> tuple[float, float]:
    if pattern is not None:
        with contextlib.suppress(ValueError):
            return _seconds(datetime.strptime(text, pattern))
    for shape, order in _SHAPES.items():
        if day := shape.fullmatch(text):
            fields = [f if f.isdigit() else f[:3] for f in day.groups()]
            if order is None:
                if day_first is None and int(fields[0]) != int(fields[1]):
                    raise ValueError(text)
                order = '%d %m %Y' if day_first else '%m %d %Y'
            if order.endswith('%Y') and len(fields[2]) == 2:
                order = order.replace('%Y', '%y')
            return _seconds(datetime.strptime(' '.join(fields), order))
    if text.isdigit() and len(text) not in (4, 8):  # Ticks of an unknown unit.
        raise ValueError(text)
    return _seconds(isoparse(text.replace('/', '-')))


def _seconds(value: date) -> tuple[float, float]:
    if not isinstance(value, datetime):
        value = datetime.combine(value, time())
    clock = value.replace(tzinfo=None) - datetime(1970, 1, 1)
    offset = value.utcoffset()
    return (
        clock.total_seconds(),
        math.nan if offset is None else offset.total_seconds(),
    )


def _local(instants: np.ndarray, zone: str) -> np.ndarray:
    if zone == 'UTC' or np.isnan(instants).all():
        return instants
    import pandas as pd

    whole = np.floor(np.nan_to_num(instants)).astype(int)
    times = pd.DatetimeIndex(whole.astype('M8[s]'), tz='UTC').tz_convert(zone)
    return instants + (times.tz_localize(None).as_unit('s').asi8 - whole)


def _is_day_first(cells: Cells) -> bool | None:
    shape, unsettled = list(_SHAPES)[-1], None
    for value in cells.distinct.values:
        if day := shape.match(str(value)):
            first, second = int(day[1]), int(day[2])
            is_version = re.fullmatch(r'(\d\.\d+|\d+\.\d)\.\d\d', str(value))
            if min(first, second) <= 12 < max(first, second) and not is_version:
                return first > second
            unsettled = unsettled or (value if first != second else None)
    if unsettled is not None:
        raise ValueError(
            f"The column {cells.name!r} has {unsettled!r:.60}, and no cell "
            f"tells the day from the month. Pass their order, as in "
            f"formats={{{cells.name!r}: '%d/%m/%Y'}}, or convert the column "
            f"with 'pandas.to_datetime'. If it holds no dates, pass 'kinds'"
        )
    return None
