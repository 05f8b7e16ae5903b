"""What a report may claim, on tables that once fooled it."""

import numpy as np
import pandas as pd
import pytest

from helpers import BOOK_FEATURES, books, quick
from torch_geometric_cold import (
    ColdStartClassifier,
    ColdStartRegressor,
    NTSFormerRecipe,
)
from torch_geometric_cold.data import from_table
from torch_geometric_cold.evaluation import (
    FeaturesOnlyRegressor,
    cold_start_report,
)
from torch_geometric_cold.evaluation import report as module
from torch_geometric_cold.transforms import ColdStartSplit


def split(table, features, time_attr=None, seed=0, **options):
    data = from_table(table, features, **options)
    return ColdStartSplit(0.1, 0.2, seed=seed, time_attr=time_attr)(data)


@pytest.fixture
def blind_baseline(monkeypatch):
    """Lets any model win, so that only the control can deny the graph."""

    def outputs(model, graph, nodes):
        return None, np.full((len(nodes), len(model.classes_)), 1 / 3)

    monkeypatch.setattr(module, 'baseline_outputs', outputs)


@pytest.mark.parametrize('relations', [[], ['isbn'], ['nobody']])
def test_rows_that_nothing_links_owe_nothing_to_a_graph(
    relations, blind_baseline
):
    table = books(600).assign(nobody=None)
    data = split(table, BOOK_FEATURES, label='genre', relations=relations)
    model = quick(ColdStartClassifier, seed=None, epochs=10).fit(data)
    report = cold_start_report(model, data)
    assert report.without_edges is None
    assert report.verdict.endswith('but not clearly by the graph.')


def test_the_graph_gets_credit_for_its_edges_and_not_for_other_rows(
    blind_baseline,
):
    old, new = (
        split(books(400, seed), ['title'], label='genre', relations=['author'])
        for seed in (0, 1)
    )
    model = quick(ColdStartClassifier, epochs=20).fit(old)
    assert cold_start_report(model, old).verdict.startswith('The graph helped')
    assert cold_start_report(model, new).without_edges is None


def test_one_unlucky_control_proves_nothing(blind_baseline, monkeypatch):
    data = split(books(400), ['title'], label='genre', relations=['author'])
    model = quick(ColdStartClassifier, epochs=20).fit(data)

    def control(model, graph, nodes, offset):
        out = model.predict_proba(graph, index=nodes).cpu().numpy()
        return out if offset == 2 else -out

    monkeypatch.setattr(module, 'outputs_without_edges', control)
    assert 'not clearly by the graph' in cold_start_report(model, data).verdict


def rising(count=600):
    day, noise = np.arange(count), np.random.default_rng(0).normal(size=count)
    date = np.datetime64('2020-01-01') + day.astype('m8[D]')
    return pd.DataFrame({'date': date, 'y': day + 2 * noise})


def test_the_baseline_follows_a_trend():
    table = rising()
    data = split(table, ['date'], 'time', time='date', target='y')
    found = FeaturesOnlyRegressor().fit(data).predict(table[480:]).numpy()
    assert np.abs(found - table.y[480:]).mean() < 3


def test_a_model_below_the_mean_is_not_praised(monkeypatch):
    data = split(rising(), ['date'], 'time', time='date', target='y')
    monkeypatch.setattr(
        module, 'baseline_outputs', lambda *_: (None, np.zeros((120, 1)))
    )
    untrained = NTSFormerRecipe(lr=1e-9, linear_share=0)
    report = cold_start_report(
        quick(ColdStartRegressor, recipe=untrained).fit(data), data
    )
    assert report.metrics['r2'].low > 0 > report.metrics['r2'].model
    assert report.verdict.startswith('The model does no better than one answer')


@pytest.mark.parametrize(
    'metric, truth, expected',
    [
        ('accuracy', [0, 2, 2, 2], 0.75),
        ('average_precision', [[1, 0], [1, 0], [0, 0], [1, 1]], 0.6875),
    ],
)
def test_the_score_of_a_constant(metric, truth, expected):
    assert module._constant_score(metric, np.array(truth)) == expected


def test_rows_without_a_copy_are_scored_apart():
    rng = np.random.default_rng(0)
    once = books(600).assign(genre=rng.integers(2, size=600))
    table = pd.concat([once, once[:300], once[:300]], ignore_index=True)
    data = split(table, ['isbn', 'title'], label='genre')
    model = ColdStartClassifier(0).fit(data)
    report = cold_start_report(model, data)

    test = table[data['item'].test_mask.numpy()]
    new = ~test.isbn.isin(table.isbn[data['item'].train_mask.numpy()])
    assert report.copies == (~new).sum() and report.left_out == 0
    assert report.to_dict()['without_copies']['nodes'] == new.sum()
    assert report.without_copies.model < 0.65 < 0.8 < report.groups['all'].model
    assert 'accuracy, without a copy' in str(report)

    other = split(
        once[:300], ['isbn', 'title'], label='genre', kinds=model.column_kinds_
    )
    assert cold_start_report(model, other).copies > 40  # Of 60, by its record.


def export(count, seed, values):
    rng = np.random.default_rng(seed)
    a, b = rng.integers(values, size=(2, count))
    table = pd.DataFrame({'a': a, 'b': b, 'y': a > b})
    return table.assign(id=table.index + 1)[rng.random(count) < 0.9]


@pytest.mark.parametrize('values', [4, 20, 10**6])
@pytest.mark.parametrize('id', [None, 'id'])
def test_new_rows_that_resemble_old_ones_get_a_report(id, values):
    old, new = (
        split(export(count, count, values), ['a', 'b'], label='y', id=id)
        for count in (600, 300)
    )
    report = cold_start_report(quick(ColdStartClassifier).fit(old), new)
    assert report.left_out == 0 or values == 20
    assert (report.copies == 0) == (values == 10**6)


def test_row_numbers_count_as_ids_where_content_agrees_with_them():
    table = export(600, 0, 10**6)
    model = quick(ColdStartClassifier).fit(
        split(table, ['a', 'b'], label='y', id='id')
    )
    data = split(table, ['a', 'b'], seed=1, label='y', id='id')
    data['item'].x[data['item'].test_mask] += 1
    with pytest.raises(ValueError, match='was trained on'):
        cold_start_report(model, data)


@pytest.mark.parametrize('id', [None, 'id'])
@pytest.mark.parametrize('kept', [600, 500])
def test_rows_that_differ_only_as_a_whole_are_known_again(id, kept):
    table = export(600, 0, 200)
    options = {'label': 'y', 'id': id, 'relations': ['b']}
    model = quick(ColdStartClassifier).fit(split(table, ['a'], **options))
    with pytest.raises(ValueError, match='was trained on'):
        cold_start_report(model, split(table[:kept], ['a'], seed=1, **options))


def test_close_timestamps_are_no_copies():
    table = export(300, 0, 4).assign(a=lambda t: 1.7e9 + t.id / 2)
    data = split(table, ['a'], label='y')
    model = quick(ColdStartClassifier).fit(data)
    assert cold_start_report(model, data).copies == 0


@pytest.mark.parametrize('form', ['column', 'modality'])
def test_features_that_no_labelled_row_has_stop_no_report(form):
    table = export(600, 0, 100)
    labelled = np.arange(len(table)) % 2 == 0
    table = table.assign(y=table.y.where(labelled), c=table.a.mask(labelled))
    features = (
        list('abc') if form == 'column' else {'x': list('ab'), 'c': ['c']}
    )
    data = split(table, features, label='y')
    report = cold_start_report(quick(ColdStartClassifier).fit(data), data)
    assert report.groups['all'].features_only > 0.9
