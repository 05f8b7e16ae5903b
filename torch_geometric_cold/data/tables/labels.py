"""Reads a table's column of classes or of tags."""

from collections import Counter
from typing import Any

import torch
from torch import Tensor

from torch_geometric_cold.data.labels import plain_scalar

from . import cells
from .frames import Table

#: Up to this many distinct values are believed to be classes.
FEW_CLASSES = 20
MAX_TAG_CELLS = 2**31


def read_labels(
    table: Table, name: Any, separator: str | None
) -> tuple[Tensor, list[Any] | None]:
    """Returns :obj:`y` and the classes' own values. Whole numbers from zero up
    need none, being their own ids.
    """
    values = table.read(
        name, lambda value: None if cells.is_null(value) else value
    )
    if any(
        isinstance(value, list) or separator and separator in str(value)
        for value in values
    ):
        return read_tags(values, name, separator)

    counts = Counter(value for value in values if value is not None)
    _refuse_other_columns(counts, name)
    numbers = [value for value in counts if type(value) is int]
    if min(numbers, default=0) == -1:
        if max(numbers) <= 1:
            raise ValueError(
                f"The label {name!r} has -1, which may be a class or "
                f"mean unlabelled. Name the class, or leave those cells empty"
            )
        del counts[-1]
        values = [None if value == -1 else value for value in values]
    if all(type(value) is int and 0 <= value < 2**53 for value in counts):
        ids = [-1 if value is None else value for value in values]
        return torch.tensor(ids, dtype=torch.long), None
    return number_classes(values)


def number_classes(values: list[Any]) -> tuple[Tensor, list[Any]]:
    """Numbers the sorted values, with -1 for an empty cell."""
    names, code = _number(set(values) - {None})
    ids = [
        -1 if value is None else code[str(plain_scalar(value))]
        for value in values
    ]
    return torch.tensor(ids, dtype=torch.long), names


def _number(values: Any) -> tuple[list[Any], dict[str, int]]:
    names: dict[str, Any] = {}
    for value in sorted(
        map(plain_scalar, values), key=lambda v: (isinstance(v, str), v)
    ):
        names.setdefault(str(value), value)
    return list(names.values()), {text: i for i, text in enumerate(names)}


def read_tags(
    values: list[Any], name: Any, separator: str | None
) -> tuple[Tensor, list[Any]]:
    """An empty list has no tags, and an empty cell is unlabelled."""
    rows = [cells.items(value, separator) for value in values]
    names, code = _number({tag for row in rows for tag in row})
    if len(names) * len(rows) > MAX_TAG_CELLS:
        raise ValueError(
            f"The label {name!r} has {len(names):,} tags on {len(rows):,} "
            f"rows, and the limit for their product is {MAX_TAG_CELLS:,}. "
            f"Drop rare tags"
        )
    y = torch.zeros(len(rows), len(names), dtype=torch.int8)
    y[
        [i for i, row in enumerate(rows) for _ in row],
        [code[str(tag)] for row in rows for tag in row],
    ] = 1
    y[[i for i, value in enumerate(values) if value is None]] = -1
    return y, names


def _refuse_other_columns(counts: Counter, name: Any) -> None:
    for mark in '|;,':
        joined = [
            value
            for value in counts
            if isinstance(value, str) and mark in value
        ]
        parts = {
            str(part) for value in counts for part in cells.items(value, mark)
        }
        # Tags recur in other combinations, and the parts of a name do not.
        if len(joined) > 1 and len(parts) < len(counts):
            raise ValueError(
                f"The label {name!r} looks like lists of tags, such as "
                f"{joined[0]!r}. Pass separator={mark!r} to predict several "
                f"tags a row, or keep one tag in each cell"
            )
    if len(counts) <= FEW_CLASSES:
        return
    found = f"has {len(counts):,} distinct values in {counts.total():,} rows"
    mostly_unique = len(counts) > counts.total() / 2
    if not any(isinstance(value, str) for value in counts):
        whole = all(type(value) is int for value in counts)
        ids = whole and min(counts) <= 1 and max(counts) <= 1.1 * len(counts)
        rare = sum(count == 1 for count in counts.values()) > len(counts) / 10
        if mostly_unique or not whole or rare and not ids:
            raise ValueError(
                f"The label {name!r} {found}, and looks like numbers. Pass it "
                f"as 'target' for 'ColdStartRegressor', or as text if it "
                f"holds classes"
            )
    elif mostly_unique:
        raise ValueError(
            f"The label {name!r} {found}, and looks like ids or free text. "
            f"Pass a column of classes"
        )
