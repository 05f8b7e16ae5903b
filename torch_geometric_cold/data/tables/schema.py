import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import torch

from torch_geometric_cold.data.features import RELATION, Modality
from torch_geometric_cold.ops import SparseMatrix

from .columns import hashed_matrix, numbers
from .frames import Table

#: The attribute under which a graph keeps its table's schema, as JSON.
SCHEMA = 'table_schema'


@dataclass
class TableSchema:
    """How a table's rows become modalities. A model keeps it, and so reads new
    rows as it read the old.
    """

    #: For each modality that is made of raw columns, each column's kind.
    modalities: dict[str, dict[str, str]] = field(default_factory=dict)
    #: For each relation that a raw row is asked for, its columns.
    relations: dict[str, list[str]] = field(default_factory=dict)
    #: One for all columns, or one for each that has any.
    separator: str | dict[str, str] | None = None
    vector_widths: dict[str, int] = field(default_factory=dict)
    id: str | None = None
    label: str | None = None
    target: str | None = None

    @classmethod
    def of(cls, store: Mapping[str, Any]) -> 'TableSchema | None':
        text = store.get(SCHEMA)
        text = text[0] if isinstance(text, list) else text  # In a `Batch`.
        return None if text is None else cls(**json.loads(text))

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @property
    def kinds(self) -> dict[str, str]:
        return {
            name: kind
            for part in self.modalities.values()
            for name, kind in part.items()
        }

    def separator_of(self, column: Any) -> str | None:
        if isinstance(self.separator, dict):
            return self.separator.get(str(column))
        return self.separator

    def read_modality(self, table: Table, name: str) -> Modality:
        dense, hashed = [], {}
        for column, kind in self.modalities[name].items():
            if kind in ('category', 'text', 'list'):
                hashed[column] = kind
                continue
            dense.append(
                numbers(table, column, kind, self.vector_widths.get(column))
            )
            if kind == 'vector':
                self.vector_widths[column] = dense[-1].shape[1]
        return self._modality(table, name, hashed, dense)

    def read_relations(self, table: Table) -> dict[str, Modality]:
        """Reads those of which the table has any column."""
        found = {}
        for name, columns in self.relations.items():
            kinds = {
                column: 'entity' for column in columns if column in table.names
            }
            if kinds:
                found[RELATION + name] = self._modality(
                    table, RELATION + name, kinds, []
                )
        return found

    def _modality(
        self, table: Table, name: str, kinds: dict[str, str], dense: list
    ) -> Modality:
        separators = {column: self.separator_of(column) for column in kinds}
        x = hashed_matrix(table, kinds, separators, dense)
        missing = torch.zeros(len(table), dtype=torch.bool)
        if isinstance(x, SparseMatrix) and not dense:
            missing = x.ptr.diff() == 0
        return Modality(name, x, missing)
