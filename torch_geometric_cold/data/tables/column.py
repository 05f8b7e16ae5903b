"""What every kind of column has in common."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .cells import Cells

#: A column is of a kind if this share of its cells looks like it. The others
#: are then errors, so that a typing slip cannot turn prices into categories.
MAJORITY = 0.8


class Hints(NamedTuple):
    """What the arguments of :func:`from_table` say about one column."""

    kind: str | None = None
    separator: str | None = None
    format: str | None = None

    def completed_by(self, other: 'Hints') -> 'Hints':
        return Hints(*(a or b for a, b in zip(self, other, strict=True)))


@dataclass(frozen=True)
class Column:
    """How one column is read. A subclass's fields are its format, with
    :obj:`None` for a part that no cell has settled.
    """

    kind: ClassVar[str]
    name: str

    @classmethod
    def recognizes(cls, sample: list[Any], hints: Hints) -> bool:
        """Whether some cleaned cells that are not blank look like this kind."""
        raise NotImplementedError

    @classmethod
    def fit(cls, cells: Cells, hints: Hints) -> 'Column':
        """Settles the format from all the cells."""
        return cls(cells.name)

    def respelled(self, format: str | None) -> 'Column':
        """The same column, for a table that writes it in another format."""
        return self

    def meaning(self) -> dict[str, Any]:
        """What two tables must agree on for their matrices to be comparable.
        Each may spell its cells in its own way.
        """
        return {'kind': self.kind}

    def conflicts(self, later: 'Column') -> list[str]:
        """How a later table's column means something else."""
        theirs = later.meaning()
        return [
            f"its {key} is {theirs[key]!r} and the model's {value!r}"
            for key, value in self.meaning().items()
            if value is not None and theirs.get(key) not in (None, value)
        ]

    def completed_by(self, later: 'Column') -> 'Column':
        """Takes from a column that agrees with it what is still unsettled."""
        unsettled = [key for key, value in vars(self).items() if value is None]
        found: dict[str, Any] = {k: getattr(later, k, None) for k in unsettled}
        return replace(self, **found)


@dataclass(frozen=True)
class DenseColumn(Column):
    """A kind that gives each row the same few numbers."""

    @property
    def roles(self) -> list[str]:
        """For each number: ``'amount'``, ``'calendar'`` or ``'vector'``."""
        return ['amount']

    def parse(self, cells: Cells) -> np.ndarray:
        """Returns ``[rows, len(roles)]``, with NaN for an empty cell."""
        raise NotImplementedError


def mostly(flags: Iterable[Any]) -> bool:
    found = list(map(bool, flags))
    return sum(found) >= MAJORITY * len(found)
