import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch_geometric_cold.datasets.catalog import NAMES

PROGRAM = 'python -m torch_geometric_cold'


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        PROGRAM,
        description="Holds out cold nodes of a graph or a table, fits the "
        "models, and scores them beside models that see features only.",
        epilog=f"For a log of interactions see '{PROGRAM} recommend --help', "
        f"and to use a saved model '{PROGRAM} predict --help'.",
    )
    add = parser.add_argument
    add(
        'graph',
        nargs='?',
        default='synthetic',
        help=f"a table in CSV, Parquet or JSON Lines, a graph file, or one of "
        f"{', '.join(NAMES)} (default: synthetic)",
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
        help="the share of nodes whose labels are used before the report "
        "(default: all of a file's, and 0.2 of a dataset's)",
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
    add_run_arguments(add)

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
    add_column_arguments(add)
    return parser.parse_args(argv)


def add_run_arguments(add: Callable[..., Any]) -> None:
    add('--seed', type=int, default=0)
    add('--device', help="default: cuda if there is one")


def add_column_arguments(add: Callable[..., Any]) -> None:
    add(
        '--separator',
        nargs='+',
        action='extend',
        default=[],
        metavar='[COLUMN=]MARK',
        help="splits cells such as a|b into lists, in all columns or in some",
    )
    add(
        '--kinds',
        nargs='+',
        default=[],
        metavar='COLUMN=KIND',
        help="overrides inferred kinds, such as zip=category",
    )
    add_spelling_arguments(add)
    add(
        '--encoders',
        nargs='+',
        action='extend',
        default=[],
        metavar='COLUMN=MODEL',
        help="pretrained text or image models for some features, by Hugging "
        "Face name or folder, such as poster=facebook/dinov2-small",
    )


def add_spelling_arguments(add: Callable[..., Any]) -> None:
    add(
        '--formats',
        nargs='+',
        default=[],
        metavar='COLUMN=FORMAT',
        help="decimal marks and date formats, such as price=, day=%%d/%%m/%%Y",
    )
    add('--encoding', default='utf-8-sig', help="of text (default: UTF-8)")


def by_column(texts: list[str]) -> dict[str, str]:
    pairs = [re.fullmatch('(?s)(.+)=(.+)', text) for text in texts]
    if not all(pairs):
        raise ValueError(f"Expected COLUMN=VALUE for each of {texts}")
    return {pair[1]: pair[2] for pair in pairs if pair}
