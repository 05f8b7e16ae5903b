"""A table gives the same predictions by every route, at fit and after it."""

import io
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from helpers import quick
from torch_geometric_cold import ColdStartClassifier
from torch_geometric_cold.__main__ import main
from torch_geometric_cold.data import from_table

pl = pytest.importorskip('polars')
WORDS = ['C', 'C++', "it's", 'a, b', 'Zoë', '東京', 'say "hi"', 'x' * 40, '7']


def draw(rng, count, seed):
    """Returns a table of random kinds, its features and its relations."""

    def lists(pool):
        return [
            [pool[i] for i in rng.choice(len(pool), size, replace=False)]
            for size in rng.integers(4, size=count)
        ]

    whole = rng.integers(1, 12, size=count)
    days = pd.Timestamp('2021-01-01') + pd.to_timedelta(whole * 31, 'D')
    times = days + pd.to_timedelta(rng.integers(86_400, size=count), 's')
    features = {
        'amount': rng.lognormal(3, 3, count),
        'count': whole,
        'flag': whole > 5,
        'day': days,
        'time': times,
        'local': times.tz_localize('UTC').tz_convert('America/New_York'),
        'country': rng.choice(WORDS, count),
        'title': [' '.join(row) for row in rng.choice(WORDS, (count, 6))],
        'keywords': lists(WORDS),
        'vector': rng.integers(-99, 99, (count, 3)).tolist(),
        'embedding': (rng.integers(-99, 99, (count, 32)) / 8).tolist(),
    }
    relations = {
        'shop': [f'{i:05}' for i in whole],
        'price_band': [Decimal(f'{i}.50') for i in whole],
        'week': days,
        'cast': lists(WORDS),
        'readers': lists(range(20)),
    }
    pick = np.random.default_rng(seed)
    names = [
        pick.permutation(list(part))[:size].tolist()
        for part, size in ((features, 6), (relations, 3))
    ]
    table = pd.DataFrame(features | relations)[names[0] + names[1]]
    table = table.mask(rng.random(table.shape) < 0.1)
    return table.assign(label=lists('abc') if seed % 2 else whole % 3), *names


def through_parquet(table):
    return pd.read_parquet(io.BytesIO(table.to_parquet()))


def through_csv(table, **options):
    return pd.read_csv(io.StringIO(table.to_csv(index=False)), **options)


ROUTES = {
    'arrow': lambda t: pa.Table.from_pandas(t, preserve_index=False),
    'polars': lambda t: pl.from_arrow(ROUTES['arrow'](t)),
    'objects': lambda t: t.astype(object),
    'nullable': lambda t: t.convert_dtypes(),
    'parquet': through_parquet,
    'csv': through_csv,
    'csv as text': lambda t: through_csv(t, dtype=str, keep_default_na=False),
    'parquet, then csv': lambda t: through_csv(through_parquet(t)),
    'csv in polars': lambda t: pl.read_csv(t.to_csv(index=False).encode()),
}


def fit(table, features, relations):
    data = from_table(table, features, label='label', relations=relations)
    return quick(ColdStartClassifier, epochs=1).fit(data)


@pytest.mark.parametrize('seed', range(6))
def test_every_route_gives_the_same_predictions(seed, tmp_path):
    rng = np.random.default_rng(seed)
    (old, *names), (new, *_) = (draw(rng, count, seed) for count in (120, 30))
    fit(old, *names).save(tmp_path / 'model.pt')
    model = ColdStartClassifier.load(tmp_path / 'model.pt', 'cpu')
    expected = model.predict_proba(new)
    assert expected.std(0).min() > 1e-3

    def check(found, rows=slice(None)):
        torch.testing.assert_close(found, expected[rows], atol=1e-4, rtol=0)

    for route in ROUTES.values():
        check(model.predict_proba(route(new)))
        check(model.predict_proba(route(new[:1])), slice(1))
        check(fit(route(old), *names).predict_proba(new))

    new.to_csv(tmp_path / 'new.csv')
    new.to_csv(tmp_path / 'new.tsv.gz', sep='\t', index=False)
    new.to_parquet(tmp_path / 'new.parquet')
    (tmp_path / 'new.jsonl').write_text(
        ''.join(
            json.dumps(row.dropna().to_dict(), default=str) + '\n'
            for _, row in new.iterrows()
        )
    )
    for path in list(tmp_path.glob('new.*')):
        out = tmp_path / 'out.csv'
        main(['predict', f'{tmp_path}/model.pt', f'{path}', '--out', f'{out}'])
        check(torch.tensor(pd.read_csv(out).filter(like='p(').values).float())
