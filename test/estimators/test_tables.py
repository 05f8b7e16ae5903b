"""From a raw table to a served row."""

import numpy as np
import pandas as pd
import pytest
import torch

from helpers import (
    BOOK_FEATURES,
    ESTIMATORS,
    books,
    output,
    quick,
    same_weights,
)
from torch_geometric_cold import ColdStartClassifier, ColdStartRegressor
from torch_geometric_cold.data import from_table, load_graph, save_graph
from torch_geometric_cold.evaluation import cold_start_report
from torch_geometric_cold.ops import View
from torch_geometric_cold.transforms import ColdStartSplit


def graph(table, **options):
    return from_table(
        table,
        BOOK_FEATURES,
        **{'id': 'isbn', 'relations': ['author'], **options},
    )


@pytest.fixture(scope='module')
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp('model') / 'model.pt'
    ColdStartClassifier(0, epochs=30).fit(
        graph(books(600), label='genre')
    ).save(path)
    return ColdStartClassifier.load(path)


def test_a_known_author_counts_and_an_unknown_one_gives_the_cold_answer(model):
    new = books(300, seed=1).set_index('isbn')
    known, cold = (
        model.predict_frame(new),
        model.predict_frame(new.drop(columns='author')),
    )
    assert (known['prediction'] == new.genre).mean() > 0.97
    assert 0.5 < (cold['prediction'] == new.genre).mean() < 0.8
    assert list(known) == ['prediction', 'p(crime)', 'p(poetry)', 'p(travel)']
    for author in ('nobody', None, ''):
        pd.testing.assert_frame_equal(
            model.predict_frame(new.assign(author=author)), cold
        )


def test_rows_with_unseen_empty_or_retyped_values(model):
    new = books(20, seed=1)
    expected = model.predict_proba(new)
    torch.testing.assert_close(
        model.predict_proba(new.astype(str)[new.columns[::-1]]), expected
    )
    torch.testing.assert_close(model.predict_proba(graph(new)), expected)
    assert (
        model.predict_proba(
            new.assign(title='未知', country='Mars', price=1e30)
        )
        .isfinite()
        .all()
    )
    assert (
        model.predict_proba(new.assign(**dict.fromkeys(new))).isfinite().all()
    )
    assert len(model.predict_frame(new[:0])) == 0
    with pytest.raises(ValueError, match="no column 'price'"):
        model.predict(new.drop(columns='price'))
    with pytest.raises(ValueError, match='column_kinds_'):
        model.predict(graph(new, kinds={'price': 'category'}))


@pytest.mark.parametrize('estimator', ESTIMATORS)
def test_nothing_of_a_test_row_reaches_the_model(estimator, tmp_path):
    table, split = books(200), ColdStartSplit(seed=0)
    column = (
        {'target': 'rating'}
        if estimator is ColdStartRegressor
        else {'label': 'genre'}
    )
    data = split(graph(table, **column))
    test = data['item'].test_mask.numpy()
    table.loc[test, ['title', 'country', 'author', 'genre']] = (
        'secret words',
        'Mars',
        'author 1',
        'crime',
    )
    table.loc[test, ['price', 'rating']] = 1e6
    save_graph(split(graph(table, **column)), tmp_path / 'graph.pt')
    models = [
        quick(estimator).fit(d)
        for d in (data, load_graph(tmp_path / 'graph.pt'))
    ]
    new = books(20, seed=1)
    torch.testing.assert_close(
        *(output(model, new) for model in models), atol=2e-3, rtol=1e-4
    )


@pytest.mark.parametrize('estimator', ESTIMATORS[:2])
def test_work_is_linear_in_the_relations(estimator, monkeypatch):
    """Counts the values that pass through views and eigensolvers."""
    work, multiply, eigh = [], View.multiply, torch.linalg.eigh
    monkeypatch.setattr(
        View, 'multiply', lambda *a: work.append(a[1].numel()) or multiply(*a)
    )
    monkeypatch.setattr(
        torch.linalg, 'eigh', lambda x: work.append(x.numel()) or eigh(x)
    )
    rng, table, totals = np.random.default_rng(0), books(200), []
    for count in (10, 30):
        names = [f'r{i}' for i in range(count)]
        table[names] = rng.integers([8, 40] * (count // 2), size=(200, count))
        data = graph(table, label='genre', relations=['author', *names])
        model = quick(estimator, epochs=1).fit(data)
        totals.append(sum(work))
        assert output(model, data, use_edges=True).isfinite().all()
        work.clear()
    assert totals[1] < 3.3 * totals[0]


def test_numbers():
    table = books(600)
    table.loc[::7, 'rating'] = np.nan
    data = ColdStartSplit(seed=0)(graph(table, target='rating'))
    model, new = ColdStartRegressor(0, epochs=30).fit(data), books(300, seed=1)
    assert model.score(new, new.rating) > 0.85
    assert model.predict_frame(new)['prediction'].mean() == pytest.approx(
        new.rating.mean(), abs=0.5
    )
    report = cold_start_report(model, data)
    assert report.metrics['r2'].model == pytest.approx(
        model.score(data), abs=1e-5
    )
    assert report.metrics['r2'].features_only > 0.8
    with pytest.raises(ValueError, match="as 'target'"):
        ColdStartRegressor().fit(graph(table, label='genre'))


def test_tags_from_lists_or_from_a_separator():
    table = books(400)
    joined = table.assign(tags=table.tags.str.join('|'))
    models = [
        quick(ColdStartClassifier, epochs=20).fit(data)
        for data in (
            graph(table, label='tags'),
            graph(joined, label='tags', separator='|'),
        )
    ]
    new = books(200, seed=1)
    assert same_weights(*models) and models[0].score(new, new.tags) > 0.95
    found = models[0].predict_frame(new)['prediction']
    assert (
        np.mean(
            [set(a) == set(b) for a, b in zip(found, new.tags, strict=True)]
        )
        > 0.75
    )


def test_a_matrix_beside_raw_columns_and_no_relation():
    table, new = books(300), books(100, seed=1)

    def cover(rows):
        return (
            torch.randn(len(rows), 40)
            + 6 * torch.eye(40)[pd.factorize(rows.genre, sort=True)[0]]
        )

    data = from_table(
        table, {'facts': BOOK_FEATURES, 'cover': cover(table)}, label='genre'
    )
    model = quick(ColdStartClassifier, epochs=20).fit(data)
    assert model.score({'facts': new, 'cover': cover(new)}, new.genre) > 0.9
    with pytest.raises(ValueError, match=r"matrices \['x_cover'\].*None"):
        model.predict(new)
    assert torch.equal(
        model.predict({'facts': new}),
        model.predict({'facts': new, 'cover': None}),
    )
