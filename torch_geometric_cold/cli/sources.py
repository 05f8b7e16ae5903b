"""Turns the command line's arguments into a graph and its split."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from torch_geometric_cold.data import Graph, from_table
from torch_geometric_cold.data.tables import cells
from torch_geometric_cold.datasets import load_dataset, synthetic_graph
from torch_geometric_cold.transforms import ColdStartSplit, HideModalities

from .table_files import (
    is_table_file,
    numbers_where_possible,
    read_edge_list,
    read_table,
)

#: Few labels and many cold nodes, so that the gain stands clear of chance.
DEMO_NODES, DEMO_TEST, DEMO_LABELED = 6000, 0.25, 0.02


def is_demo(args: Namespace) -> bool:
    return args.graph == 'synthetic' and not Path(args.graph).is_file()


def load_and_split(args: Namespace) -> tuple[Any, Any]:
    path = Path(args.graph)
    table = is_table_file(path) or args.features is not None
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
    share = DEMO_LABELED if is_demo(args) else None if path.is_file() else 0.2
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
    if args.label in rows and list(rows.columns).count(args.label) == 1:
        rows[args.label] = numbers_where_possible(rows[args.label])
    edges = None
    if args.edges:
        ids = {str(cells.clean(cell)) for cell in rows.get(args.id, ())}
        edges = read_edge_list(args.edges, ids, args.encoding)
    return from_table(
        rows,
        args.features,
        id=args.id,
        label=args.label,
        target=args.target,
        time=args.time,
        relations=relations,
        edges=edges,
        separator=args.separator,
        kinds=dict(text.rpartition('=')[::2] for text in args.kinds),
        node_type=args.node_type or 'item',
    )
