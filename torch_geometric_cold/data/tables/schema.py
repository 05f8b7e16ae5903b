import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import torch

from torch_geometric_cold.data.features import RELATION, Modality
from torch_geometric_cold.ops import SparseMatrix

from .cells import distinct_pairs
from .column import Column, DenseColumn, Hints
from .edges import KnownLinks
from .encoded import EncodedColumn, EncodedText
from .frames import Table, loose_name
from .kinds import KINDS
from .migration import from_format_2
from .numbers import Empty
from .tokens import Entities, Ngrams, Text, TokenColumn

#: The attribute under which a graph keeps its table's schema, as JSON.
SCHEMA = 'table_schema'
#: The width of a matrix with hashed columns. Among a million values, one in a
#: thousand shares its column, and the empty columns cost nothing.
HASH_WIDTH = 2**30
#: How alike a name must be to count as a typing slip: 'autor' for 'author',
#: but not 'actor_3' for 'actor_2'.
SLIP_SIMILARITY = 0.88


@dataclass
class TableSchema:
    """How a table's rows become modalities. A model keeps it, and so reads new
    rows as it read the old.
    """

    #: The columns of each modality that is made of raw ones.
    modalities: dict[str, list[Column]] = field(default_factory=dict)
    #: The columns of each relation that a raw row is asked for.
    relations: dict[str, list[Entities]] = field(default_factory=dict)
    #: For each view, those in which a raw row may name the nodes it links to.
    links: dict[str, list[Entities]] = field(default_factory=dict)
    id: str | None = None
    label: str | None = None
    target: str | None = None
    #: How the label or the target is read.
    y_hints: Hints = Hints()

    @classmethod
    def of(cls, store: Mapping[str, Any]) -> 'TableSchema | None':
        text = store.get(SCHEMA)
        text = text[0] if isinstance(text, list) else text  # In a `Batch`.
        return None if text is None else cls.from_config(json.loads(text))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> 'TableSchema':
        config = dict(config) if 'y_hints' in config else from_format_2(config)
        kinds = KINDS | {kind.kind: kind for kind in (Entities, EncodedText)}

        def column(kind: str, **format: Any) -> Column:
            return kinds[kind](**format)

        for part in ('modalities', 'relations', 'links'):
            config[part] = {
                name: [column(**fields) for fields in columns]
                for name, columns in config.get(part, {}).items()
            }
        config['y_hints'] = Hints(*config['y_hints'])
        return cls(**config)

    def config(self) -> dict[str, Any]:
        """Returns what JSON can hold."""
        config = dict(vars(self))
        for part in ('modalities', 'relations', 'links'):
            config[part] = {
                name: [{'kind': c.kind, **asdict(c)} for c in columns]
                for name, columns in config[part].items()
            }
        return config

    @property
    def features(self) -> dict[str, Column]:
        """Encoded text is listed by the reading that gives its words."""
        columns = (c for part in self.modalities.values() for c in part)
        return {c.name: c for c in columns if not isinstance(c, EncodedText)}

    @property
    def encoded_modalities(self) -> dict[str, EncodedColumn]:
        return {
            name: column
            for name, columns in self.modalities.items()
            for column in columns
            if isinstance(column, EncodedColumn)
        }

    @property
    def encoded(self) -> dict[str, EncodedColumn]:
        return {c.name: c for c in self.encoded_modalities.values()}

    def named_in(self, name: str) -> str:
        """The key of a dict of features whose rows a modality reads."""
        column = self.encoded_modalities.get(name)
        return column and column.named_in or name

    def move_encoders(self, sources: Mapping[str, Any]) -> None:
        """Takes other places for some columns' encoders."""
        if strays := sources.keys() - self.encoded.keys():
            raise ValueError(
                f"'encoders' names {sorted(strays)}, but the model's encoded "
                f"columns are {list(self.encoded)}. Those of a linked table "
                f"take theirs in 'from_tables'"
            )
        for name, column in self.encoded_modalities.items():
            if column.name in sources:
                self.modalities[name] = [column.moved_to(sources[column.name])]

    @property
    def kinds(self) -> 'ColumnKinds':
        return ColumnKinds(self)

    @property
    def required(self) -> list[str]:
        """The columns that a new row must have."""
        columns = self.features.values()
        return [c.name for c in columns if not isinstance(c, Empty)]

    @property
    def names(self) -> list[str]:
        """The columns that count in a new row."""
        parts = *self.relations.values(), *self.links.values()
        related = [column.name for part in parts for column in part]
        names = *self.features, *related, *filter(None, [self.id])
        return list(dict.fromkeys(names))

    def name_links(
        self, node_type: str, edge_types: Sequence[Any], columns: Sequence[str]
    ) -> None:
        """Lets a raw row name its links in a column that is called after the
        far node type, or after the relation if several lead there. A name stays
        free if the table's :obj:`columns` use it for something else.
        """
        ends = {
            key: key[2] if key[0] == node_type else key[0]
            for key in edge_types
            if node_type in key[::2]
        }
        taken = {*self.names, self.label, self.target}
        for key, end in ends.items():
            found = self.links.setdefault('__'.join(key), [])
            is_shared = list(ends.values()).count(end) > 1
            # A table's lists of far ids may well be where the edges came from.
            others = columns if found or end == node_type else []
            for name in (end, key[1])[: 1 + is_shared]:
                if name not in taken and not _slips(name, others):
                    like = found[0] if found else Entities(name)
                    found.append(replace(like, name=name))
            if key[1] == end and end in self.relations:
                self.relations[end] = list(found)

    def roles(self, name: str, width: int) -> list[str] | None:
        """What a modality's first columns hold. The rest are tokens. Returns
        :obj:`None` for a matrix that did not come from raw columns.
        """
        if name.startswith(RELATION):
            return []
        columns = self.modalities.get(name, [])
        dense = [c for c in columns if isinstance(c, DenseColumn)]
        roles = [role for column in dense for role in column.roles]
        own_width = len(roles) if dense == columns else HASH_WIDTH
        return roles if width == own_width else None

    def read_modality(self, table: Table, name: str) -> Modality:
        if (column := self.encoded_modalities.get(name)) is None:
            return _read(table, name, self.modalities[name])
        x = torch.from_numpy(column.parse(table[column.name]))
        missing = x[:, 0].isnan()
        return Modality(name, x.masked_fill_(missing[:, None], 0.0), missing)

    def ngram_columns(self, name: str) -> list[str]:
        """A modality's columns of short text, if it has no other tokens. In
        one bag with those, n-grams would drown them.
        """
        columns = self.modalities.get(name, [])
        tokens = [c for c in columns if isinstance(c, TokenColumn)]
        texts = [c for c in tokens if isinstance(c, Text)]
        # An empty column has None, and no tokens to drown.
        if texts != tokens or any(c.ngrams is False for c in texts):
            return []
        return [c.name for c in texts if c.ngrams]

    def read_ngrams(self, table: Table, name: str, column: str) -> Any:
        """Returns a matrix that can be added to the modality's."""
        start = len(self.roles(name, HASH_WIDTH) or [])
        row, hashes = Ngrams(column).parse(table[column])
        row, col = distinct_pairs([(row, _place(hashes, start))])
        return _sparse(row, col, np.ones(len(col), np.float32), len(table))

    def read_relations(self, table: Table) -> dict[str, Modality]:
        """Reads those of which the table has any column."""
        return {
            RELATION + name: _read(table, RELATION + name, given)
            for name, columns in self.relations.items()
            if (given := self._given(table, columns))
        }

    def read_links(
        self, table: Table, views: Collection[str]
    ) -> dict[str, KnownLinks]:
        """Reads the rows' links in some views, where the table has any."""
        for name in set(self.names) & set(table.names):
            rivals = [
                view.split('__')[1]
                for view, columns in self.links.items()
                if name in view.split('__')[::2]
                and any(column.name == name for column in columns)
            ]
            if len(rivals) > 1:
                raise ValueError(
                    f"Several relations lead to {name!r}. Name that column "
                    f"after one of {rivals}"
                )
        for view in self.links.keys() & views:
            names = [column.name for column in self.links[view]]
            keys = {
                loose_name(name + end)
                for name in names
                for end in ('id', 'ids')
            }
            for name in set(table.names) - set(self.names):
                if loose_name(name) in keys and not set(names) & set(
                    table.names
                ):
                    raise ValueError(
                        f"The table has the column {name!r} but not "
                        f"{names[0]!r}. Rename it, or add {names[0]!r} with "
                        f"empty cells"
                    )
        return {
            view: KnownLinks.read(table, given)
            for view, columns in self.links.items()
            if view in views and (given := self._given(table, columns))
        }

    def _given(self, table: Table, columns: list[Entities]) -> list[Entities]:
        known = {*self.names, self.label, self.target}
        others = [name for name in table.names if name not in known]
        for absent in (c.name for c in columns if c.name not in table.names):
            if near := _slips(absent, others):
                raise ValueError(
                    f"The table has the column {near[0]!r} but not "
                    f"{absent!r}. Rename it, or add {absent!r} with empty "
                    f"cells"
                )
        return [column for column in columns if column.name in table.names]

    def require_agreement(self, given: 'TableSchema') -> None:
        """Refuses a graph whose matrices mean something else than these."""
        remedy = (
            "Pass 'from_table' the same columns in the same order, the same "
            "'separator', and 'kinds=model.column_kinds_'"
        )
        pairs: list[tuple[Column, Column]] = []
        for name, columns in given.modalities.items():
            known = self.modalities.get(name, [])
            if [c.name for c in columns] != [c.name for c in known]:
                raise ValueError(
                    f"'{name}' has the columns {[c.name for c in columns]}, "
                    f"but the model was fitted on {[c.name for c in known]}. "
                    f"{remedy}"
                )
            pairs += zip(known, columns, strict=True)
        read_plainly = given.features.keys() - given.encoded.keys()
        if lacking := sorted(read_plainly & self.encoded.keys()):
            raise ValueError(
                f"The graph's column {lacking[0]!r} was read without the "
                f"model's encoder. {remedy}"
            )
        for name, related in given.relations.items():
            fitted = {c.name: c for c in self.relations.get(name, [])}
            pairs += [(fitted[c.name], c) for c in related if c.name in fitted]
        for old, new in pairs:
            if conflicts := old.conflicts(new):
                raise ValueError(
                    f"The graph's column {old.name!r} was read in another way: "
                    f"{conflicts[0]}. {remedy}"
                )

    def continued_by(self, later: 'TableSchema') -> 'TableSchema':
        """Keeps the formats, which a warm start's few rows may not show."""

        def merge(old: Mapping[str, list], new: Mapping[str, list]) -> Any:
            merged = {}
            for name, columns in new.items():
                fresh, known = {c.name: c for c in columns}, old.get(name, [])
                merged[name] = [
                    c.completed_by(fresh.get(c.name, c)) for c in known
                ] + [c for c in columns if all(c.name != k.name for k in known)]
            return merged

        return replace(
            later,
            modalities=merge(self.modalities, later.modalities),
            relations=merge(self.relations, later.relations),
            links=merge(self.links, later.links),
            y_hints=later.y_hints.completed_by(self.y_hints),
        )

    def refuse_hidden_values(self) -> None:
        for column in self.features.values():
            if isinstance(column, Empty) and column.hides_values:
                raise ValueError(
                    f"The column {column.name!r} has values, but 'kinds' came "
                    f"from a model for which it was empty. Empty it, or fit a "
                    f"new model without those 'kinds'"
                )


class ColumnKinds(dict):
    """Each feature column's kind. As the :obj:`kinds` of :func:`from_table`, it
    also brings the formats that the model has saved.
    """

    def __init__(
        self,
        schema: TableSchema,
        others: Mapping[str, TableSchema] | None = None,
    ) -> None:
        super().__init__({c.name: c.kind for c in schema.features.values()})
        self.schema, self.others = schema, others or {}

    def of(self, node_type: str) -> 'ColumnKinds':
        """Those for one of the tables of :func:`from_tables`."""
        other = self.others.get(node_type)
        return self if other is None else ColumnKinds(other)

    def __or__(self, changes: Any) -> 'ColumnKinds':
        out = ColumnKinds(self.schema, self.others)
        out.update(self, **changes)
        return out


def _slips(name: str, others: Sequence[str]) -> list[str]:
    lower = [other.lower() for other in others]
    return get_close_matches(name.lower(), lower, 1, SLIP_SIMILARITY)


def _read(table: Table, name: str, columns: Sequence[Column]) -> Modality:
    """Returns the dense columns, and then a one for each distinct token."""
    count = len(table)
    if not columns:
        return Modality.constant(name, count)
    dense = [
        np.full((count, 1), np.nan)
        if isinstance(c, Empty)
        else c.parse(table[c.name])
        for c in columns
        if isinstance(c, DenseColumn)
    ]
    values = np.hstack([np.zeros((count, 0)), *dense])
    if len(dense) == len(columns):
        present = torch.zeros(count, dtype=torch.bool)
        return Modality(name, torch.from_numpy(values), present)
    start = values.shape[1]
    parts: list[Any] = [values.nonzero()]
    for column in columns:
        if isinstance(column, TokenColumn):
            row, hashes = column.parse(table[column.name])
            parts.append((row, _place(hashes, start)))
    row, col = distinct_pairs(parts)
    value = np.ones(len(col), float if start else np.float32)
    value[col < start] = values[values != 0]
    x = _sparse(row, col, value, count)
    return Modality(name, x, (x.ptr.diff() == 0) & (start == 0))


def _place(hashes: np.ndarray, start: int) -> np.ndarray:
    """Tokens follow a modality's dense columns."""
    return start + hashes % (HASH_WIDTH - start)


def _sparse(
    row: np.ndarray, col: np.ndarray, value: np.ndarray, count: int
) -> SparseMatrix:
    ptr = np.searchsorted(row, np.arange(count + 1))
    tensor = torch.from_numpy
    return SparseMatrix(tensor(ptr), tensor(col), tensor(value), HASH_WIDTH)
