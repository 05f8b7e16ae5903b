import argparse
from pathlib import Path

from torch_geometric_cold.datasets.catalog import NAMES

PROGRAM = 'python -m torch_geometric_cold'


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        PROGRAM,
        description="Holds out cold nodes of a graph or a table, fits the "
        "models, and scores them beside models that see features only.",
        epilog=f"To predict with a saved model, see '{PROGRAM} predict "
        f"--help'.",
    )
    add = parser.add_argument
    add(
        'graph',
        nargs='?',
        default='synthetic',
        help=f"a CSV, Parquet or graph file, or one of {', '.join(NAMES)} "
        f"(default: synthetic)",
    )
    add('--root', default='data', help="where datasets live (default: data)")
    add(
        '--out',
        type=Path,
        help="a folder for the models, scores.json and, with Matplotlib, "
        "report.png",
    )
    add(
        '--labeled',
        type=float,
        metavar='SHARE',
        help="the share of nodes whose labels are used (default: all of a "
        "file's, and 0.2 of a dataset's)",
    )
    add(
        '--time',
        metavar='NAME',
        help="hold out the newest nodes by this column or attribute "
        "(default: the file's own cold_mask, or random nodes)",
    )
    add(
        '--links',
        action='store_true',
        help="also fit and score a link predictor",
    )
    add('--node-type', help="the target node type, where it cannot be told")
    add('--seed', type=int, default=0)
    add('--device', help="default: cuda if there is one")

    add = parser.add_argument_group('tables').add_argument
    add(
        '--features',
        nargs='+',
        metavar='COLUMN',
        help="the columns to predict from",
    )
    add('--label', metavar='COLUMN', help="classes or tags to predict")
    add('--target', metavar='COLUMN', help="numbers to predict")
    add(
        '--relations',
        nargs='+',
        default=[],
        metavar='COLUMN',
        help="columns whose shared values join rows, or NAME=COLUMN,COLUMN "
        "for one relation in several",
    )
    add('--id', metavar='COLUMN', help="the rows' unique ids")
    add(
        '--edges',
        type=Path,
        metavar='FILE',
        help="two columns of ids, and perhaps weights",
    )
    add('--separator', help="splits cells such as a|b into lists")
    add(
        '--kinds',
        nargs='+',
        default=[],
        metavar='COLUMN=KIND',
        help="overrides inferred kinds, such as zip=category",
    )
    add('--encoding', default='utf-8-sig', help="of a CSV (default: UTF-8)")
    return parser.parse_args(argv)
