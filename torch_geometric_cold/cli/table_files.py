"""Reads and writes CSV and Parquet files."""

import csv
import gzip
from collections.abc import Callable, Collection
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch_geometric_cold.data.tables import cells
from torch_geometric_cold.utils.files import atomic_write

if TYPE_CHECKING:
    import pandas as pd

DELIMITERS = ',;\t| '
#: A header may stand this far down, under a title.
HEADER_LINES = 20
#: What databases and spreadsheets write for an empty cell. "NA" and "None" may
#: be real values, and count as empty only among numbers and dates.
EMPTY = {'', 'nan', 'null', 'n/a', '#n/a', '\\n'}


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in ('.parquet', '.pq')


def is_table_file(path: Path) -> bool:
    return is_parquet(path) or path.suffix.lower() in (
        '.csv',
        '.tsv',
        '.txt',
        '.gz',
    )


def read_table(
    path: Path,
    required: Collection[str],
    encoding: str,
    optional: Collection[str] = (),
) -> 'pd.DataFrame':
    """Reads a CSV's cells as text, so that ids keep their digits. The header is
    the first line that names the :obj:`required` columns.
    """
    import pandas as pd

    if is_parquet(path):
        frame = pd.read_parquet(path, dtype_backend='pyarrow')
        return frame.reset_index(drop=frame.index.names == [None])
    header, rows = _read_csv(
        path,
        encoding,
        lambda row: len(
            {*map(str.casefold, required)} & {*map(str.casefold, row)}
        ),
    )
    wanted = {name.casefold(): name for name in (*required, *optional)}
    header = [
        name if name in wanted.values() else wanted.get(name.casefold(), name)
        for name in header
    ]
    if lacking := [name for name in required if name not in header]:
        raise ValueError(
            f"'{path}' has no column {lacking[0]!r} (but has {header[:30]})"
        )
    return pd.DataFrame(rows, columns=header, dtype=object)


def read_edge_list(
    path: Path, ids: Collection[str], encoding: str
) -> 'pd.DataFrame':
    """The first line is an edge if it names a known id, and else a header."""
    import pandas as pd

    if is_parquet(path):
        return read_table(path, (), encoding)
    first, rows = _read_csv(
        path, encoding, lambda row: sum(map(bool, row)) in (2, 3)
    )
    if any(cell in ids for cell in first[:2]):
        first, rows = (
            ['source', 'target', 'weight'][: len(first)],
            [first, *rows],
        )
    return pd.DataFrame(rows, columns=first, dtype=object)


def _read_csv(
    path: Path, encoding: str, fits: Callable[[list[str]], int]
) -> tuple[list[str], list[list[Any]]]:
    """Takes the line and the delimiter that fit best for the header."""
    csv.field_size_limit(max(csv.field_size_limit(), 2**24))  # Free text.
    opener: Any = gzip.open if path.suffix == '.gz' else open
    try:
        with opener(path, 'rt', newline='', encoding=encoding) as file:
            lines = list(islice(file, HEADER_LINES))
            if not lines:
                raise ValueError(f"'{path}' is empty")
            choices = [
                (
                    start,
                    mark,
                    [
                        cell.strip()
                        for cell in next(
                            csv.reader(
                                [line], delimiter=mark, skipinitialspace=True
                            )
                        )
                    ],
                )
                for mark in DELIMITERS
                for start, line in enumerate(lines)
            ]
            start, mark, header = max(
                choices, key=lambda choice: fits(choice[2])
            )
            while header and not header[-1]:
                header.pop()
            file.seek(0)
            reader = csv.reader(
                islice(file, start + 1, None),
                delimiter=mark,
                skipinitialspace=True,
                strict=True,
            )
            rows = []
            for row in reader:
                if (
                    not ''.join(row).strip()
                    or [cell.strip() for cell in row] == header
                ):
                    continue
                if len(row) < len(header) or any(row[len(header) :]):
                    raise csv.Error(
                        f"it has {len(row)} cells under a header of "
                        f"{len(header)}"
                    )
                rows.append(
                    [
                        None if cell.strip().lower() in EMPTY else cell
                        for cell in row[: len(header)]
                    ]
                )
    except UnicodeError as error:
        raise ValueError(
            f"'{path}' is not {encoding} text ({error}). Save it as UTF-8, or "
            f"pass '--encoding', such as cp1252 or utf-16"
        ) from None
    except csv.Error as error:
        raise ValueError(
            f"'{path}', line {start + 1 + reader.line_num}: {error}"
        ) from None
    first = next(filter(None, rows[-1]), '') if rows else ''
    if first.strip(' :').lower() in ('total', 'totals', 'grand total', 'sum'):
        raise ValueError(f"'{path}' ends in a row of totals. Remove that row")
    return header, rows


def numbers_where_possible(column: 'pd.Series') -> 'pd.Series':
    """Reads a CSV's labels as numbers if all of them are written as such."""
    values = [cells.clean(cell) for cell in column]
    texts = [value for value in values if not cells.is_blank(value)]
    plain = all(
        isinstance(text, str)
        and cells.NUMBER.fullmatch(text)
        and not (text.isdigit() and text != str(int(text)))
        for text in texts
    )
    return (
        column.map(lambda cell: cells.to_number(cells.clean(cell)))
        if plain
        else column
    )


def write_table(frame: 'pd.DataFrame', path: Path, separator: str) -> None:
    """In a CSV, lists are joined, and text never becomes a formula."""

    def text(cell: Any) -> Any:
        cell = (
            separator.join(map(str, cell)) if isinstance(cell, list) else cell
        )
        risky = isinstance(cell, str) and cell.lstrip()[:1] in (
            '=',
            '+',
            '-',
            '@',
        )
        return (
            f"'{cell}" if risky and not cells.NUMBER.fullmatch(cell) else cell
        )

    with atomic_write(path) as scratch:
        if is_parquet(path):
            frame.to_parquet(scratch, index=False)
            return
        frame = frame.apply(
            lambda column: (
                column if column.dtype.kind == 'f' else column.map(text)
            )
        )
        frame.rename(columns=text).to_csv(scratch, index=False)
