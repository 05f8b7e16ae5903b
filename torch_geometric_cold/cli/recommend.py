"""Fits recommenders on a log of interactions: one that ranks items for new
users, and with features of the items one that ranks users for new items.
"""

import argparse
from pathlib import Path
from typing import Any

from torch_geometric_cold import ColdStartLinkPredictor
from torch_geometric_cold.data import from_tables
from torch_geometric_cold.data.tables.frames import Table
from torch_geometric_cold.evaluation import link_report
from torch_geometric_cold.transforms import ColdStartSplit

from .arguments import PROGRAM, add_column_arguments, add_run_arguments
from .outputs import (
    make_folder,
    replace_outputs,
    say,
    say_columns,
    write_scores,
)
from .sources import column_options
from .table_files import read_table

OUTPUTS = ['users.pt', 'items.pt', 'scores.json']


def run(argv: list[str]) -> None:
    args = _parse_arguments(argv)
    make_folder(args.out, OUTPUTS, [args.log, args.users, args.items])
    whole = _read_graph(args)
    sides = {'users': args.user}
    if args.item_features:
        sides['items'] = args.item

    def fit(data: Any, node_type: str) -> ColdStartLinkPredictor:
        model = ColdStartLinkPredictor(args.seed, args.device)
        return model.set_params(node_type=node_type).fit(data)

    if args.out is not None:  # Before the reports, which may fail.
        say("Fitting on the whole log, to be saved ...")
        models = {side: fit(whole, name) for side, name in sides.items()}
        replace_outputs(args.out, OUTPUTS, models)
    scores = {}
    for side, name in sides.items():
        say(f"Fitting without a fifth of the {side}, to score those ...")
        time = args.time and 'time'
        split = ColdStartSplit(seed=args.seed, time_attr=time, node_type=name)
        try:
            data = split(whole)
            report = link_report(fit(data, name), data, whole)
        except ValueError as error:
            if args.out is None:
                raise
            say(f"The saved model for {side} cannot be scored: {error}.")
        else:
            scores[side] = report.to_dict()
            say(f'\n{report}\n')
    write_scores(args.out, scores)


def _parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        f'{PROGRAM} recommend', description=__doc__
    )
    add = parser.add_argument
    add('log', type=Path, help="a table with a row for each interaction")
    for side in ('user', 'item'):
        add(f'--{side}', metavar='COLUMN', required=True, help="of ids")
        add(
            f'--{side}s',
            type=Path,
            metavar='FILE',
            help="their table, with the ids under the log's name or 'id'",
        )
        add(f'--{side}-features', nargs='+', default=[], metavar='COLUMN')
    add('--time', metavar='COLUMN', help="the log's numbers or dates")
    add('--out', type=Path, help=f"a folder for {', '.join(OUTPUTS)}")
    add_run_arguments(add)
    add_column_arguments(add)
    args = parser.parse_args(argv)
    if args.user == args.item:
        parser.error("'--user' and '--item' must name two columns")
    for side in ('user', 'item'):
        if getattr(args, f'{side}_features') and not getattr(args, f'{side}s'):
            parser.error(f"'--{side}-features' needs '--{side}s'")
    return args


def _read_graph(args: argparse.Namespace) -> Any:
    import pandas as pd

    times = [args.time] if args.time else []
    log = read_table(args.log, [args.user, args.item, *times], args.encoding)
    if len(log) == 0:
        raise ValueError(f"'{args.log}' has no interactions")
    named = [*args.user_features, *args.item_features, *times]
    nodes = {}
    for name, path, features in (
        (args.user, args.users, args.user_features),
        (args.item, args.items, args.item_features),
    ):
        if path is None:
            rows = pd.DataFrame({name: Table(log)[name].filled.values})
        else:
            rows = read_table(path, features, args.encoding, [name, 'id'])
        nodes[name] = {
            'table': rows,
            'id': name if name in rows or 'id' not in rows else 'id',
            'features': features,
            **column_options(args, path, rows, features, named),
        }
    formats = column_options(args, args.log, log, times, named)['formats']
    links = {'source': args.user, 'target': args.item, 'time': args.time}
    edge_type = args.user, 'to', args.item
    data = from_tables(
        nodes, {edge_type: {'table': log, 'formats': formats, **links}}
    )
    say(
        f"{data[edge_type].num_edges:,} interactions of "
        f"{data[args.user].num_nodes:,} users with "
        f"{data[args.item].num_nodes:,} items."
    )
    for name in nodes:
        say_columns(data[name])
    return data
