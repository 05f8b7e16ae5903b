"""Recipes, callbacks and scikit-learn's tools."""

from dataclasses import FrozenInstanceError, fields

import pytest
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from helpers import ESTIMATORS, quick, same_weights, small_graph, whole_graph
from torch_geometric_cold import (
    CoCoMGRecipe,
    ColdStartClassifier,
    ColdStartEmbedder,
    ColdStartRegressor,
    LinkRecipe,
    NTSFormerRecipe,
    Recipe,
)


@pytest.mark.parametrize('recipe', [CoCoMGRecipe, NTSFormerRecipe, LinkRecipe])
def test_every_setting_is_documented_checked_and_frozen(recipe):
    for field in fields(recipe):
        assert f' {field.name}: ' in recipe.__doc__ + Recipe.__doc__
    with pytest.raises(FrozenInstanceError):
        recipe().lr = 1
    for name, bad in (
        ('steps', 0),
        ('lr', float('nan')),
        ('modality_dropout', 2),
    ):
        with pytest.raises(ValueError, match=name):
            recipe(**{name: bad})


def test_a_recipe_is_its_keywords_and_survives_a_file(kind, tmp_path):
    recipe = (CoCoMGRecipe if kind is ColdStartEmbedder else NTSFormerRecipe)(
        lr=0.02, epochs=9
    )
    model = quick(kind, recipe=recipe).fit(small_graph())
    assert same_weights(model, quick(kind, lr=0.02).fit(small_graph()))
    model.save(tmp_path / 'model.pt')
    assert clone(kind.load(tmp_path / 'model.pt')).recipe == recipe


@pytest.mark.parametrize('estimator', ESTIMATORS)
def test_a_callback_sees_each_epoch_and_may_stop(estimator):
    seen = []
    model = quick(estimator).fit(
        small_graph(),
        callback=lambda record: seen.append(record) or len(seen) == 2,
    )
    assert seen == model.history_ and [record['epoch'] for record in seen] == [
        1,
        2,
    ]


def test_an_error_in_a_callback_leaves_the_checkpoint(kind, fitted, tmp_path):
    def fail(record):
        raise KeyError(record['epoch'])

    path, seen = tmp_path / 'fit.pt', []
    with pytest.raises(KeyError):
        quick(kind, device='cpu').fit(
            small_graph(), checkpoint=path, callback=fail
        )
    model = quick(kind, device='cpu').fit(
        small_graph(), checkpoint=path, callback=seen.append
    )
    assert seen[0]['epoch'] == 2 and same_weights(model, fitted)


def test_labels_beside_the_graph_and_score():
    data = small_graph()
    y = data.pop('y')
    model = quick(ColdStartClassifier).fit(data, y)
    assert (
        'y' not in data
        and is_classifier(model)
        and is_regressor(ColdStartRegressor())
    )
    right = (model.predict(data) == y).float()
    assert model.score(data, y) == pytest.approx(
        float(right[data.test_mask].mean())
    )
    nodes = {key: data[key] for key in data.keys() if key[0] == 'x'}
    assert model.score(nodes, y) == pytest.approx(float(right.mean()))


def test_the_embedder_in_a_pipeline():
    data = whole_graph(modalities={'x': 12})
    pipeline = make_pipeline(
        quick(ColdStartEmbedder, epochs=30, device='cpu'), LogisticRegression()
    )
    assert pipeline.fit(data, data.y).score(data.x[:100], data.y[:100]) > 0.8


def test_progress_stays_out_of_redirected_output(kind, capsys):
    quick(kind, verbose=True).fit(small_graph())
    assert capsys.readouterr() == ('', '')
