"""One view of pandas, polars and Arrow tables."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import Any

import narwhals as nw

from .cells import Cells


def is_frame(value: Any) -> bool:
    return nw.dependencies.is_into_dataframe(value)


def pandas_index(value: Any) -> Any:
    """The index of a pandas frame or series, and otherwise :obj:`None`."""
    index = getattr(value, 'index', None)
    return index if hasattr(index, 'equals') else None


def require_one_index(values: Iterable[tuple[str, Any]]) -> Any:
    """Returns the index that some tables share, since rows go by position."""
    first, shared = None, None
    for name, value in values:
        if (index := pandas_index(value)) is None:
            continue
        if shared is None:
            first, shared = name, index
        elif not shared.equals(index):
            raise ValueError(
                f"'{name}' has another index than '{first}'. Align the two, "
                f"or pass an array"
            )
    return shared


def has_times(value: Any) -> bool:
    """Whether a table has dates or durations, which are no numbers until a unit
    of ticks is chosen.
    """
    if not is_frame(value):
        return False
    types = value.dtypes if hasattr(value, 'dtypes') else value.schema.types
    return any(re.match('(?i)date|time|duration', str(t)) for t in types)


def match_names(found: list[str], wanted: Collection[str]) -> list[str]:
    """Gives a header the wanted names from which it differs only by case,
    spaces, underscores or hyphens.
    """
    present, exact = set(found), set(wanted)
    lacking = {loose_name(name): name for name in wanted if name not in present}
    return [
        name if name in exact else lacking.get(loose_name(name), name)
        for name in found
    ]


def loose_name(name: str) -> str:
    return re.sub(r'[\s_-]', '', unicodedata.normalize('NFC', name).casefold())


class Table:
    """Reads a table's columns by name. A named pandas index is one too.

    Args:
        wanted: Names that columns take by :func:`match_names`.
    """

    def __init__(self, frame: Any, wanted: Collection[str] = ()) -> None:
        if not is_frame(frame):
            raise TypeError(
                f"Expected a pandas, polars or Arrow table "
                f"(got '{type(frame).__name__}')"
            )
        self.frame = frame
        self.columns = list(
            getattr(frame, 'column_names', None) or frame.columns
        )
        self.levels = [
            name
            for name in getattr(pandas_index(frame), 'names', [])
            if name is not None and name not in self.columns
        ]
        names = [str(name) for name in self.columns + self.levels]
        self.names = match_names(names, wanted)
        self._cells: dict[str, Cells] = {}

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, name: Any) -> Cells:
        if (name := str(name)) in self._cells:
            return self._cells[name]
        count = self.names.count(name)
        if count == 0:
            near = get_close_matches(name, self.names)
            raise ValueError(
                f"The table has no column {name!r} (but has "
                f"{near or self.names[:30]})"
            )
        if count > 1:
            raise ValueError(f"The table has {count} columns named {name!r}")
        own = (self.columns + self.levels)[self.names.index(name)]
        if own in self.levels:
            column = self.frame.index.get_level_values(own)
        else:
            column = self.frame[own]
        return self._cells.setdefault(name, Cells(name, column))
