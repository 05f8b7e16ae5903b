"""Builds one graph from several tables and the links between their rows."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from torch_geometric_cold.data.features import MISSING, RELATION
from torch_geometric_cold.data.labels import plain_scalar
from torch_geometric_cold.data.nodes import naming

from .build import from_table
from .cells import Cells
from .edges import IdLocator, read_weights
from .frames import Table, loose_name
from .keys import canonical, key, would_merge, written
from .reader import ColumnReader
from .schema import SCHEMA, TableSchema
from .tokens import Entities

EdgeType = tuple[str, str, str]


def from_tables(
    nodes: Mapping[str, Mapping[str, Any]],
    edges: Mapping[EdgeType, Mapping[str, Any]] | None = None,
) -> HeteroData:
    """Builds a graph from a database: a node for each row of some tables, and
    an edge for each row of others.

    Args:
        nodes: For each node type, the arguments of :func:`from_table`, with
            ``table`` among them. One of its ``relations`` that has the name of
            another node type is a foreign key.
        edges: For each edge type, such as ``('user', 'rates', 'film')``, a dict
            of its ``table``, the columns of ids ``source`` and ``target``, and
            perhaps the columns ``time`` and ``weight`` and their ``formats``.
            A node type without a table gets a node for each id that is named.
    """
    data, schemas = HeteroData(), {}
    parts = {name: _read_nodes(name, spec) for name, spec in nodes.items()}
    for name, part in parts.items():
        data[name].update(part[name].to_dict())
        schemas[name] = TableSchema.from_config(json.loads(part[name][SCHEMA]))
    index = _NodeIndex(data, nodes)

    for name, part in parts.items():
        for edge_type, store in part.edge_items():
            if (far := edge_type[2]) != name:
                what = f"The relation '{far}' of '{name}'"
                found = index.locate(far, part[far].node_id, what)
                store.edge_index[1] = found[store.edge_index[1]]
            if far != name or nodes[name].get('edges') is not None:
                data[edge_type].update(store.to_dict())
            # A foreign key is edges alone, as if it had come in `edges`.
            if far in nodes and far in schemas[name].relations:
                del schemas[name].relations[far], data[name][RELATION + far]
                del data[name][RELATION + far + MISSING]

    for edge_type, spec in (edges or {}).items():
        if edge_type in data.edge_types:
            raise ValueError(f"{edge_type} is in both 'nodes' and 'edges'")
        data[edge_type].update(_read_edges(edge_type, spec, index))
        columns = str(spec['source']), str(spec['target'])
        for name, own, other in zip(
            edge_type[::2], columns, columns[::-1], strict=True
        ):
            # A table that holds its own edges has a foreign key.
            if spec['table'] is nodes.get(name, {}).get('table'):
                if own == schemas[name].id:
                    schemas[name].links['__'.join(edge_type)] = [
                        Entities(other)
                    ]

    for name, schema in schemas.items():
        schema.name_links(
            name, data.edge_types, Table(nodes[name]['table']).names
        )
        data[name][SCHEMA] = json.dumps(schema.config())
        if not any(name in edge_type[::2] for edge_type in data.edge_types):
            if len(nodes) > 1:
                raise ValueError(
                    f"Nothing links to the table '{name}'. Name it in an edge "
                    f"type, or as in relations={{'{name}': 'column'}} (found "
                    f"{data.edge_types})"
                )
            data[name, 'to', name].edge_index = torch.zeros(2, 0).long()
    return data


def _read_nodes(name: str, spec: Any) -> HeteroData:
    if not isinstance(spec, Mapping) or 'table' not in spec:
        raise TypeError(
            f"nodes[{name!r}] must be a dict of the arguments of 'from_table', "
            f"such as {{'table': rows, 'id': 'id', 'features': ['title']}}"
        )
    with naming(name):
        return from_table(**{**spec, 'node_type': name})


class _NodeIndex:
    """Finds nodes by id. A type without a table grows as ids are named."""

    def __init__(self, data: HeteroData, tables: Mapping[str, Any]) -> None:
        self.data, self.tables = data, tables
        self.locators = {name: IdLocator(data[name].node_id) for name in tables}

    def locate(self, node_type: str, ids: list[Any], what: str) -> Tensor:
        store = self.data[node_type]
        if node_type in self.locators:
            spec = self.tables[node_type]
            for name in () if spec.get('id') else Table(spec['table']).columns:
                if loose_name(str(name)) in (
                    'id',
                    loose_name(node_type + 'id'),
                ):
                    raise ValueError(
                        f"{what} would name rows of '{node_type}' by their "
                        f"index. Pass that table id={name!r}"
                    )
            found = list(map(self.locators[node_type], ids))
            if unknown := [
                i for i, row in zip(ids, found, strict=True) if row < 0
            ]:
                raise ValueError(
                    f"{what} has {len(unknown):,} ids that the table "
                    f"'{node_type}' lacks, such as {unknown[:5]}. Add their "
                    f"rows, drop those links, or pass that table's 'id'"
                )
            return torch.tensor(found, dtype=torch.long)
        known = list(store.get('node_id', []))
        exact = any(
            would_merge(map(written, x), canonical) for x in (known, ids)
        )
        places = {key(value, exact): i for i, value in enumerate(known)}
        found = []
        for value in ids:
            found.append(places.setdefault(key(value, exact), len(known)))
            known += [plain_scalar(value)] * (found[-1] == len(known))
        store.node_id, store.num_nodes = known, len(known)
        return torch.tensor(found, dtype=torch.long)


def _read_edges(
    edge_type: Any, spec: Any, index: _NodeIndex
) -> dict[str, Tensor]:
    required = {'table', 'source', 'target'}
    allowed = required | {'time', 'weight', 'formats'}
    if not isinstance(edge_type, tuple) or len(edge_type) != 3:
        raise TypeError(
            f"The keys of 'edges' must be edge types such as ('user', 'rates', "
            f"'film') (got {edge_type!r})"
        )
    if not isinstance(spec, Mapping) or not required <= spec.keys() <= allowed:
        raise TypeError(
            f"edges[{edge_type}] must be a dict of 'table', 'source' and "
            f"'target', and perhaps 'time', 'weight' and 'formats'"
        )
    table, reader = (
        Table(spec['table']),
        ColumnReader(None, None, spec.get('formats')),
    )

    def ends(node_type: str, cells: Cells) -> np.ndarray:
        # A table's id may be a word, such as NA, that elsewhere means "empty".
        locate = index.locators.get(node_type, lambda value: -1)
        filled = set(cells.filled.values)
        items = cells.distinct.convert(
            lambda v: (
                v
                if v in filled or isinstance(v, bytes) or locate(v) >= 0
                else None
            )
        )
        what = f"The column {cells.name!r} of {edge_type}"
        found = index.locate(node_type, items.values, what)
        return items.by_row(found.numpy(), len(table), -1)

    pairs = torch.from_numpy(
        np.stack(
            [
                ends(edge_type[0], table[spec['source']]),
                ends(edge_type[2], table[spec['target']]),
            ]
        )
    )
    filled = (pairs >= 0).all(0)
    out = {'edge_index': pairs[:, filled].contiguous()}
    if spec.get('weight') is not None:
        cells = table[spec['weight']]
        hints = reader.hints(cells.name)
        out['edge_weight'] = read_weights(cells, edge_type[1], hints, filled)
    if spec.get('time') is not None:
        out['time'] = reader.time(table[spec['time']])[filled]
    reader.refuse_unused()
    return out
