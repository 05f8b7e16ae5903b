from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.utils import coalesce, to_undirected

from torch_geometric_cold.data.arrays import as_tensor
from torch_geometric_cold.data.features import (
    COLUMNS,
    MISSING,
    Modality,
    column_names,
    modality_key,
    modality_names,
)
from torch_geometric_cold.data.labels import plain_scalar
from torch_geometric_cold.ops import SparseMatrix
from torch_geometric_cold.utils import require_choice

from . import cells
from .columns import KINDS, infer_kind
from .frames import Table, convert_cells, pandas_index, require_one_index
from .labels import read_labels
from .schema import SCHEMA, TableSchema

Columns = str | Sequence[str]


def from_table(
    table: Any,
    features: Any,
    *,
    id: str | None = None,
    label: str | None = None,
    target: str | None = None,
    time: str | None = None,
    relations: Mapping[str, Columns] | Sequence[str] | None = None,
    edges: Any = None,
    separator: str | Mapping[str, str] | None = None,
    kinds: Mapping[str, str] | None = None,
    missing: Mapping[str, Any] | None = None,
    directed: bool = False,
    node_type: str = 'item',
) -> HeteroData:
    """Builds a graph with one target node for each row of a table.

    Cells are compared without their surrounding white space, and 7, 7.0 and
    ``'7'`` are one value. Empty cells join nothing and label nothing.

    Args:
        table: The rows, in pandas, polars or Arrow.
        features: A list of column names, or a matrix with a row for each row
            of :obj:`table`, or a dict from modality to either. A list becomes
            the modalities ``x_text``, ``x_list``, and ``x`` for the
            rest. ``'text'`` and ``'x_text'`` name the same modality.
        id: The column of unique ids, kept as ``node_id``. By default the
            table's index.
        label: The column of classes, or of lists of them, kept as ``y`` and
            ``class_names``.
        target: The column of numbers to predict, kept as ``y``.
        time: A column of numbers, dates or ISO 8601 text, kept as ``time``.
        relations: For each view, the column or columns in which a shared
            value makes rows neighbours. Cells may hold lists. Each value
            becomes a node, so a popular one costs no more than its rows.
        edges: A table of two id columns and perhaps a third of weights, or a
            dict of such tables by view.
        separator: Splits cells such as ``a|b`` into lists, in every column or
            in those that a dict names.
        kinds: Overrides the inferred kind of some columns with ``'number'``,
            ``'boolean'``, ``'date'``, ``'category'``, ``'text'``, ``'list'``
            or ``'vector'``.
        missing: For each modality, a bool mask of the rows that lack it.
        directed: Whether :obj:`edges` run only from first column to second.
        node_type: The name of the rows' node type.
    """
    rows = Table(table)
    if label is not None and target is not None:
        raise ValueError("Pass 'label' or 'target', not both")
    if not isinstance(relations, Mapping):
        relations = {name: name for name in _listed(relations or [])}
    if isinstance(separator, Mapping):
        separator = {str(name): mark for name, mark in separator.items()}
    schema = TableSchema(
        separator=separator,
        id=None if id is None else str(id),
        label=None if label is None else str(label),
        target=None if target is None else str(target),
    )
    matrices = _sort_features(rows, features, kinds or {}, schema)
    if schema.modalities:
        schema.relations = {
            str(name): list(map(str, _listed(columns)))
            for name, columns in relations.items()
        }
    _refuse_leaks(schema, matrices, relations)

    data = HeteroData()
    store = data[node_type]
    store.num_nodes = len(rows)
    store.node_id = _read_ids(rows, id)
    if label is not None:
        store.y, store.class_names = read_labels(
            rows, label, schema.separator_of(label)
        )
    if target is not None:
        store.y = torch.tensor(
            rows.read(target, cells.to_number), dtype=torch.float64
        )
    if time is not None:
        dated = infer_kind(rows, time, None) != 'number'
        times = rows.read(time, cells.to_seconds if dated else cells.to_number)
        store.time = torch.tensor(times, dtype=torch.float64)
    store.update(_read_features(rows, matrices, missing or {}, schema))
    store[SCHEMA] = schema.to_json()

    for name, columns in relations.items():
        if name == node_type:
            raise ValueError(
                f"The relation '{name}' has the name of the rows' own "
                f"'node_type'"
            )
        index, entities = _read_relation(rows, _listed(columns), schema)
        data[name].num_nodes, data[name].node_id = len(entities), entities
        data[node_type, name, name].edge_index = index
    if edges is not None and not isinstance(edges, Mapping):
        edges = {'to': edges}
    for name, pairs in (edges or {}).items():
        data[node_type, name, node_type].update(
            _read_pairs(Table(pairs), name, store.node_id, directed)
        )
    if not data.edge_types:
        data[node_type, 'to', node_type].edge_index = torch.zeros(2, 0).long()
    return data


def _listed(columns: Columns) -> Sequence[str]:
    return [columns] if isinstance(columns, str | int) else columns


def _are_names(value: Any) -> bool:
    if isinstance(value, str):
        return True
    flat = isinstance(value, list | tuple) or getattr(value, 'ndim', 2) == 1
    return (
        flat and len(value) > 0 and all(isinstance(name, str) for name in value)
    )


def _sort_features(
    table: Table, features: Any, kinds: Mapping[str, str], schema: TableSchema
) -> dict[str, Any]:
    """Notes the raw columns in :obj:`schema`, and returns the matrices."""
    matrices, named = {}, isinstance(features, Mapping)
    for name, value in (features if named else {'x': features}).items():
        if not _are_names(value):
            matrices[modality_key(name)] = value
            continue
        for column in _listed(value):
            kind = kinds.get(column) or infer_kind(
                table, column, schema.separator_of(column)
            )
            require_choice(KINDS, kinds=kind)
            key = modality_key(name)
            if not named and kind in ('text', 'list'):
                key = f'x_{kind}'
            schema.modalities.setdefault(key, {})[column] = kind
    if strays := kinds.keys() - schema.kinds.keys():
        raise ValueError(
            f"'kinds' names {sorted(strays)}, which are not among the features"
        )
    return matrices


def _refuse_leaks(
    schema: TableSchema,
    matrices: Mapping[str, Any],
    relations: Mapping[str, Columns],
) -> None:
    sources: dict[str, Any] = {
        f"The relation '{name}'": map(str, _listed(columns))
        for name, columns in relations.items()
    }
    for name, columns in schema.modalities.items():
        sources[f"The modality '{name}'"] = columns
    for name, matrix in matrices.items():
        sources[f"The modality '{name}'"] = column_names(matrix) or []
    label = schema.label or schema.target
    for source, columns in sources.items():
        if label in columns:
            raise ValueError(
                f"{source} is made from the label {label!r}, which would leak "
                f"it"
            )


def _read_ids(table: Table, name: str | None) -> list[Any]:
    def read(value: Any) -> Any:
        if value is None:
            raise ValueError("is empty, and an id may not be")
        cells.key(value)
        return plain_scalar(value)

    index = pandas_index(table.frame)
    if name is not None:
        ids = table.read(name, read)
    elif index is None:
        return list(range(len(table)))
    else:
        ids = convert_cells(index.tolist(), name := 'index', read)
    repeated = [
        text
        for text, count in Counter(map(cells.key, ids)).items()
        if count > 1
    ]
    if repeated:
        raise ValueError(
            f"The id {name!r} has {len(repeated)} repeated values, such as "
            f"{repeated[:5]}. Pass a unique column as 'id', or reset the index"
        )
    return ids


def _read_features(
    table: Table,
    matrices: dict[str, Any],
    missing: Mapping[str, Any],
    schema: TableSchema,
) -> dict[str, Any]:
    masks = {
        modality_key(name) + MISSING: mask for name, mask in missing.items()
    }
    require_one_index(
        [('the table', table.frame), *matrices.items(), *masks.items()]
    )
    out: dict[str, Any] = {
        name: as_tensor(value, name)
        for name, value in (matrices | masks).items()
    }
    raw = {
        name: schema.read_modality(table, name) for name in schema.modalities
    }
    for name, modality in (raw | schema.read_relations(table)).items():
        x = modality.source
        out[name] = x.to_sparse() if isinstance(x, SparseMatrix) else x
        out[name + MISSING] = modality.missing | out.get(name + MISSING, False)
    names = modality_names(out)
    if strays := [
        name
        for name in (*matrices, *masks)
        if name.removesuffix(MISSING) not in names
    ]:
        raise ValueError(f"{strays} name no modality among {names}")
    for name in matrices:
        Modality.read(out, name, len(table))
        if columns := column_names(matrices[name]):
            out[COLUMNS + name] = columns
    return out


def _read_relation(
    table: Table, columns: Sequence[str], schema: TableSchema
) -> tuple[Tensor, list[Any]]:
    """Returns the edges from rows to values, and those values."""
    code: dict[str, int] = {}
    entities, keys = [], []

    def number(value: Any) -> int:
        if (text := cells.key(value)) not in code:
            code[text] = len(code)
            entities.append(plain_scalar(value))
        return code[text]

    for column in columns:
        separator = schema.separator_of(column)
        rows = table.read(
            column,
            lambda value, mark=separator: [
                *map(number, cells.entities(value, mark))
            ],  # type: ignore[misc]
        )
        row = np.repeat(np.arange(len(rows)), [len(found) for found in rows])
        keys.append(
            row << 32 | np.array([i for found in rows for i in found], int)
        )
    if sum('|' in text for text in code) > len(code) / 2:
        raise ValueError(
            f"The relation in {list(columns)} looks like lists, such as "
            f"{next(text for text in code if '|' in text)!r}. Pass "
            f"separator='|'"
        )
    pairs = np.unique(np.concatenate(keys))
    return torch.from_numpy(np.stack(np.divmod(pairs, 2**32))), entities


def _read_pairs(
    pairs: Table, name: str, ids: list[Any], directed: bool
) -> dict[str, Tensor]:
    if len(pairs.columns) not in (2, 3):
        raise ValueError(
            f"The edge table '{name}' must have two id columns "
            f"and perhaps a weight (got {pairs.columns})"
        )
    position = {cells.key(node): i for i, node in enumerate(ids)}
    unknown: dict[Any, None] = {}

    def locate(value: Any) -> int:
        if value is not None and cells.key(value) not in position:
            unknown[value] = None
        return -1 if value is None else position.get(cells.key(value), -1)

    ends = [pairs.read(column, locate) for column in pairs.columns[:2]]
    index = torch.tensor(ends, dtype=torch.long)
    filled = (index >= 0).any(0)
    if unknown or bool((index[:, filled] < 0).any()):
        raise ValueError(
            f"The edge table '{name}' has ids that the table lacks, such "
            f"as {list(unknown)[:5] or [None]}"
        )
    weight = None
    if len(pairs.columns) == 3:
        weight = torch.tensor(pairs.read(pairs.columns[2], _to_weight))[filled]
        if not bool((weight >= 0).all()):
            raise ValueError(
                f"The column {pairs.columns[2]!r} of the edge table '{name}' "
                f"has an empty or negative weight"
            )
    index, weight = coalesce(index[:, filled], weight, len(ids))
    if not directed:  # A pair that is listed both ways counts once.
        index, weight = to_undirected(index, weight, len(ids), reduce='max')
    if weight is None:
        return {'edge_index': index}
    return {'edge_index': index, 'edge_weight': weight}


def _to_weight(value: Any) -> float:
    try:
        return cells.to_number(value)
    except ValueError:
        raise ValueError(
            f"has {value!r}, but an edge table's third column is its weights. "
            f"Leave it out, or make it numbers"
        ) from None
