"""Finds a CSV's header and delimiter, and reads its records."""

import csv
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from torch_geometric_cold.data.tables.frames import loose_name

DELIMITERS = ',;\t| '
#: A header may stand this far down, under a title.
HEADER_LINES = 20
TOTALS = {'total', 'totals', 'grand total', 'sum'}


def read_records(
    file: TextIO, path: Path, names: Collection[str], clean: bool
) -> Iterator[list[Any]]:
    """Yields the header, and then each record.

    Args:
        names: The header is the line that has most of these. Without any, it is
            the first that has two or three cells, as an edge list's does.
        clean: Whether to drop records that are empty or repeat the header, and
            refuse totals. Otherwise a repeated header is an empty record.
    """
    csv.field_size_limit(max(csv.field_size_limit(), 2**24))  # Free text.
    if not (lines := list(islice(file, HEADER_LINES))):
        raise ValueError(f"'{path}' is empty")
    start, mark = _find_header(lines, {*map(loose_name, names)})
    file.seek(0)
    unquoted = mark == '\t' and _has_a_record_a_line(islice(file, start, None))
    file.seek(0)
    reader = csv.reader(
        islice(file, start, None),
        delimiter=mark,
        skipinitialspace=True,
        strict=True,
        quoting=csv.QUOTE_NONE if unquoted else csv.QUOTE_MINIMAL,
    )
    rows = (list(map(_unquote, row)) for row in reader) if unquoted else reader
    try:
        header = [cell.strip() for cell in next(rows)]
        while header and not header[-1]:
            header.pop()
        yield header
        last, width = header, len(header)
        for row in rows:
            if width > 1 and row and row[0].strip() == header[0]:
                if [cell.strip() for cell in row[:width]] == header:
                    row = [''] * width
            if not ''.join(row).strip():
                # A blank line is a record only where there is one column.
                if not clean and (width == 1 or len(row) > 1):
                    yield [''] * width
                continue
            if len(row) < width or any(row[width:]):
                raise csv.Error(
                    f"it has {len(row)} cells under a header of {width}"
                )
            yield (last := row[:width])
    except csv.Error as error:
        raise ValueError(
            f"'{path}', line {start + reader.line_num}: {error}"
        ) from None
    if clean and next(filter(None, last), '').strip(' :').lower() in TOTALS:
        raise ValueError(f"'{path}' ends in a row of totals. Remove that row")


def _find_header(lines: list[str], names: set[str]) -> tuple[int, str]:
    def fit(choice: tuple[int, str]) -> int:
        start, mark = choice
        reader = csv.reader(
            lines[start:], delimiter=mark, skipinitialspace=True
        )
        cells = [loose_name(cell) for cell in next(reader) if cell.strip()]
        return len(names.intersection(cells)) if names else len(cells) in (2, 3)

    return max(((i, m) for m in DELIMITERS for i in range(len(lines))), key=fit)


def _has_a_record_a_line(lines: Iterator[str]) -> bool:
    """Most writers of tabs quote nothing, so a quote may be a stray one."""
    return len({line.count('\t') for line in lines if line.strip('\r\n')}) == 1


def _unquote(cell: str) -> str:
    inner = cell[1:-1]
    quoted = len(cell) > 1 and cell[0] == cell[-1] == '"'
    if quoted and '"' not in inner.replace('""', ''):
        return inner.replace('""', '"')
    return cell
