import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch_geometric.data import HeteroData

from torch_geometric_cold.data.arrays import as_tensor
from torch_geometric_cold.data.features import (
    COLUMNS,
    MISSING,
    NGRAMS,
    Modality,
    column_names,
    modality_key,
    modality_names,
)
from torch_geometric_cold.ops import SparseMatrix
from torch_geometric_cold.utils.files import PathLike

from .cells import CellError
from .column import Column, Hints
from .edges import read_ids, read_pairs, read_relation
from .encoded import EncodedColumn, Image
from .frames import Table, has_times, require_one_index
from .labels import read_labels
from .numbers import Number
from .reader import ColumnReader
from .schema import SCHEMA, TableSchema

Columns = str | Sequence[str]


def from_table(
    table: Any,
    features: Any = None,
    *,
    id: str | None = None,
    label: str | None = None,
    target: str | None = None,
    time: str | None = None,
    relations: Mapping[str, Columns] | Sequence[str] | None = None,
    edges: Any = None,
    separator: str | Mapping[str, str] | None = None,
    kinds: Mapping[str, str] | None = None,
    formats: Mapping[str, str] | None = None,
    encoders: Mapping[str, PathLike] | None = None,
    missing: Mapping[str, Any] | None = None,
    directed: bool = False,
    node_type: str = 'item',
) -> HeteroData:
    """Builds a graph with one target node for each row of a table.

    Each column's kind and format are settled from its cells, and a model reads
    new rows by them. Empty cells join nothing and label nothing.

    Args:
        table: The rows, in pandas, polars or Arrow.
        features: A list of column names, or a matrix with a row for each row
            of :obj:`table`, or a dict from modality to either. A list becomes
            the modalities ``x_text``, ``x_list``, and ``x`` for the
            rest. ``'text'`` and ``'x_text'`` name the same modality. Without
            features, a row is known by its links alone.
        id: The column of unique ids, kept as ``node_id``. By default the
            table's index.
        label: The column of classes, or of lists of them, kept as ``y`` and
            ``class_names``.
        target: The column of numbers to predict, kept as ``y``.
        time: A column of numbers or dates, kept as ``time``.
        relations: For each view, the column or columns in which a shared
            value makes rows neighbours. Cells may hold lists. Each value
            becomes a node, so a popular one costs no more than its rows.
        edges: A table of two id columns and perhaps a third of weights, or a
            dict of such tables by view.
        separator: Splits cells such as ``a|b`` into lists, in every column or
            in those that a dict names.
        kinds: Overrides the inferred kind of some columns with ``'number'``,
            ``'boolean'``, ``'date'``, ``'category'``, ``'text'``, ``'list'``,
            ``'vector'`` or ``'image'``. For a label or a relation,
            ``'category'`` keeps each cell whole. A model's :obj:`column_kinds_`
            reads all columns as that model does, encoders included.
        formats: Where the cells do not settle it, a column's decimal mark, or
            its dates' format for :meth:`datetime.strptime`.
        encoders: For some of the :obj:`features`, a pretrained text or image
            model, by its name on Hugging Face or its folder. Each gives the
            modality ``x_<column>_embedding``, and text keeps its words too. An
            image is a local path or a file's bytes.
        missing: For each modality, a bool mask of the rows that lack it.
        directed: Whether :obj:`edges` run only from first column to second.
        node_type: The name of the rows' node type.
    """
    rows = Table(table)
    if label is not None and target is not None:
        raise ValueError("Pass 'label' or 'target', not both")
    if not isinstance(relations, Mapping):
        relations = {name: name for name in _listed(relations or [])}
    if edges is not None and not isinstance(edges, Mapping):
        edges = {'to': edges}
    schema = TableSchema(
        id=None if id is None else str(id),
        label=None if label is None else str(label),
        target=None if target is None else str(target),
    )
    reader = ColumnReader(separator, kinds, formats, node_type, encoders)
    with _offering_other_kinds(schema):
        tables, matrices = _sort_features(rows, features, reader, schema)
    if strays := reader.encoders.keys() - schema.encoded.keys():
        raise ValueError(
            f"'encoders' names {sorted(strays)}, which are not among the "
            f"features"
        )
    related = {
        str(name): reader.relation(str(name), [rows[c] for c in _listed(part)])
        for name, part in relations.items()
    }
    if not tables and not matrices:
        schema.modalities['x'] = []
    if schema.modalities:
        schema.relations = related
    _refuse_leaks(schema, matrices, related)
    if node_type in related:
        raise ValueError(
            f"The relation '{node_type}' has the name of the rows' own "
            f"'node_type'. Pass links between the rows themselves as 'edges'"
        )

    data = HeteroData()
    store = data[node_type]
    store.num_nodes = len(rows)
    store.node_id = read_ids(rows, id)
    if (outcome := schema.label or schema.target) is not None:
        schema.y_hints = reader.y_hints(outcome)
    if label is not None:
        store.y, store.class_names = read_labels(rows[label], schema.y_hints)
    if target is not None:
        number = Number.fit(rows[target], schema.y_hints)
        store.y = torch.tensor(number.parse(rows[target])[:, 0])
        schema.y_hints = Hints(format=number.decimal)
    if time is not None:
        store.time = reader.time(rows[time])

    for name, columns in related.items():
        index, entities = read_relation(rows, columns)
        data[name].num_nodes, data[name].node_id = len(entities), entities
        data[node_type, name, name].edge_index = index
        schema.links[f'{node_type}__{name}__{name}'] = list(columns)
    for name, frame in (edges or {}).items():
        pairs = Table(frame)
        hints = reader.hints(pairs.names[2]) if pairs.columns[2:] else Hints()
        data[node_type, name, node_type].update(
            read_pairs(pairs, name, store.node_id, directed, hints)
        )
    schema.name_links(node_type, data.edge_types, rows.names)
    store[SCHEMA] = json.dumps(schema.config())
    if not data.edge_types:
        data[node_type, 'to', node_type].edge_index = torch.zeros(2, 0).long()
    reader.refuse_unused()
    with _offering_other_kinds(schema):  # Last, since encoding is slow.
        found = _read_features(rows, tables, matrices, missing or {}, schema)
    store.update(found)
    return data


@contextmanager
def _offering_other_kinds(schema: TableSchema) -> Iterator[None]:
    try:
        yield
    except CellError as error:
        name, position, problem = error.args
        if isinstance(schema.features.get(name), Image):
            raise
        remedy = (
            f"Correct the cell, pass the column's format in 'formats', or read "
            f"it as another kind, as with kinds={{{name!r}: 'category'}}"
        )
        raise CellError(name, position, f'{problem}. {remedy}') from None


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
    rows: Table, features: Any, reader: ColumnReader, schema: TableSchema
) -> tuple[dict[str, Table], dict[str, Any]]:
    """Notes the raw columns in :obj:`schema`. Returns the table that holds each
    raw modality, and the matrices.
    """
    tables, matrices, named = {}, {}, isinstance(features, Mapping)
    if features is None or isinstance(features, list | tuple) and not features:
        return {}, {}
    for name, value in (features if named else {'x': features}).items():
        name = modality_key(name)
        if _are_names(value):
            table, names = rows, _listed(value)
        elif has_times(value) and (
            reader.fitted is None or name in reader.fitted.modalities
        ):
            table = Table(value)
            names = table.columns
        else:
            matrices[name] = value
            continue
        columns = [
            c for n in dict.fromkeys(names) for c in reader.readings(table[n])
        ]
        keys: dict[str, str] = {}
        for column in columns:
            own = (
                table is rows and not named and column.kind in ('text', 'list')
            )
            key = keys.setdefault(
                column.name, f'x_{column.kind}' if own else name
            )
            if isinstance(column, EncodedColumn) and (columns[1:] or not named):
                if named or not isinstance(column, Image):
                    column = replace(column, named_in=key)
                key = f'x_{column.name}_embedding'
            schema.modalities.setdefault(key, []).append(column)
            tables[key] = table
    for name in schema.encoded_modalities:
        if name in matrices or schema.modalities[name][1:]:
            raise ValueError(f"Two modalities would be named '{name}'")
    return tables, matrices


def _refuse_leaks(
    schema: TableSchema,
    matrices: Mapping[str, Any],
    relations: Mapping[str, Sequence[Column]],
) -> None:
    sources = {
        f"The {what} '{name}'": [column.name for column in columns]
        for what, part in (
            ('relation', relations),
            ('modality', schema.modalities),
        )
        for name, columns in part.items()
    }
    for name, matrix in matrices.items():
        sources[f"The modality '{name}'"] = column_names(matrix) or []
    label = schema.label or schema.target
    for source, columns in sources.items():
        if label in columns:
            raise ValueError(
                f"{source} is made from the label {label!r}, which would leak "
                f"it"
            )


def _read_features(
    table: Table,
    tables: Mapping[str, Table],
    matrices: dict[str, Any],
    missing: Mapping[str, Any],
    schema: TableSchema,
) -> dict[str, Any]:
    masks = {
        modality_key(name) + MISSING: mask for name, mask in missing.items()
    }
    frames = {name: part.frame for name, part in tables.items()}
    require_one_index(
        [('the table', table.frame), *(frames | matrices | masks).items()]
    )
    given = {k: as_tensor(v, k) for k, v in (matrices | masks).items()}
    out: dict[str, Any] = dict(given)
    raw = {name: schema.read_modality(tables[name], name) for name in tables}
    for name, modality in (raw | schema.read_relations(table)).items():
        x = modality.source
        out[name] = x.to_sparse() if isinstance(x, SparseMatrix) else x
        out[name + MISSING] = (
            modality.missing
            | out.get(name + MISSING, False)
            | given.get(schema.named_in(name) + MISSING, False)
        )
    for name, part in tables.items():
        for column in schema.ngram_columns(name):
            x = schema.read_ngrams(part, name, column)
            out[NGRAMS + column] = x.to_sparse()
    for name in set(map(schema.named_in, raw)) - raw.keys():
        # Images alone leave no modality of the name that they came under.
        out.pop(name + MISSING, None)
        masks.pop(name + MISSING, None)
    names = modality_names(out)
    if strays := [
        name
        for name in (*matrices, *masks)
        if name.removesuffix(MISSING) not in names
    ]:
        raise ValueError(f"{strays} name no modality among {names}")
    for name in (*matrices, *(n for n in tables if tables[n] is not table)):
        Modality.read(out, name, len(table))
        if columns := column_names(matrices.get(name)):
            out[COLUMNS + name] = columns
    return out
