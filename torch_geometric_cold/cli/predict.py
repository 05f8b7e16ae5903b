"""Predicts the rows of a table's file with a saved model."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from torch_geometric_cold import (
    ColdStartClassifier,
    ColdStartEmbedder,
    ColdStartLinkPredictor,
    ColdStartRegressor,
)
from torch_geometric_cold.data.tables.cells import CellError
from torch_geometric_cold.data.tables.edges import IdLocator
from torch_geometric_cold.data.tables.encoded import Image
from torch_geometric_cold.data.tables.frames import Table
from torch_geometric_cold.estimators.storage import read_model_file

from .arguments import add_spelling_arguments, by_column
from .table_files import images_beside, read_batches, read_table, write_batches

KINDS: dict[str, Any] = {
    kind._kind: kind
    for kind in (
        ColdStartClassifier,
        ColdStartEmbedder,
        ColdStartLinkPredictor,
        ColdStartRegressor,
    )
}


def run(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        'python -m torch_geometric_cold predict', description=__doc__
    )
    add = parser.add_argument
    add('model', type=Path)
    add('table', type=Path, help="rows with the columns of the fit")
    add('--out', type=Path, required=True, help="a .csv or .parquet file")
    add('-k', type=int, default=10, help="links for each row (default: 10)")
    add('--view', help="the relation whose links to predict")
    add(
        '--interactions',
        type=Path,
        metavar='FILE',
        help="the rows' known links, with the id columns of the fit's log",
    )
    add(
        '--candidates',
        type=Path,
        metavar='FILE',
        help="a table of the only ids to rank, such as those in stock",
    )
    add_spelling_arguments(add)
    add(
        '--encoders',
        nargs='+',
        action='extend',
        default=[],
        metavar='COLUMN=FOLDER',
        help="where the fit's encoders are, on a machine without a network",
    )
    add('--device', help="default: cuda if there is one")
    args = parser.parse_args(argv)
    out = args.out.resolve()
    inputs = args.model, args.table, args.interactions, args.candidates
    if {path.resolve() for path in inputs if path} & {out, *out.parents}:
        raise ValueError(f"'--out' would overwrite the input '{args.out}'")

    header = read_model_file(args.model)
    model = KINDS[header['kind']]._from_header(header, args.model, args.device)
    schema = model.schema_
    if not (schema and schema.modalities):
        raise ValueError(
            f"'{args.model}' was fitted on matrices, not on a table's columns"
        )
    schema.move_encoders(by_column(args.encoders))
    formats = by_column(args.formats)
    if strays := formats.keys() - schema.features.keys():
        raise ValueError(f"'--formats' names {strays}, which are no features")
    for columns in schema.modalities.values():
        columns[:] = [c.respelled(formats.get(c.name)) for c in columns]
    separator = schema.y_hints.separator or '|'
    count = write_batches(_answers(model, args), args.out, separator)
    print(f"Wrote {count:,} lines to '{args.out}'")


def _answers(model: Any, args: argparse.Namespace) -> Iterator[Any]:
    import pandas as pd

    schema, done = model.schema_, 0
    rank = None
    if isinstance(model, ColdStartLinkPredictor):
        rank = _LinkRanker(model, args)
    elif args.interactions or args.candidates:
        raise ValueError(
            "'--interactions' and '--candidates' are for a link predictor"
        )
    for rows in read_batches(
        args.table, schema.required, args.encoding, schema.names
    ):
        for name, column in schema.encoded.items():
            if isinstance(column, Image):
                rows[name] = images_beside(
                    args.table, Table(rows)[name].to_list()
                )
        if schema.id in rows:
            rows.index = pd.Index(rows[schema.id].array, name=schema.id)
        else:
            rows.index = pd.RangeIndex(
                done + 1, done + len(rows) + 1, name='row'
            )
        try:
            if rank is not None:
                out = rank(rows)
            elif isinstance(model, ColdStartEmbedder):
                z = model.transform(rows).cpu().numpy()
                out = pd.DataFrame(z, rows.index).add_prefix('z')
            else:
                out = model.predict_frame(rows)
        except CellError as error:
            name, position, problem = error.args
            raise ValueError(
                f"'{args.table}', record {done + position + 1:,}: the column "
                f"{name!r} {problem}"
            ) from None
        done += len(rows)
        yield out.reset_index()
    if rank is not None and args.interactions:
        print(f"Found interactions for {rank.matched:,} of {done:,} rows")


class _LinkRanker:
    """Ranks batches of rows, with the files of known links and candidates."""

    def __init__(self, model: Any, args: argparse.Namespace) -> None:
        self.model, self.args = model, args
        self.view, own = model.resolve_view(args.view), model.node_type_
        self.far = far = model.network_.views[self.view].node_type or own
        self.candidates = self.log = None
        if args.candidates:
            rows = read_table(args.candidates, (), args.encoding, [far, 'id'])
            name = far if far in rows or 'id' not in rows else 'id'
            self.candidates = Table(rows)[name].filled.values
        if args.interactions:
            if far == own or model.schema_.id is None:
                raise ValueError(
                    "'--interactions' is for the models of 'recommend'"
                )
            log = read_table(args.interactions, [own, far], args.encoding)
            ids = Table(log)[own].filled
            self.locate = IdLocator(ids.values)
            owners = ids.by_row(
                np.array(ids.map(self.locate), int), len(log), -2
            )
            self.log = log.groupby(owners)[far].agg(list).to_dict()
        #: The rows that had interactions.
        self.matched = 0

    def __call__(self, rows: Any) -> Any:
        if self.log is not None:
            if self.far in rows:
                raise ValueError(
                    f"Known links are both in '--interactions' and in the "
                    f"column {self.far!r}. Pass one of them"
                )
            ids = Table(rows)[self.model.schema_.id].filled
            owners = ids.by_row(
                np.array(ids.map(self.locate), int), len(rows), -1
            )
            rows[self.far] = [self.log.get(i, []) for i in owners]
            self.matched += int((owners >= 0).sum())
        return self.model.predict_frame(
            rows, self.args.k, self.view, candidates=self.candidates
        )
