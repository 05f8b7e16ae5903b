import unicodedata
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.utils import coalesce, to_undirected

from .features import (
    COLUMNS,
    MISSING,
    Modality,
    as_tensor,
    column_names,
    modality_names,
)

if TYPE_CHECKING:
    import pandas as pd

Columns = str | Sequence[str]


def from_table(
    table: 'pd.DataFrame',
    features: Any,
    *,
    id: str | None = None,
    label: str | None = None,
    time: str | None = None,
    relations: Mapping[str, Columns] | Sequence[str] | None = None,
    edges: 'Mapping[str, pd.DataFrame] | pd.DataFrame | None' = None,
    missing: Mapping[str, Any] | None = None,
    directed: bool = False,
    node_type: str = 'item',
) -> HeteroData:
    """Builds a graph with one target node for each row of a table.

    Cells are compared without their surrounding white space, and 7, 7.0 and
    ``'7'`` are one value. Empty cells join nothing and label nothing.

    Args:
        table: The rows.
        features: One matrix with a row for each row of :obj:`table`, or a
            dict of them by modality. ``'text'`` and ``'x_text'`` both name
            the modality ``x_text``.
        id: The column of unique ids, kept as ``node_id``. By default the
            table's index.
        label: The column of classes, kept as ``y`` and ``class_names``.
        time: A column of numbers, dates or ISO 8601 text, kept as ``time``.
        relations: For each view, the column or columns in which a shared
            value makes rows neighbours. Cells may hold lists. Each value
            becomes a node, so a popular one costs no more than its rows.
        edges: For each view, a table of two id columns and perhaps a third
            of weights.
        missing: For each modality, a bool mask of the rows that lack it.
        directed: Whether :obj:`edges` run only from first column to second.
        node_type: The name of the rows' node type.
    """
    import pandas as pd

    data = HeteroData()
    store = data[node_type]
    store.num_nodes = len(table)
    ids = _read_ids(
        table.index.to_series() if id is None else _column(table, id),
        'index' if id is None else id,
    )
    store.node_id = ids.tolist()
    store.update(_read_features(features, missing or {}, table))
    if label is not None:
        store.y, store.class_names = _read_labels(_column(table, label))
    if time is not None:
        store.time = _read_times(_column(table, time))

    if not isinstance(relations, Mapping):
        relations = {name: name for name in _listed(relations or [])}
    for name, columns in relations.items():
        if name == node_type:
            raise ValueError(
                f"The relation '{name}' has the name of the "
                f"rows' own 'node_type'"
            )
        if label in _listed(columns):
            raise ValueError(
                f"The relation '{name}' is made from the label {label!r}, "
                f"which would leak it"
            )
        cells = pd.concat(
            [_column(table, column).explode() for column in _listed(columns)]
        )
        values = _clean(cells).dropna()
        code, distinct = pd.factorize(values.astype(str))
        pairs = pd.DataFrame({'row': values.index, 'code': code})
        data[name].num_nodes = len(distinct)
        data[node_type, name, name].edge_index = torch.tensor(
            pairs.drop_duplicates().to_numpy('int64').T.copy()
        )

    if isinstance(edges, pd.DataFrame):
        edges = {'to': edges}
    for name, pairs in (edges or {}).items():
        data[node_type, name, node_type].update(
            _read_pairs(pairs, name, ids, directed)
        )
    return data


def _listed(columns: Columns) -> Sequence[str]:
    return [columns] if isinstance(columns, str | int) else columns


def _column(table: 'pd.DataFrame', name: str) -> 'pd.Series':
    count = list(table.columns).count(name)
    if count == 0:
        near = get_close_matches(str(name), list(map(str, table.columns)))
        raise ValueError(
            f"The table has no column {name!r} "
            f"(but has {near or list(table.columns)})"
        )
    if count > 1:
        raise ValueError(f"The table has {count} columns named {name!r}")
    return table[name].reset_index(drop=True)


def _clean(cells: 'pd.Series') -> 'pd.Series':
    """Trims text, empties blank cells, and undoes pandas' habit of reading
    the integers of a column with gaps as floats.
    """
    import pandas as pd

    def clean(cell: Any) -> Any:
        if not pd.api.types.is_scalar(cell):
            raise ValueError(
                f"{cells.name!r} must hold single values (got {cell!r})"
            )
        if pd.isna(cell):
            return None
        if pd.api.types.is_float(cell) and float(cell).is_integer():
            if abs(cell) > 2**53:
                raise ValueError(
                    f"{cells.name!r} has the float {cell!r}, "
                    f"which has lost digits. Read it as text"
                )
            return int(cell)
        if pd.api.types.is_number(cell) or pd.api.types.is_bool(cell):
            return cell.item() if hasattr(cell, 'item') else cell
        text = unicodedata.normalize('NFC', str(cell))
        return ' '.join(text.split()) or None

    return pd.Series(
        [clean(cell) for cell in cells], cells.index, object, cells.name
    )


def _read_ids(cells: 'pd.Series', name: str) -> 'pd.Series':
    ids = _clean(cells.reset_index(drop=True))
    if ids.isna().any():
        raise ValueError(
            f"The id {name!r} is empty in the rows at positions "
            f"{ids.index[ids.isna()][:5].tolist()}"
        )
    repeated = ids[ids.astype(str).duplicated()].unique()
    if len(repeated) > 0:
        raise ValueError(
            f"The id {name!r} has {len(repeated)} repeated "
            f"values, such as {repeated[:5].tolist()}"
        )
    return ids


def _read_features(
    features: Any, missing: Mapping[str, Any], table: 'pd.DataFrame'
) -> dict[str, Any]:
    def full(name: str) -> str:
        return name if name == 'x' or name.startswith('x_') else f'x_{name}'

    if not isinstance(features, Mapping):
        features = {'x': features}
    given = {full(name): x for name, x in features.items()}
    given |= {full(name) + MISSING: mask for name, mask in missing.items()}
    for name, value in given.items():
        index = getattr(value, 'index', None)
        if hasattr(index, 'equals') and not table.index.equals(index):
            raise ValueError(
                f"'{name}' has another index than the table. "
                f"Align the two, or pass an array"
            )
    out = {name: as_tensor(value, name) for name, value in given.items()}
    strays = [
        name
        for name in out
        if name.removesuffix(MISSING) not in modality_names(out)
    ]
    if strays:
        raise ValueError(
            f"{strays} name no modality among {modality_names(out)}"
        )
    for name in modality_names(out):
        Modality.read(out, name, len(table))
    names = {COLUMNS + name: column_names(x) for name, x in given.items()}
    return {**out, **{key: value for key, value in names.items() if value}}


def _read_labels(cells: 'pd.Series') -> tuple[Tensor, list[str]]:
    labels = _clean(cells)
    numbers = {value for value in labels.dropna() if isinstance(value, int)}
    if min(numbers, default=0) == -1:
        if max(numbers) <= 1:
            raise ValueError(
                f"The label {cells.name!r} has -1, which may be a class or "
                f"mean unlabelled. Name the class, or leave those cells empty"
            )
        labels = labels.where(labels != -1, None)
    distinct = sorted(
        set(labels.dropna()), key=lambda value: (isinstance(value, str), value)
    )
    names = list(dict.fromkeys(map(str, distinct)))
    code = {name: i for i, name in enumerate(names)}
    y = [-1 if value is None else code[str(value)] for value in labels]
    return torch.tensor(y, dtype=torch.long), names


def _read_times(cells: 'pd.Series') -> Tensor:
    """Keeps numbers, and turns dates into seconds since 1970."""
    import pandas as pd

    values = _clean(cells)
    times = pd.to_numeric(values, errors='coerce')
    if (times.isna() & values.notna()).any():
        dates = pd.to_datetime(
            values.astype('string'), format='ISO8601', errors='coerce', utc=True
        )
        unread = values[dates.isna() & values.notna()]
        if len(unread) > 0:
            raise ValueError(
                f"The time {cells.name!r} has {unread.iloc[0]!r} in the row "
                f"at position {unread.index[0]}, which is no number or ISO "
                f"date. Convert the column with 'pandas.to_datetime' and its "
                f"'format', and blank any placeholders"
            )
        times = (dates - pd.Timestamp(0, tz='UTC')).dt.total_seconds()
    return torch.tensor(times.to_numpy('float64'))


def _read_pairs(
    pairs: 'pd.DataFrame', name: str, ids: 'pd.Series', directed: bool
) -> dict[str, Tensor]:
    import pandas as pd

    if pairs.shape[1] not in (2, 3):
        raise ValueError(
            f"The edge table '{name}' must have two id columns "
            f"and perhaps a weight (got {list(pairs.columns)})"
        )
    pairs = pairs.dropna(how='all')
    known, ends = pd.Index(ids.astype(str)), []
    for side in (0, 1):
        code, distinct = pd.factorize(
            pairs.iloc[:, side], use_na_sentinel=False
        )
        values = _clean(pd.Series(distinct, name=pairs.columns[side]))
        position = known.get_indexer(values.astype(str))
        if (position < 0).any():
            raise ValueError(
                f"The edge table '{name}' has ids that the table lacks, such "
                f"as {values[position < 0].tolist()[:5]}"
            )
        ends.append(torch.tensor(position[code]))
    index = torch.stack(ends)
    weight = None
    if pairs.shape[1] == 3:
        weight = torch.tensor(pairs.iloc[:, 2].to_numpy('float32'))
    index, weight = coalesce(index, weight, len(ids))
    if not directed:  # A pair that is listed both ways counts once.
        index, weight = to_undirected(index, weight, len(ids), reduce='max')
    if weight is None:
        return {'edge_index': index}
    return {'edge_index': index, 'edge_weight': weight}
