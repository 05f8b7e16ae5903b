"""Reads the nodes that a fitted model is asked about."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.arrays import as_tensor
from torch_geometric_cold.data.features import (
    HOPS,
    MISSING,
    RELATION,
    Modality,
    modality_key,
    modality_names,
    read_mask,
    read_modalities,
)
from torch_geometric_cold.data.reach import Reach
from torch_geometric_cold.data.tables.frames import (
    Table,
    is_frame,
    pandas_index,
    require_one_index,
)
from torch_geometric_cold.data.tables.schema import TableSchema
from torch_geometric_cold.data.views import path_name


@dataclass
class Nodes:
    """What is to be predicted, matched with a model's modalities."""

    modalities: list[Modality]
    graph: Graph | None
    #: The rows' own index or ids, if they came with any.
    ids: Any
    #: The raw rows, if they came as such.
    table: Table | None = None

    def __len__(self) -> int:
        return len(self.modalities[0])

    def with_paths(self) -> 'Nodes':
        """Adds the inputs that come through a graph's edges."""
        found = {} if self.graph is None else self.graph.inputs
        modalities = [found.get(m.name, m) for m in self.modalities]
        for old, new in zip(self.modalities, modalities, strict=True):
            _require_width(new, old.width)
        return replace(self, modalities=modalities)

    def require_columns(self, names: Mapping[str, Any]) -> 'Nodes':
        for modality in self.modalities:
            given, known = modality.feature_names, names.get(modality.name)
            if given and known and given != known:
                raise ValueError(
                    f"'{modality.name}' has the columns {given[:20]}, but the "
                    f"model was fitted on {known[:20]}, in that order"
                )
        return self

    def positions(self, index: Any) -> Tensor | None:
        """Reads a mask or a list of positions."""
        if index is None:
            return None
        if isinstance(index, Sequence) and any(
            isinstance(i, str) for i in index
        ):
            raise ValueError("'index' takes positions or a mask, not ids")
        count, given = len(self), index
        index = torch.atleast_1d(as_tensor(index, 'index')).cpu()
        flags = count > 2 and bool(((index == 0) | (index == 1)).all())
        if index.shape == (count,) and (index.dtype == torch.bool or flags):
            return self.aligned(given, index, 'index').nonzero()[:, 0]
        if (
            index.dim() > 1
            or len(index) > 0
            and (
                index.dtype == torch.bool
                or index.is_floating_point()
                or index.min() < 0
                or index.max() >= count
            )
        ):
            raise ValueError(
                f"'index' must be a bool mask of {count} nodes, "
                f"or positions from 0 to {count - 1}"
            )
        return index.long()

    def aligned(self, given: Any, values: Tensor, name: str) -> Tensor:
        """Puts the values of a pandas series in the order of these nodes."""
        index = pandas_index(given)
        if (
            index is None
            or self.ids is not None
            and list(index) == list(self.ids)
        ):
            return values
        schema = self.graph and self.graph.schema
        # Beside a column of ids, a table's default index only counts rows.
        counts = index.name is None and index.dtype.kind in 'iu'
        keyed = self.ids is not None and not (schema and schema.id and counts)
        if keyed and index.is_unique:
            order = torch.from_numpy(index.get_indexer(self.ids))
            if bool((order >= 0).all()):
                return values[order]
        in_order = counts and index.is_monotonic_increasing
        if in_order and not hasattr(self.ids, 'equals'):
            return values
        raise ValueError(
            f"'{name}' has another index than the rows. Align the two, or "
            f"pass an array"
        )

    def frame_index(self, positions: Tensor | None) -> Any:
        import pandas as pd

        ids = range(len(self)) if self.ids is None else self.ids
        index = ids if isinstance(ids, pd.Index) else pd.Index(ids, name='id')
        return index if positions is None else index[positions.numpy()]


def is_x_dict(
    nodes: Any, node_type: str | None, widths: Mapping[str, int]
) -> bool:
    """Whether a dict goes by node type, as PyG's do, and not by modality."""
    if not isinstance(nodes, Mapping) or node_type not in nodes:
        return False
    if modality_key(str(node_type)) in widths:
        return False
    if len(nodes) > 1 and any(map(is_frame, nodes.values())):
        raise ValueError(
            "For new rows of several tables, build a graph with 'from_tables' "
            "and pass it with 'use_edges=True'"
        )
    return True


def read_nodes(
    nodes: Any,
    widths: Mapping[str, int],
    schema: TableSchema | None,
    reach: Reach | None = None,
) -> Nodes:
    """Modalities that are left out or :obj:`None` are absent."""
    graph, table = nodes if isinstance(nodes, Graph) else None, None
    if graph is not None:
        if graph.schema is not None and schema is not None:
            schema.require_agreement(graph.schema)
        found = {
            name: modality
            for name, modality in graph.own_inputs.items()
            if name in widths or not name.startswith(RELATION)
        }
        ids = graph.store.get('node_id')
        ids = ids.tolist() if isinstance(ids, Tensor) else ids
    else:
        found, ids, table = _read_loose(
            nodes,
            widths,
            schema or TableSchema(),
            reach.ngrams if reach else {},
        )
        if table is not None and schema and reach and reach.paths:
            views = {path_name(path.hops[:1]) for path in reach.paths}
            means = reach.read_links(
                schema.read_links(table, views), len(table)
            )
            found |= {name: m for name, m in means.items() if name in widths}

    _refuse_unknown(found, widths)
    if not found:
        raise ValueError(
            f"No features were given, so the number of nodes is "
            f"unknown. Pass one of {list(widths)}, and mark its "
            f"absent rows in '<modality>{MISSING}'"
        )
    count = len(next(iter(found.values())))
    for name, modality in found.items():
        _require_width(modality, widths[name])
        if len(modality) != count:
            raise ValueError(
                f"'{name}' has {len(modality)} rows for {count} nodes"
            )
    modalities = [
        found[name] if name in found else Modality.absent(name, count, width)
        for name, width in widths.items()
    ]
    return Nodes(modalities, graph, ids, table)


def _require_width(modality: Modality, width: int) -> None:
    if modality.width != width:
        raise ValueError(
            f"'{modality.name}' has width {modality.width}, but the model was "
            f"fitted on width {width}"
        )


def _read_loose(
    nodes: Any,
    widths: Mapping[str, int],
    schema: TableSchema,
    ngrams: Mapping[str, list[str]],
) -> tuple[dict[str, Modality], Any, Table | None]:
    """Reads raw rows, a matrix, or a dict of either."""
    is_record = (
        isinstance(nodes, Mapping)
        and bool(schema.features.keys() & nodes.keys() - {'x'})
        and not any(modality_key(str(key)) in widths for key in nodes)
    )
    if isinstance(nodes, Mapping) and not is_record:
        given = {
            key if key == 'x' + MISSING else modality_key(str(key)): value
            for key, value in nodes.items()
        }
        _bring_embeddings(given, schema)
        _refuse_unknown(
            [k.removesuffix(MISSING).removesuffix(HOPS) for k in given], widths
        )
    elif schema.modalities:
        given = dict.fromkeys(schema.modalities, nodes)
        if lacking := modality_names(widths.keys() - given.keys()):
            wanted = ', '.join(f"'{name}': rows" for name in given)
            raise ValueError(
                f"The model also reads the matrices {lacking}. Pass a dict "
                f"such as {{{wanted}, '{lacking[0]}': matrix}}, with None for "
                f"one that these rows lack"
            )
    elif len(own := modality_names(widths)) == 1:
        given = dict.fromkeys(own, nodes)
    else:
        raise ValueError(
            f"The model has the modalities {own}. Pass "
            f"a dict of them, not a single matrix"
        )
    ids = require_one_index(given.items())

    found: dict[str, Modality] = {}
    tables: dict[int, Table] = {}
    for name in schema.modalities:
        if (frame := given.pop(name, None)) is None:
            continue
        if not is_frame(frame):
            raise ValueError(
                f"The model reads the raw columns "
                f"{list(schema.kinds)}. Pass a table that has them, such as "
                f"'pandas.DataFrame([row])' (got '{type(frame).__name__}')"
            )
        if id(frame) not in tables:
            table = tables[id(frame)] = Table(frame, schema.names)
            relations = schema.read_relations(table)
            found |= {
                key: value for key, value in relations.items() if key in widths
            }
            if ids is None and schema.id in table.names:
                ids = table[schema.id].to_list()
        table = tables[id(frame)]
        extras = [
            schema.read_ngrams(table, name, c) for c in ngrams.get(name, [])
        ]
        modality = found[name] = schema.read_modality(table, name).plus(extras)
        mask = read_mask(given, name + MISSING, len(frame))
        if given.pop(name + MISSING, None) is not None and mask is not None:
            modality.source_missing |= mask.cpu()
    return (
        read_modalities(given) | found,
        ids,
        next(iter(tables.values()), None),
    )


def _bring_embeddings(given: dict[str, Any], schema: TableSchema) -> None:
    """Gives an encoded column the rows and the mask of the key that it was
    named under.
    """
    keys = {name: schema.named_in(name) for name in schema.encoded_modalities}
    for name, key in keys.items():
        if (rows := given.setdefault(name, given.get(key))) is None:
            continue
        masks = [read_mask(given, k + MISSING, len(rows)) for k in (name, key)]
        if found := [mask.cpu() for mask in masks if mask is not None]:
            given[name + MISSING] = found[0] | found[-1]
    for key in set(keys.values()) - schema.modalities.keys():
        given.pop(key, None)  # Images alone leave no modality of that name.
        given.pop(key + MISSING, None)


def _refuse_unknown(names: Any, widths: Mapping[str, int]) -> None:
    if unknown := [name for name in names if name not in widths]:
        raise ValueError(
            f"Unknown modalities {unknown}: the model has {list(widths)}"
        )
