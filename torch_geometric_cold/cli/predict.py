"""Predicts the rows of a CSV or Parquet file with a saved model."""

import argparse
from pathlib import Path
from typing import Any

from torch_geometric_cold import (
    ColdStartClassifier,
    ColdStartEmbedder,
    ColdStartLinkPredictor,
    ColdStartRegressor,
)
from torch_geometric_cold.estimators.storage import read_model_file

from .table_files import read_table, write_table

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
    add('--encoding', default='utf-8-sig', help="of a CSV (default: UTF-8)")
    add('--device', help="default: cuda if there is one")
    args = parser.parse_args(argv)
    if args.out.resolve() in (args.model.resolve(), args.table.resolve()):
        raise ValueError(f"'--out' would overwrite the input '{args.out}'")

    import pandas as pd

    header = read_model_file(args.model)
    model = KINDS[header['kind']]._from_header(header, args.model, args.device)
    schema = model.schema_
    if not model.column_kinds_:
        raise ValueError(
            f"'{args.model}' was fitted on matrices, not on a table's columns"
        )
    optional = [
        name for columns in schema.relations.values() for name in columns
    ]
    rows = read_table(
        args.table,
        model.column_kinds_,
        args.encoding,
        [*optional, schema.id or ''],
    )
    if schema.id in rows:
        rows.index = pd.Index(rows[schema.id].to_numpy(), name=schema.id)
    else:
        rows.index = pd.RangeIndex(1, len(rows) + 1, name='row')

    if isinstance(model, ColdStartLinkPredictor):
        out = model.predict_frame(rows, args.k, args.view)
    elif isinstance(model, ColdStartEmbedder):
        out = pd.DataFrame(
            model.transform(rows).cpu().numpy(), rows.index
        ).add_prefix('z')
    else:
        out = model.predict_frame(rows)
    write_table(
        out.reset_index(), args.out, schema.separator_of(schema.label) or '|'
    )
    print(f"Wrote {len(out):,} lines to '{args.out}'")
