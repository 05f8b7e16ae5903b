"""Slips that real tables bring, none of which may give a wrong answer."""

import numpy as np
import pandas as pd
import pytest
import torch

from helpers import books, quick
from torch_geometric_cold import (
    ColdStartClassifier,
    ColdStartLinkPredictor,
    ColdStartRegressor,
)
from torch_geometric_cold.data import Graph, from_table
from torch_geometric_cold.evaluation import FeaturesOnlyClassifier
from torch_geometric_cold.features import FeatureEncoder
from torch_geometric_cold.transforms import ColdStartSplit


def colours(classes, count=200):
    """A table whose one feature gives away its label."""
    label = [classes[i % len(classes)] for i in range(count)]
    return pd.DataFrame(
        {
            'sku': [f's{i}' for i in range(count)],
            'colour': [f'c{value}' for value in label],
            'label': label,
        }
    )


def fit(table, model=None, **options):
    model = model or quick(ColdStartClassifier, epochs=20, warm_start=True)
    return model.fit(from_table(table, ['colour'], label='label', **options))


def test_a_series_keyed_by_id_is_matched_by_id():
    table = colours([0, 1, 2])
    data = from_table(table, ['colour'], id='sku')
    model = quick(ColdStartClassifier).fit(
        data, table.set_index('sku').label.sort_index()
    )
    assert model.score(table, table.label) == 1


@pytest.mark.parametrize(
    'classes', [[-2, -1, 0, 1, 2], ['a', 'b'], [True, False], [3, 7]]
)
def test_scores_take_the_labels_own_values_and_skip_empty_ones(classes):
    table = colours(classes)
    model = fit(table)
    assert model.score(table, table.label) == 1
    assert (
        model.score(
            table, table.label.astype(object).where(table.index % 3 > 0)
        )
        == 1
    )


def test_a_later_table_of_whole_labels_keeps_their_meaning():
    later = from_table(colours([0, 1, 2]), ['colour'], label='label')
    assert fit(colours([-2, 0, 1, 2])).score(later) == 1


def test_tags_are_scored_in_any_of_their_forms():
    table = colours(['red|big', 'red', 'big|old'])
    model = fit(table, separator={'label': '|'}, kinds={'colour': 'category'})
    for y in (
        table.label,
        table.label.str.split('|'),
        table.label.str.split('|').tolist(),
    ):
        assert model.score(table, y) == 1
    assert (
        model.score(from_table(colours(['red']), ['colour'], label='label'))
        == 1
    )


def test_new_labels_do_not_take_the_old_names():
    table = colours(['u', 'v'])
    data = from_table(table, ['colour'], label='label')
    assert (
        quick(ColdStartClassifier).fit(data, 1 - data['item'].y).class_names_
        is None
    )
    assert quick(ColdStartClassifier).fit(
        data, data['item'].y
    ).class_names_ == ['u', 'v']


def test_a_new_class_that_sorts_first_shifts_no_id():
    model = fit(colours(['b', 'c']))
    table = colours(['a', 'b', 'c'])
    assert fit(table, model).class_names_ == ['b', 'c', 'a']
    assert (
        model.predict_frame(table).prediction.tolist() == table.label.tolist()
    )


def test_a_forgotten_separator_is_refused_or_taken_from_the_model():
    table = colours(['a|b', 'c']).assign(label=[0, 1] * 100)
    model = fit(table, separator='|')
    with pytest.raises(ValueError, match="the same 'separator'"):
        model.predict(from_table(table, ['colour'], kinds={'colour': 'list'}))
    data = from_table(table, ['colour'], kinds=model.column_kinds_)
    assert torch.equal(model.predict_proba(data), model.predict_proba(table))


def test_codes_survive_a_csv_reader():
    table = colours([0, 1, 2]).assign(
        colour=lambda t: '0000' + t.label.astype(str),
        shop=lambda t: t.label + 7,
    )
    model = fit(table, relations=['shop'])
    read = table.assign(
        colour=table.label, shop=table.shop.astype(float).astype(str)
    )
    assert torch.equal(model.predict_proba(read), model.predict_proba(table))


def test_one_odd_cell_does_not_change_a_kind():
    vectors = np.random.default_rng(0).random((200, 3))
    vectors[5, 1] = np.nan
    table = pd.DataFrame(
        {
            'vector': list(vectors),
            'count': ['05', *map(str, range(199))],
            'wait': pd.to_timedelta(range(200), 'h'),
        }
    )
    kinds = Graph(from_table(table, list(table))).schema.kinds
    assert kinds == {'vector': 'vector', 'count': 'number', 'wait': 'number'}


def test_placeholders_are_no_class_and_no_entity():
    table = colours(['a', 'N/A', 'b']).assign(author=['unknown', 'Nat'] * 100)
    data = from_table(table, ['colour'], label='label', relations=['author'])
    assert data['item'].class_names == ['a', 'b']
    assert data['author'].node_id == ['Nat']


def counts():
    values = np.random.default_rng(0).integers(1, 6, (300, 4))
    table = pd.DataFrame(values, columns=list('abcd'))
    return table.assign(total=values.sum(1).astype(float))


def regressor(table):
    return ColdStartRegressor(0).fit(
        from_table(table, list('abcd'), target='total')
    )


@pytest.mark.parametrize('rows', [[7], range(0, 300, 25)])
def test_a_few_wild_targets_and_a_row_of_zeros_are_harmless(rows):
    table = counts()
    model = regressor(
        table.assign(total=table.total.mask(table.index.isin(rows), 999_999))
    )
    assert model.score(table, table.total) > 0.9
    assert model.predict(0 * table[:1]) < 7  # The mean is 12.


def with_a_minority(count, share, level, seed):
    rng = np.random.default_rng(seed)
    flag, a = rng.random(count) < share, rng.normal(size=count)
    y = np.where(flag, level, 50) + 5 * a + rng.normal(size=count)
    return pd.DataFrame({'flag': flag, 'a': a, 'y': y})


@pytest.mark.parametrize('share, level', [(0.04, 5000), (0.005, -1e6)])
def test_a_real_minority_of_large_targets_is_learned(share, level):
    old, new = (with_a_minority(2000, share, level, seed) for seed in (0, 1))
    model = ColdStartRegressor(0).fit(
        from_table(old, ['flag', 'a'], target='y')
    )
    assert model.score(new, new.y) > 0.9


def test_a_few_large_targets_that_a_flag_tells_are_no_slips():
    table = with_a_minority(300, 0, 0, 0).assign(flag=lambda t: t.index < 3)
    table.loc[table.flag, 'y'] = 5000
    data = from_table(table, ['flag', 'a'], target='y')
    data['item'].val_mask = torch.arange(300) >= 270
    assert ColdStartRegressor(0).fit(data).score(table, table.y) > 0.9


def test_validation_scores_the_targets_as_they_are():
    table = with_a_minority(2000, 0.04, 5000, 0)
    model = ColdStartRegressor(0).fit(from_table(table, ['a'], target='y'))
    assert model.history_[-1]['val_score'] < 0.05
    assert model.predict(table).mean() == pytest.approx(table.y.mean(), rel=0.2)


def test_targets_that_cannot_be_learned_are_refused():
    table = counts()
    with pytest.raises(ValueError, match='Subtract a constant'):
        regressor(table.assign(total=table.total + 1.7e9))
    with pytest.raises(ValueError, match="Use 'ColdStartRegressor'"):
        ColdStartClassifier().fit(from_table(table, ['a'], target='total'))


def test_integer_timestamps_keep_their_digits():
    x = 1_700_000_000 + torch.arange(60)[:, None]
    assert len(FeatureEncoder.fit(x).used_columns) == 1


def test_an_empty_column_stops_no_baseline():
    table = counts().assign(empty=None, label=lambda t: t.total > 12)
    data = ColdStartSplit(seed=0)(
        from_table(table, [*'abcd', 'empty'], label='label')
    )
    predicted = FeaturesOnlyClassifier().fit(data).predict(table)
    assert (predicted.numpy() == table.label).mean() > 0.8  # Chance is 0.55.


def test_rows_are_told_by_content_and_not_by_a_filtered_index():
    def graph(table):
        return Graph(from_table(table, ['title', 'price'], label='genre'))

    table, nodes = books(200)[1:], torch.arange(199)
    seen = quick(ColdStartClassifier).fit(graph(table)).seen_
    assert not seen.find(graph(books(200, seed=1)[1:]), nodes).any()
    assert seen.find(
        graph(table.assign(price=table.price + 0.001)), nodes
    ).all()


def test_numpy_class_weights_are_saved(tmp_path):
    weights = dict(zip(np.arange(2), [1.0, 2.0], strict=True))
    fit(colours([0, 1]), quick(ColdStartClassifier, class_weight=weights)).save(
        tmp_path / 'model'
    )
    assert ColdStartClassifier.load(tmp_path / 'model').class_weight == {
        '0': 1,
        '1': 2,
    }


def test_a_relation_may_have_any_name():
    table = books(200).rename(columns={'author': 'by__name'})
    data = from_table(table, ['title'], relations=['by__name'])
    found = (
        quick(ColdStartLinkPredictor)
        .fit(data)
        .predict_frame(table[:2], 3, 'by__name')
    )
    assert set(found.id) <= set(table.by__name)
    assert data.node_types == ['item', 'by__name']
