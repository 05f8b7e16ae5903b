import copy

import numpy as np
import pandas as pd
import pytest
import torch

from helpers import (
    BOOK_FEATURES,
    books,
    output,
    quick,
    same_weights,
    small_graph,
    whole_graph,
)
from torch_geometric_cold import (
    ColdStartClassifier,
    ColdStartEmbedder,
    ColdStartRegressor,
    NTSFormerRecipe,
)
from torch_geometric_cold.data import Graph, from_table
from torch_geometric_cold.data.subgraph import Subgraph

#: A warm start trains three times, which at the default size takes long.
SMALL = {'recipe': NTSFormerRecipe(hidden_channels=32, steps=150)}


def documents(classes, seed):
    """Class c writes the words from 40 c to 40 c + 40."""
    data = whole_graph(600, modalities={'x': 1}, seed=seed)
    torch.manual_seed(seed)
    ids = torch.tensor(classes)[data.y]
    own = torch.arange(200) // 40 == ids[:, None]
    zipf = (torch.arange(200) % 40 + 1) ** -0.8
    data.x = (torch.rand(600, 200) < zipf * own).float()
    data.class_names = ['abcde'[i] for i in classes]
    return data


def test_new_words_and_classes_are_learned_and_old_ones_kept():
    first, second = documents([0, 1, 2], 0), documents([1, 3, 4], 1)
    model = ColdStartClassifier(0, warm_start=True).fit(first).fit(second)
    assert model.class_names_ == list('abcde')
    for data in (documents([0, 1, 2], 2), documents([1, 3, 4], 3)):
        assert model.score(data) > 0.97


def test_the_embedder_learns_new_words():
    model = ColdStartEmbedder(0, warm_start=True).fit(documents([0, 1, 2], 0))
    data = documents([1, 3, 4], 1)
    z = model.fit(data).transform(data)
    centers = torch.stack([z[data.y == c].mean(0) for c in range(3)])
    assert ((z @ centers.t()).argmax(1) == data.y).float().mean() > 0.97


def test_renumbered_words_are_learned_anew():
    model = ColdStartClassifier(0, warm_start=True, **SMALL).fit(
        documents([0, 1, 2], 0)
    )
    new, test = documents([0, 1, 2], 1), documents([0, 1, 2], 2)
    order = torch.randperm(120)
    new.x[:, :120], test.x[:, :120] = new.x[:, order], test.x[:, order]
    assert model.fit(new).score(test) > 0.97


def waves(low, high, seed, count=1500):
    rng = np.random.default_rng(seed)
    x, b = rng.uniform(low, high, count), rng.normal(size=count)
    table = pd.DataFrame({'x': x, 'b': b, 'y': np.sin(x) + 0.3 * b})
    return from_table(table, ['x', 'b'], target='y')


@pytest.mark.parametrize(
    'span, beyond', [((0, 12), (10, 12)), ((-9, 1), (-9, 0)), ((30, 40),) * 2]
)
def test_a_columns_new_range_is_learned_as_a_fresh_fit_learns_it(span, beyond):
    new, test = waves(*span, 1), waves(*beyond, 2)
    model = (
        ColdStartRegressor(0, warm_start=True, **SMALL)
        .fit(waves(0, 10, 0))
        .fit(new)
    )
    fresh = ColdStartRegressor(0, **SMALL).fit(new).score(test)
    assert model.score(test) > fresh - 0.02 > 0.9


def shops(week, seed, **options):
    """Each week has its own shops, which tell the class nine times in ten."""
    rng = np.random.default_rng(seed)
    y = rng.integers(3, size=1000)
    kind = np.where(rng.random(1000) < 0.9, y, rng.integers(3, size=1000))
    shop = [f'{week}-{i}' for i in kind + 3 * rng.integers(30, size=1000)]
    table = pd.DataFrame({'a': rng.normal(y / 2), 'shop': shop, 'y': y})
    options = {'features': ['a'], 'relations': ['shop']} | options
    return from_table(
        table, **options, **{} if 'target' in options else {'label': 'y'}
    )


@pytest.mark.parametrize(
    'estimator, options',
    [
        (ColdStartClassifier, {}),
        (ColdStartClassifier, {'features': ['a', 'shop'], 'relations': []}),
        (ColdStartRegressor, {'target': 'y'}),
    ],
)
def test_absent_entities_are_kept_for_weeks(estimator, options):
    model = estimator(0, warm_start=True, **SMALL).fit(shops(0, 0, **options))
    old, new = shops(0, 10, **options), shops(3, 11, **options)
    before = model.score(old)
    for week in (1, 2, 3):
        model.fit(shops(week, week, **options))
    assert model.score(old) > before - 0.02 > 0.7
    fresh = estimator(0, **SMALL).fit(shops(3, 3, **options))
    assert model.score(new) > fresh.score(new) - 0.02


def test_embeddings_of_absent_entities_stay_where_they_were():
    model = ColdStartEmbedder(0, warm_start=True).fit(shops(0, 0))
    before = model.transform(shops(0, 10))
    after = model.fit(shops(1, 1)).transform(shops(0, 10))
    assert (before * after).sum(1).mean() > 0.95


def test_an_extended_network_first_answers_as_it_did(kind):
    def graph(table):
        return from_table(
            table, BOOK_FEATURES, label='genre', relations=['author']
        )

    old, new = books(200), books(200, seed=1)
    new = new.assign(
        price=50 * new.price, title=new.title + ' new', country=new.author
    )
    model = quick(kind).fit(graph(old))
    rows = old[old.price.between(3, 20)]
    warm = Subgraph(Graph(graph(new)), torch.ones(200, dtype=torch.bool))
    expected, earlier = output(model, rows), model.network_
    source = [[0, 1, 2]] if kind is ColdStartClassifier else []
    model.network_ = earlier.extended(warm, *source, torch.Generator())
    assert (
        model.network_.encoders['x'].dense_width
        > earlier.encoders['x'].dense_width
    )
    torch.testing.assert_close(output(model, rows), expected)


def test_another_relation_is_refused(kind):
    model = quick(kind, warm_start=True).fit(shops(0, 0, relations=[]))
    with pytest.raises(ValueError, match="'warm_start' needs .*shop"):
        model.fit(shops(0, 0))
    model = quick(kind, warm_start=True).fit(shops(0, 0))
    with pytest.raises(ValueError, match="'warm_start' needs .*shop"):
        model.fit(shops(0, 0, relations=[]))


def test_a_gap_between_learned_ranges_is_filled():
    model = ColdStartRegressor(0, warm_start=True, epochs=25)
    for seed, span in enumerate([(0, 10), (30, 40), (15, 25)]):
        model = copy.deepcopy(model.fit(waves(*span, seed)))
    assert model.score(waves(15, 25, 9)) > 0.97


def test_a_handful_of_rows_does_not_undo_the_old_ones():
    model = ColdStartRegressor(0, warm_start=True).fit(waves(0, 10, 0))
    assert model.fit(waves(0, 10, 1, 12)).score(waves(0, 10, 2)) > 0.95


def test_one_that_a_fresh_fit_beats_is_refused_and_changes_nothing(tmp_path):
    old, new = waves(5, 5, 0), waves(1, 11, 1)  # A constant is no measurement.
    model = ColdStartRegressor(0, warm_start=True).fit(old)
    before = model.predict(new)
    with pytest.raises(ValueError, match='and a fresh fit 0.9'):
        model.fit(new, checkpoint=tmp_path / 'fit.pt')
    assert torch.equal(model.predict(new), before)
    assert not (tmp_path / 'fit.pt').exists()


def test_an_interrupted_warm_start_resumes_exactly(kind, tmp_path):
    def fitted():
        return quick(kind, warm_start=True, device='cpu').fit(shops(0, 0))

    model, path = fitted(), tmp_path / 'fit.pt'
    with pytest.raises(ZeroDivisionError):
        model.fit(shops(1, 1), checkpoint=path, callback=lambda _: 1 / 0)
    model.fit(shops(1, 1), checkpoint=path)
    assert 'rehearsal' in model.history_[-1]
    assert same_weights(model, fitted().fit(shops(1, 1)))


def test_a_setting_that_cannot_apply_is_refused(kind):
    model = quick(kind, warm_start=True).fit(small_graph())
    before = output(model, small_graph())
    change = (
        {'channels': (16, 8)}
        if kind is ColdStartEmbedder
        else {'num_layers': 3}
    )
    with pytest.raises(
        ValueError, match=f"cannot change '{next(iter(change))}'"
    ):
        model.set_params(**change).fit(small_graph())
    assert torch.equal(output(model, small_graph()), before)
