"""Tells a column's kind."""

from torch_geometric_cold.utils import require_choice

from .cells import Cells
from .column import Column, Hints
from .dates import Date
from .encoded import Image
from .numbers import Boolean, Empty, Number
from .tokens import Category, List, Text
from .vectors import Vector

#: In the order in which they are asked. A category takes any cell.
KINDS: dict[str, type[Column]] = {
    kind.kind: kind
    for kind in (
        Empty,
        Boolean,
        Date,
        Vector,
        List,
        Number,
        Text,
        Category,
        Image,
    )
}


def fit_column(cells: Cells, hints: Hints) -> Column:
    """Tells the kind from a sample, unless it is given, and settles the format
    from all the cells.
    """
    if hints.kind is not None:
        require_choice(list(KINDS), kinds=hints.kind)
        return KINDS[hints.kind].fit(cells, hints)
    if Image.holds_files(cells):
        return Image.fit(cells, hints)
    sample = cells.sample()
    kind = next(k for k in KINDS.values() if k.recognizes(sample, hints))
    return kind.fit(cells, hints)
