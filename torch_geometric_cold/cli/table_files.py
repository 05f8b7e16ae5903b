"""Reads and writes tables a batch of rows at a time."""

import gzip
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import count, islice, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from torch_geometric_cold.data.pretrained.images import image_source
from torch_geometric_cold.data.tables.frames import match_names
from torch_geometric_cold.utils.files import atomic_write

from .csv_records import read_records

if TYPE_CHECKING:
    import pandas as pd

#: Enough rows to hide each call's overhead, and few enough for wide ones.
BATCH_SIZE = 8192
FORMATS = {
    **dict.fromkeys(['.csv', '.tsv', '.txt', '.gz'], 'csv'),
    **dict.fromkeys(['.parquet', '.pq'], 'parquet'),
    **dict.fromkeys(['.jsonl', '.ndjson', '.json'], 'json'),
    **dict.fromkeys(['.xlsx', '.xlsm', '.xls', '.ods'], 'spreadsheet'),
}
_NUMBER = re.compile(r'[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?')


def table_format(path: Path) -> str | None:
    suffix = Path(path.name.lower().removesuffix('.gz')).suffix
    return FORMATS.get(suffix) or FORMATS.get(path.suffix.lower())


def read_batches(
    path: Path,
    required: Collection[str],
    encoding: str,
    optional: Collection[str] = (),
    clean: bool = False,
) -> Iterator['pd.DataFrame']:
    """Yields at least one batch, with a row for each record. A CSV's cells are
    text, so that ids keep their digits.

    Args:
        required: Columns that must be there. A CSV's header is the line that
            names most of them.
        clean: Whether to drop a CSV's empty records and repeated headers.
    """
    kind, wanted = table_format(path), [*required, *optional]
    if kind == 'spreadsheet':
        raise ValueError(
            f"'{path}' is a spreadsheet's workbook, as from Excel. Save the "
            f"sheet as CSV"
        )
    try:
        if kind == 'parquet' or path.is_dir():
            batches = _parquet_batches(path)
        elif kind == 'json':
            batches = _json_batches(path, encoding)
        else:
            batches = _csv_batches(path, encoding, required or optional, clean)
        for frame in batches:
            frame.columns = match_names(list(map(str, frame.columns)), wanted)
            if lacking := [name for name in required if name not in frame]:
                raise ValueError(
                    f"'{path}' has no column {lacking[0]!r} (but has "
                    f"{list(frame.columns[:30])})"
                )
            yield frame
    except UnicodeError as error:
        raise ValueError(
            f"'{path}' is not {encoding} text ({error}). Save it as UTF-8, or "
            f"pass '--encoding', such as cp1252 or utf-16"
        ) from None


def read_table(
    path: Path,
    required: Collection[str],
    encoding: str,
    optional: Collection[str] = (),
) -> 'pd.DataFrame':
    import pandas as pd

    batches = read_batches(path, required, encoding, optional, clean=True)
    return pd.concat(batches, ignore_index=True)


def images_beside(table: Path, cells: Any) -> list[Any]:
    """A relative path starts from the table's folder if it names a file there,
    and otherwise from the working directory.
    """

    def locate(cell: Any) -> Any:
        with suppress(ValueError):  # Which is raised later, with the row.
            cell = image_source(cell)
        path = isinstance(cell, str) and table.parent / cell
        return str(path) if path and os.path.isfile(path) else cell

    return list(map(locate, cells))


def _open(path: Path, encoding: str) -> Any:
    opener: Any = gzip.open if path.suffix.lower() == '.gz' else open
    return opener(path, 'rt', newline='', encoding=encoding)


def _batched(rows: Iterator[Any]) -> Iterator[list[Any]]:
    yield list(islice(rows, BATCH_SIZE))
    while batch := list(islice(rows, BATCH_SIZE)):
        yield batch


def _csv_batches(
    path: Path, encoding: str, names: Collection[str], clean: bool
) -> Iterator['pd.DataFrame']:
    import pandas as pd

    with _open(path, encoding) as file:
        records = read_records(file, path, names, clean)
        header = next(records)
        for batch in _batched(records):
            yield pd.DataFrame(batch, columns=header, dtype=object)


def _json_batches(path: Path, encoding: str) -> Iterator['pd.DataFrame']:
    import pandas as pd

    def read(number: int, line: str) -> dict[str, Any]:
        try:
            record = json.loads(line)
            # By default pandas writes one object that holds an object a column.
            if {*map(type, record.values())} != {dict}:
                return record
        except (json.JSONDecodeError, AttributeError):
            pass
        raise ValueError(
            f"'{path}', line {number}: JSON Lines hold one whole record on "
            f"each line, as from to_json(orient='records', lines=True)"
        )

    seen: dict[str, None] = {}  # A record may leave out its empty cells.
    with _open(path, encoding) as file:
        lines = (pair for pair in enumerate(file, 1) if pair[1].strip())
        for batch in _batched(read(*pair) for pair in lines):
            for record in batch:
                seen.update(dict.fromkeys(record))
            yield pd.DataFrame(batch, columns=list(seen), dtype=object)


def _parquet_batches(path: Path) -> Iterator['pd.DataFrame']:
    import pandas as pd
    import pyarrow.dataset as ds
    import pyarrow.parquet as pq

    if not (parts := ds.dataset(path).files):
        raise ValueError(f"'{path}' holds no Parquet file")
    pd.io.parquet.get_engine('pyarrow')  # Which registers periods with Arrow.

    def pandas_type(type: pa.DataType) -> Any:
        return None if 'pandas.' in str(type) else pd.ArrowDtype(type)

    for part in parts:
        # A dataset's scanner would read far ahead of a slow consumer.
        file = pq.ParquetFile(part, buffer_size=2**20, pre_buffer=False)
        schema, extra = file.schema_arrow, dict[str, Iterator[Any]]()
        # Folders such as 'year=2024' are columns too,
        for name, value in re.findall(
            '([^/]+)=([^/]*)/', part.removeprefix(path.as_posix())
        ):
            empty = value == '__HIVE_DEFAULT_PARTITION__'
            extra[unquote(name)] = repeat(None if empty else unquote(value))
        # and so is an index that counts up, of which pandas stores the ends.
        for index in (schema.pandas_metadata or {}).get('index_columns', []):
            if isinstance(index, dict) and index['name'] is not None:
                extra[index['name']] = count(index['start'], index['step'])
        names = [n for n in schema.names if not n.startswith('__index_level_')]
        batches = file.iter_batches(BATCH_SIZE)
        for batch in (
            batches if file.metadata.num_rows else [schema.empty_table()]
        ):
            frame = batch.select(names).to_pandas(
                types_mapper=pandas_type, ignore_metadata=True
            )
            for name in extra.keys() - set(names):
                frame[name] = list(islice(extra[name], len(frame)))
            yield frame


def write_batches(
    frames: Iterable['pd.DataFrame'], path: Path, separator: str
) -> int:
    """Returns the number of rows. In a CSV, lists are joined, and text never
    becomes a formula.
    """
    import pyarrow.parquet as pq

    def text(cell: Any) -> Any:
        if isinstance(cell, list):
            cell = separator.join(map(str, cell))
        risky = isinstance(cell, str) and cell.lstrip().startswith(
            tuple('=+-@')
        )
        return f"'{cell}" if risky and not _NUMBER.fullmatch(cell) else cell

    total, writer = 0, None
    with atomic_write(path) as scratch, ExitStack() as stack:
        for i, frame in enumerate(frames):
            total += len(frame)
            if table_format(path) == 'parquet':
                table = pa.Table.from_pandas(frame, preserve_index=False)
                writer = writer or stack.enter_context(
                    pq.ParquetWriter(scratch, _without_nulls(table.schema))
                )
                writer.write_table(table.cast(writer.schema))
                continue
            for place in np.flatnonzero([t.kind != 'f' for t in frame.dtypes]):
                cells = map(text, frame.iloc[:, place].tolist())
                frame.isetitem(place, np.fromiter(cells, object, len(frame)))
            frame.rename(columns=text).to_csv(
                scratch, mode='a', header=i == 0, index=False
            )
    return total


def _without_nulls(schema: pa.Schema) -> pa.Schema:
    """A later batch may fill a column that the first has left empty."""
    types = {pa.null(): pa.string(), pa.list_(pa.null()): pa.list_(pa.string())}
    return pa.schema(f.with_type(types.get(f.type, f.type)) for f in schema)
