"""One view of pandas, polars and Arrow tables."""

from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import Any, TypeVar

import narwhals as nw

from .cells import clean

T = TypeVar('T')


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


class Table:
    """Reads a table's columns by name."""

    def __init__(self, frame: Any) -> None:
        if not is_frame(frame):
            raise TypeError(
                f"Expected a pandas, polars or Arrow table "
                f"(got '{type(frame).__name__}')"
            )
        self.frame = frame
        self.columns = list(
            getattr(frame, 'column_names', None) or frame.columns
        )
        self.names = [str(name) for name in self.columns]

    def __len__(self) -> int:
        return len(self.frame)

    def cells(self, name: Any) -> list[Any]:
        """Returns a column as it is stored."""
        count = self.names.count(str(name))
        if count == 0:
            near = get_close_matches(str(name), self.names)
            raise ValueError(
                f"The table has no column {name!r} (but has "
                f"{near or self.names})"
            )
        if count > 1:
            raise ValueError(f"The table has {count} columns named {name!r}")
        column = self.frame[self.columns[self.names.index(str(name))]]
        return nw.from_native(column, series_only=True).to_list()

    def read(self, name: Any, convert: Callable[[Any], T]) -> list[T]:
        """Converts each cleaned cell, and says where one fails."""
        return convert_cells(self.cells(name), name, convert)


def convert_cells(
    cells: Iterable[Any], name: Any, convert: Callable[[Any], T]
) -> list[T]:
    out: list[T] = []
    try:
        for cell in cells:
            out.append(convert(clean(cell)))
    except ValueError as error:
        raise ValueError(
            f"The column {name!r}, in the row at position {len(out)}, {error}"
        ) from None
    return out
