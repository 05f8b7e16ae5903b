"""Turns the command line's arguments into a graph and its split."""

from argparse import Namespace
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from torch_geometric_cold.data import Graph, from_table
from torch_geometric_cold.data.tables.cells import (
    PLACEHOLDERS,
    Cells,
    clean,
    plain,
)
from torch_geometric_cold.data.tables.column import Hints
from torch_geometric_cold.data.tables.edges import IdLocator
from torch_geometric_cold.data.tables.encoded import EncodedColumn, Image
from torch_geometric_cold.data.tables.frames import Table
from torch_geometric_cold.data.tables.keys import written
from torch_geometric_cold.datasets import load_dataset, synthetic_graph
from torch_geometric_cold.transforms import ColdStartSplit, HideModalities

from .arguments import by_column
from .table_files import images_beside, read_table, table_format

#: Few labels and many cold nodes, so that the gain stands clear of chance.
DEMO_NODES, DEMO_TEST, DEMO_LABELED = 6000, 0.25, 0.02


def is_demo(args: Namespace) -> bool:
    return args.graph == 'synthetic' and not Path(args.graph).is_file()


def load_and_split(args: Namespace) -> tuple[Any, Any]:
    path = Path(args.graph)
    table = table_format(path) is not None or args.features is not None
    if table:
        whole = _read_table_graph(path, args)
    elif is_demo(args):
        whole = synthetic_graph(
            DEMO_NODES,
            modalities={'x_text': 96, 'x_image': 64},
            distractors=24,
            seed=args.seed,
        )
    else:
        whole = load_dataset(args.graph, args.root)
    own = table or path.is_file()
    share = DEMO_LABELED if is_demo(args) else None if own else 0.2
    own_split = (
        args.time is None
        and Graph(whole, args.node_type).mask('cold_mask') is not None
    )
    data = ColdStartSplit(
        num_test=DEMO_TEST if is_demo(args) else 0.1,
        num_labeled=share if args.labeled is None else args.labeled,
        seed=args.seed,
        time_attr=args.time and ('time' if table else args.time),
        from_masks=own_split,
        node_type=args.node_type,
    )(whole)
    if not own_split and not table:
        data = HideModalities(args.seed, args.node_type)(data)
    return whole, data


def _read_table_graph(path: Path, args: Namespace) -> Any:
    if not args.features:
        raise ValueError(
            f"Name the columns of '{path}' to predict from with '--features'"
        )
    if args.edges and not args.id:
        raise ValueError(
            "'--edges' needs '--id', the column that its ids refer to"
        )
    relations = {}
    for text in args.relations:
        name, _, columns = text.partition('=')
        relations[name] = columns.split(',') if columns else [name]
    named = [args.id, args.label, args.target, args.time, *args.features]
    named += [column for columns in relations.values() for column in columns]
    rows = read_table(path, [name for name in named if name], args.encoding)
    if list(rows.columns).count(args.label) == 1:
        rows[args.label] = _typed_labels(rows[args.label])
    edges = args.edges and _read_edges(args.edges, rows[args.id], args.encoding)
    return from_table(
        rows,
        args.features,
        id=args.id,
        label=args.label,
        target=args.target,
        time=args.time,
        relations=relations,
        edges=edges,
        node_type=args.node_type or 'item',
        **column_options(args, path, rows, args.features),
    )


def column_options(
    args: Namespace,
    path: Path,
    rows: Any,
    features: Collection[str],
    of_any_table: Collection[str] = (),
) -> dict[str, Any]:
    """Returns the arguments of :func:`from_table` for a table's columns, less
    those for other tables, and completes the paths of its images.
    """

    def own(texts: list[str]) -> dict[str, str]:
        others = set(of_any_table) - set(features)
        return {k: v for k, v in by_column(texts).items() if k not in others}

    marks = args.separator
    is_for_all = len(marks) == 1 and '=' not in marks[0][1:]
    kinds, encoders = own(args.kinds), own(args.encoders)
    for name in encoders.keys() & set(features):
        cells, hints = Table(rows)[name], Hints(kinds.get(name))
        column = EncodedColumn.through(encoders[name], cells, hints)
        if isinstance(column, Image):
            rows[name] = images_beside(path, rows[name])
    return {
        'separator': marks[0] if is_for_all else own(marks),
        'kinds': kinds,
        'encoders': encoders,
        'formats': own(args.formats),
    }


def _typed_labels(column: Any) -> Any:
    """Reads text as numbers if that loses nothing, as it would of 3.10."""
    items = Cells('', column).distinct.convert(lambda v: plain(v, PLACEHOLDERS))
    try:
        numbers = [clean(float(text)) for text in items.values]
        if list(map(written, numbers)) != list(map(written, items.values)):
            return column
    except (TypeError, ValueError):
        return column
    return items.by_row(np.array(numbers, object), len(column), None)


def _read_edges(path: Path, ids: Any, encoding: str) -> Any:
    """A CSV's first line is an edge if it names a known id."""
    edges = read_table(path, (), encoding)
    first = [clean(name) for name in edges.columns]
    locate = IdLocator([i for i in map(clean, ids) if i is not None])
    if table_format(path) in ('csv', None) and any(
        name is not None and locate(name) >= 0 for name in first[:2]
    ):
        edges.loc[len(edges)] = first
        edges.columns = [f'column {i + 1}' for i in range(len(first))]
    return edges
