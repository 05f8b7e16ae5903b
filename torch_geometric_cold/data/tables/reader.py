from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .cells import Cells
from .column import Column, Hints
from .dates import Date
from .encoded import EncodedColumn, EncodedText
from .kinds import fit_column
from .numbers import Empty, Number
from .schema import ColumnKinds, TableSchema
from .tokens import Entities, List


class ColumnReader:
    """Settles columns by the arguments, or takes them from a fitted schema."""

    def __init__(
        self,
        separator: Any,
        kinds: Any,
        formats: Any,
        node_type: str = '',
        encoders: Any = None,
    ) -> None:
        self.fitted: TableSchema | None = None
        if isinstance(kinds, ColumnKinds):
            kinds = kinds.of(node_type)
            self.fitted = kinds.schema
        by_column = isinstance(separator, Mapping)
        self.separator = None if by_column else separator or None
        if not isinstance(encoders or {}, Mapping):
            raise TypeError("'encoders' must be a dict from column to encoder")
        self.kinds, self.formats, self.encoders, self.separators = (
            {str(name): value for name, value in (part or {}).items()}
            for part in (kinds, formats, encoders, by_column and separator)
        )
        self.used: set[str] = set()

    def hints(self, name: str) -> Hints:
        self.used.add(name)
        separator = self.separators.get(name, self.separator)
        return Hints(self.kinds.get(name), separator, self.formats.get(name))

    def y_hints(self, name: str) -> Hints:
        saved = self.fitted.y_hints if self.fitted else Hints()
        return self.hints(name).completed_by(saved)

    def readings(self, cells: Cells) -> list[Column]:
        """A feature column's own reading, its encoder's, or for text both."""
        hints, source = self.hints(cells.name), self.encoders.get(cells.name)
        saved = self.fitted.encoded.get(cells.name) if self.fitted else None
        if saved is not None and source in (None, saved.encoder):
            encoded = saved
        elif source is not None:
            encoded = EncodedColumn.through(source, cells, hints)
        else:
            return [self.feature(cells)]
        if not isinstance(encoded, EncodedText):
            return [encoded]
        if hints.kind is None:
            is_list = (sample := cells.sample()) and List.recognizes(
                sample, hints
            )
            self.kinds.setdefault(cells.name, 'list' if is_list else 'text')
        own = self.feature(cells)
        if isinstance(own, List):
            encoded = replace(encoded, is_list=True, separator=own.separator)
        return [own, encoded]

    def feature(self, cells: Cells) -> Column:
        hints = self.hints(cells.name)
        saved = self.fitted and self.fitted.features.get(cells.name)
        if not saved or saved.kind != hints.kind:
            return fit_column(cells, hints)
        if not isinstance(saved, Empty):
            return saved.respelled(hints.format)
        with suppress(ValueError):  # Only a number fits the place that it has.
            column = fit_column(cells, hints._replace(kind=None))
            if isinstance(column, Number | Empty):
                return column
        return Empty(cells.name, hides_values=True)

    def relation(self, name: str, columns: list[Cells]) -> list[Entities]:
        saved = self.fitted.relations.get(name, []) if self.fitted else []
        found: list[Entities] = []
        for cells in columns:
            hints = self.hints(cells.name)
            known = [column for column in saved if column.name == cells.name]
            found += known or [Entities.fit(cells, hints)]
        # An entity has one key in all of them.
        rules = [column.exact for column in found if column.exact is not None]
        return [replace(c, exact=max(rules, default=None)) for c in found]

    def time(self, cells: Cells) -> Tensor:
        column = self.feature(cells)
        if isinstance(column, Number):
            return torch.tensor(column.parse(cells)[:, 0])
        if not isinstance(column, Date):
            column = Date.fit(cells, self.hints(cells.name))
        return torch.tensor(column.instants(cells))

    def refuse_unused(self) -> None:
        for argument in ('kinds', 'formats'):
            if strays := getattr(self, argument).keys() - self.used:
                raise ValueError(
                    f"'{argument}' names {sorted(strays)}, which are not among "
                    f"the features or any other columns that are read"
                )
