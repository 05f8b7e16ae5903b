"""Reads ids, and the edges that relations and edge tables give."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.utils import coalesce, to_undirected

from torch_geometric_cold.data.labels import plain_scalar
from torch_geometric_cold.ops import Edges

from .cells import CellError, Cells, distinct_pairs
from .column import Hints
from .frames import Table, pandas_index
from .keys import canonical, key, would_merge, written
from .numbers import Number
from .tokens import Entities

_USER = re.compile(
    'user|customer|client|member|visitor|viewer|reader|listener|buyer|shopper'
    '|session|friend|follow',
    re.IGNORECASE,
)
_INTERACTIONS = (
    "For users' interactions with these rows, call 'from_tables' with "
    "edges={('user', 'rates', 'item'): {'table': log, 'source': 'user_id', "
    "'target': 'item_id'}}"
)


class KnownLinks(NamedTuple):
    """The links of raw rows in one view: each one's row and place in `ids`."""

    edge_index: Tensor
    ids: list[Any]
    column: str

    @classmethod
    def read(cls, table: Table, columns: Sequence[Entities]) -> 'KnownLinks':
        return cls(*read_relation(table, columns), columns[0].name)

    def edges(
        self,
        count: int,
        locate: Callable[[Any], int] | None = None,
        size: int = 0,
    ) -> Edges:
        """Leads to places in :obj:`ids`, or to the :obj:`size` nodes that
        :obj:`locate` knows.
        """
        source, target = self.edge_index
        if locate is None:
            return Edges(source, target, None, (count, len(self.ids)))
        found = torch.tensor(list(map(locate, self.ids)), dtype=torch.long)
        for text in (str(self.ids[i]) for i in np.flatnonzero(found < 0)):
            parts = [part.strip() or '.' for part in re.split('[|;,]', text)]
            if parts[1:] and min(map(locate, parts)) >= 0:
                raise ValueError(
                    f"The column {self.column!r} has the joined ids {text!r}. "
                    f"Pass a list, or text such as ['a', 'b']"
                )
        edges = Edges(source, found[target], None, (count, size))
        return edges.select((edges.target >= 0).nonzero()[:, 0])


def read_ids(table: Table, name: str | None) -> list[Any]:
    index = pandas_index(table.frame)
    if name is None and (index is None or type(index).__name__ == 'RangeIndex'):
        return list(range(len(table)) if index is None else index)
    cells = Cells('index', index) if name is None else table[name]
    items = cells.distinct
    texts = items.map(written)
    if len(items.rows) < len(cells):
        row = np.setdiff1d(np.arange(len(cells)), items.rows)[0]
        raise CellError(cells.name, int(row), "is empty, and an id may not be")
    if len(set(texts)) < len(cells):
        counts = Counter(texts[code] for code in items.codes)
        repeated = [text for text, count in counts.items() if count > 1]
        raise ValueError(
            f"The id {cells.name!r} has {len(repeated)} repeated values, such "
            f"as {repeated[:5]}. Pass a unique column as 'id', or reset the "
            f"index"
        )
    return items.map(plain_scalar)


def read_relation(
    table: Table, columns: Sequence[Entities]
) -> tuple[Tensor, list[Any]]:
    """Returns the edges from rows to entities, and those entities."""
    places: dict[str, int] = {}
    entities: list[Any] = []
    pairs = []
    for column in columns:
        items, found = column.entities(table[column.name]), []
        for value in items.values:
            found.append(
                places.setdefault(key(value, column.exact), len(places))
            )
            if len(places) > len(entities):
                entities.append(plain_scalar(value))
        pairs.append((items.rows, np.array(found, int)[items.codes]))
    return torch.from_numpy(np.stack(distinct_pairs(pairs))), entities


class IdLocator:
    """Finds the row that a cleaned cell names, or -1."""

    def __init__(self, ids: Sequence[Any]) -> None:
        self.exact = would_merge(map(written, ids), canonical)
        self.rows = {key(x, self.exact): row for row, x in enumerate(ids)}

    def __call__(self, value: Any) -> int:
        return self.rows.get(key(value, self.exact), -1)


def read_pairs(
    pairs: Table, name: str, ids: list[Any], directed: bool, hints: Hints
) -> dict[str, Tensor]:
    """Takes the :obj:`hints` for the column of weights."""
    if len(pairs.columns) not in (2, 3):
        raise ValueError(
            f"The edge table '{name}' must have two id columns "
            f"and perhaps a weight (got {pairs.columns})"
        )
    locate, ends, unknown = IdLocator(ids), [], []
    for column in pairs.columns[:2]:
        items = pairs[column].distinct
        rows = np.array(items.map(locate), int)
        unknown += [items.values[i] for i in np.flatnonzero(rows < 0)]
        ends.append(items.by_row(rows, len(pairs), -1))
    index = torch.from_numpy(np.stack(ends))
    filled = (index >= 0).any(0)
    if unknown or bool((index[:, filled] < 0).any()):
        raise ValueError(
            f"The edge table '{name}' has ids that the table lacks, such as "
            f"{unknown[:5] or [None]}. Both columns must name its rows. "
            f"{_INTERACTIONS}"
        )
    index = index[:, filled]
    if _are_interactions(pairs, index, len(ids)):
        raise ValueError(
            f"The edge table '{name}', with the columns {pairs.columns}, seems "
            f"to join two kinds of thing whose ids overlap. {_INTERACTIONS}. "
            f"If both do name this table's rows, call them 'source' and "
            f"'target'"
        )
    weight = None
    if len(pairs.columns) == 3:
        weight = read_weights(pairs[pairs.columns[2]], name, hints, filled)
    index, weight = coalesce(index, weight, len(ids))
    if not directed:  # A pair that is listed both ways counts once.
        index, weight = to_undirected(index, weight, len(ids), reduce='max')
    if weight is None:
        return {'edge_index': index}
    return {'edge_index': index, 'edge_weight': weight}


def _are_interactions(pairs: Table, index: Tensor, count: int) -> bool:
    """Ids that count from one in two tables pass for one table's. They show
    two of three signs: the columns' names, pairs of equal ids, and a column
    that holds the lowest ids and no others.
    """
    names = [name.lower() for name in pairs.names]
    ends = [pairs[column].distinct.values for column in pairs.columns[:2]]
    if names[:2] == ['source', 'target'] or not all(
        0 < len(end) < len(pairs)  # In a tree, one end has no repeats.
        and all(written(value).isdecimal() for value in end)
        for end in ends
    ):
        return False
    users = [bool(_USER.search(name)) for name in names[:2]]
    named = sum(users) == 1 or 'rating' in names[2:] and not any(users)
    lowest = any(
        max(int(written(value)) for value in end) <= len(end) < 0.9 * count
        for end in ends
    )
    return named + bool((index[0] == index[1]).any()) + lowest >= 2


def read_weights(cells: Cells, name: str, hints: Hints, rows: Tensor) -> Tensor:
    try:
        values = Number.fit(cells, hints).parse(cells)
    except CellError as error:
        raise ValueError(
            f"{error}. That column is the edge table's weights: leave it out, "
            f"or make it numbers"
        ) from None
    weight = torch.tensor(values[:, 0], dtype=torch.float32)[rows]
    if not bool((weight >= 0).all()):
        raise ValueError(
            f"The column {cells.name!r} of the edge table '{name}' has an "
            f"empty or negative weight"
        )
    return weight
