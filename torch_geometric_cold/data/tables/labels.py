"""Reads a table's column of classes or of tags."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torch_geometric_cold.data.labels import plain_scalar

from .cells import Cells, Items, is_list
from .column import Hints, mostly
from .keys import canonical
from .lists import is_literal, read_items, refuse_joined
from .words import fold

#: Up to this many distinct values are believed to be classes.
FEW_CLASSES = 20
MAX_TAG_CELLS = 2**31


def read_labels(cells: Cells, hints: Hints) -> tuple[Tensor, list[Any] | None]:
    """Returns :obj:`y` and the classes' own values. Whole numbers from zero up
    need none, being their own ids. A given kind turns off every check on what
    the column looks like.
    """
    if hints.kind not in (None, 'category', 'list'):
        raise ValueError(
            f"The kind of the label {cells.name!r} must be 'category' or "
            f"'list' (got {hints.kind!r})"
        )
    if hints.kind == 'list' or hints.kind is None and _has_tags(cells, hints):
        y, names = read_tags(cells, hints.separator)
        if hints.kind is None:
            _refuse_two_spellings(cells.name, names)
        return y, names

    items = cells.filled
    counts: Counter = Counter()
    for value, count in zip(
        items.values, np.bincount(items.codes), strict=True
    ):
        counts[value] += int(count)
    if hints.kind is None:
        refuse_joined(cells.name, counts)
        _refuse_other_columns(cells.name, counts)
        _refuse_two_spellings(cells.name, list(counts))
    numbers = [value for value in counts if type(value) is int]
    if min(numbers, default=0) == -1:
        if max(numbers) <= 1:
            raise ValueError(
                f"The label {cells.name!r} has -1, which may be a class or "
                f"mean unlabelled. Name the class, or leave those cells empty"
            )
        items = items.convert(lambda value: None if value == -1 else value)
    if all(type(value) is int and 0 <= value < 2**53 for value in items.values):
        return as_ids(items, len(cells)), None
    return number_classes(items, len(cells))


def as_ids(items: Items, count: int) -> Tensor:
    """Takes whole numbers as they are, with -1 for an empty cell."""
    return torch.from_numpy(
        items.by_row(np.array(items.values, int), count, -1)
    )


def number_classes(items: Items, count: int) -> tuple[Tensor, list[Any]]:
    """Numbers the sorted values, with -1 for an empty cell."""
    names, ids = _number(items.values)
    return torch.from_numpy(items.by_row(ids, count, -1)), names


def read_tags(cells: Cells, separator: str | None) -> tuple[Tensor, list[Any]]:
    """An empty list has no tags, and an empty cell is unlabelled."""
    items = read_items(cells, separator, literals=True)
    names, ids = _number(items.values)
    if len(names) * len(cells) > MAX_TAG_CELLS:
        raise ValueError(
            f"The label {cells.name!r} has {len(names):,} tags on "
            f"{len(cells):,} rows, and the limit for their product is "
            f"{MAX_TAG_CELLS:,}. Drop rare tags"
        )
    y = np.full((len(cells), len(names)), -1, np.int8)
    if is_list(cells.type):
        y[cells.array.is_valid().to_numpy(zero_copy_only=False)] = 0
    else:
        y[cells.filled.rows] = 0
    y[items.rows, ids[items.codes]] = 1
    return torch.from_numpy(y), names


def in_known_spelling(names: Sequence[Any], known: Sequence[Any]) -> list[Any]:
    """Rewrites classes such as 'Drama' or '7.0' as a model's 'drama' or 7."""

    def loose(name: Any) -> str:
        return fold(canonical(str(name) or ' '))

    exact, given = set(map(str, known)), set(map(str, names))
    free = {loose(name): name for name in known if str(name) not in given}
    return [n if str(n) in exact else free.pop(loose(n), n) for n in names]


def _has_tags(cells: Cells, hints: Hints) -> bool:
    if is_list(cells.type):
        return True
    values = cells.filled.values
    if hints.separator and any(hints.separator in str(v) for v in values):
        return True
    typed = any(isinstance(value, tuple) for value in values)
    return typed or bool(values) and mostly(map(is_literal, values))


def _number(values: list[Any]) -> tuple[list[Any], np.ndarray]:
    """Returns the sorted names, and each value's place among them."""
    values = list(map(plain_scalar, values))
    names: dict[str, Any] = {}
    for value in sorted(values, key=lambda v: (isinstance(v, str), v)):
        names.setdefault(str(value), value)
    code = {text: i for i, text in enumerate(names)}
    return list(names.values()), np.array([code[str(v)] for v in values], int)


def _refuse_two_spellings(name: str, classes: list[Any]) -> None:
    first: dict[str, str] = {}
    for text in map(str, classes):
        if first.setdefault(fold(text), text) != text:
            raise ValueError(
                f"The label {name!r} has both {first[fold(text)]!r} and "
                f"{text!r}. Write them alike, or to keep both, pass "
                f"kinds={{{name!r}: 'category'}}, or 'list' for tags"
            )


def _refuse_other_columns(name: str, counts: Counter) -> None:
    if len(counts) <= FEW_CLASSES:
        return
    found = f"has {len(counts):,} distinct values in {counts.total():,} rows"
    remedy = f"kinds={{{name!r}: 'category'}} if it holds classes"
    mostly_unique = len(counts) > counts.total() / 2
    if not any(isinstance(value, str) for value in counts):
        whole = all(type(value) is int for value in counts)
        ids = whole and min(counts) <= 1 and max(counts) <= 1.1 * len(counts)
        rare = sum(count == 1 for count in counts.values()) > len(counts) / 10
        if mostly_unique or not whole or rare and not ids:
            raise ValueError(
                f"The label {name!r} {found}, and looks like numbers. Pass it "
                f"as 'target' for 'ColdStartRegressor', or {remedy}"
            )
    elif mostly_unique:
        raise ValueError(
            f"The label {name!r} {found}, and looks like ids or free text. "
            f"Pass another column, or {remedy}"
        )
