"""Targets on which a linear model, or a bounded encoding, goes wrong."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import mean_poisson_deviance

from helpers import quick
from torch_geometric_cold import ColdStartClassifier, ColdStartRegressor
from torch_geometric_cold.data import from_table
from torch_geometric_cold.estimators.regressor import estimator as regressor
from torch_geometric_cold.features import FeatureEncoder
from torch_geometric_cold.features.trend import Trend
from torch_geometric_cold.nn.tasks import TASKS

COLUMNS = ['a', 'b', 'c']


def normal_table(count):
    rng = np.random.default_rng(0)
    return pd.DataFrame(rng.normal(size=(count, 3)), columns=COLUMNS), rng


def test_a_useless_linear_model_does_not_pull_the_target():
    table, rng = normal_table(2500)
    table['y'] = table.a * table.b
    table['club'] = [f'club {i}' for i in rng.integers(375, size=2500)]
    data = from_table(table[:2000], COLUMNS, target='y', relations=['club'])
    model = ColdStartRegressor(0).fit(data)
    assert model.score(table[2000:].drop(columns='y'), table.y[2000:]) > 0.9
    assert model.network_.linear_share < 0.05


@pytest.mark.parametrize('kind', ['prices', 'counts'])
def test_skewed_targets_match_trees_and_are_never_negative(kind, tmp_path):
    table, rng = normal_table(4000)
    mean = np.exp(table.a + 0.7 * table.b - 2.2)
    table['y'] = {
        'prices': 1e5 * mean * rng.lognormal(0, 0.3, 4000),
        'counts': rng.poisson(mean).astype(float),
    }[kind]
    old, new = table[:2000], table[2000:]
    model = ColdStartRegressor(0).fit(from_table(old, COLUMNS, target='y'))
    model.save(tmp_path / 'model.pt')
    model = ColdStartRegressor.load(tmp_path / 'model.pt')
    trees = HistGradientBoostingRegressor().fit(old[COLUMNS], old.y)
    assert model.predict(new[COLUMNS]).min() >= 0
    assert model.score(new[COLUMNS], new.y) > trees.score(new[COLUMNS], new.y)

    model.set_params(warm_start=True, epochs=4)
    model.fit(from_table(new, COLUMNS, target='y'))
    assert model.predict(old[COLUMNS]).mean() == pytest.approx(
        old.y.mean(), 0.2
    )
    with pytest.raises(ValueError, match='negative targets'):
        model.fit(from_table(new.assign(y=new.y - 1e4), COLUMNS, target='y'))


def test_the_poisson_loss_agrees_with_scikit_learn():
    scores, y = torch.randn(20, 1), torch.rand(20, 1).mul(3).floor()
    assert TASKS['poisson'].loss(scores, y) == pytest.approx(
        mean_poisson_deviance(y, scores.exp()), 1e-5
    )


def test_a_trend_goes_on_but_not_to_a_wild_cell(tmp_path):
    table, rng = normal_table(1000)
    day = np.arange(1000)
    table['day'] = pd.Timestamp('2015-01-01') + pd.to_timedelta(2 * day, 'D')
    y = day / 50 + 0.3 * table.a + 0.1 * rng.normal(size=1000)
    data = from_table(table[:800].assign(y=y), list(table), target='y')
    model, new = (
        quick(ColdStartRegressor, epochs=20).fit(data),
        table[800:].copy(),
    )
    new.loc[810, 'a'], new.loc[820, 'day'] = 1e9, pd.Timestamp('2199-01-01')
    new.loc[830, 'b'] = np.nan
    assert model.score(new, y[800:]) > 0.95

    onnxruntime = pytest.importorskip('onnxruntime')
    model.export_onnx(tmp_path / 'model.onnx')
    session = onnxruntime.InferenceSession(tmp_path / 'model.onnx')
    np.testing.assert_allclose(
        session.run(None, model.onnx_inputs(new))[0][:, 0],
        model.predict(new).cpu(),
        atol=1e-3,
    )


@pytest.mark.parametrize(
    'curve, slope',
    [(lambda x: 3 * x, 3), (abs, 0), (lambda x: x.where(x < 0, 4 * x), 1)],
)
def test_only_the_steady_part_of_a_slope_goes_on(curve, slope):
    x = torch.linspace(-1, 1, 401)[:, None]
    encoder = FeatureEncoder.fit(x)
    y = curve(x).double()
    weight = torch.linalg.pinv(encoder(x).double(), 1e-5) @ (y - y.mean())
    trend = Trend.fit(encoder.blocks['measurements'], weight[:, 0].float(), x)
    found = trend(torch.tensor([[0.5], [2.0], [-2.0], [99.0], [torch.nan]]))
    assert found[:, 0].tolist() == pytest.approx(
        [0, slope, -slope, 0, 0], abs=0.1
    )


def test_many_classes_in_few_columns_match_logistic_regression():
    rng = np.random.default_rng(0)
    y = rng.integers(200, size=3500)
    x = rng.normal(size=(200, 12))[y] + 0.5 * rng.normal(size=(3500, 12))
    table = pd.DataFrame(x).add_prefix('c')
    data = from_table(table[:2500].assign(y=y[:2500]), list(table), label='y')
    found = quick(ColdStartClassifier).fit(data).score(table[2500:], y[2500:])
    oracle = LogisticRegression().fit(x[:2500], y[:2500])
    assert found > oracle.score(x[2500:], y[2500:]) - 0.02


def test_a_warm_start_with_a_log_link_ignores_the_targets_unit():
    def shops(first, unit):
        table, _ = normal_table(400)
        table['shop'] = [f's{first + i % 40}' for i in range(400)]
        table['y'] = unit * np.exp(table.a + np.arange(400) % 2)
        return from_table(table, ['a', 'shop'], target='y')

    found = []
    for unit in (1, 1024):
        model = quick(ColdStartRegressor, warm_start=True).fit(shops(0, unit))
        assert 'rehearsal' in model.fit(shops(20, unit)).history_[0]
        found.append(model.predict(shops(0, unit)) / unit)
    torch.testing.assert_close(*found, rtol=0.02, atol=0.02)


def test_a_warm_start_is_compared_with_a_fit_of_its_own_link(monkeypatch):
    table, _ = normal_table(1500)
    data = from_table(table.assign(y=np.exp(2 * table.a)), COLUMNS, target='y')
    with monkeypatch.context() as patch:
        patch.setattr(regressor, 'prefers_log_link', lambda *_: False)
        model = quick(ColdStartRegressor, warm_start=True).fit(data)
    assert model.fit(data).network_.task.name == 'regression'
