"""A model reads new rows as it read the old, or says why it cannot."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Data

from helpers import books, quick, same_weights
from torch_geometric_cold import ColdStartClassifier, ColdStartRegressor
from torch_geometric_cold.data import Graph, from_table
from torch_geometric_cold.evaluation import cold_start_report
from torch_geometric_cold.transforms import ColdStartSplit


def fit(table, features, epochs=4, **options):
    data = from_table(table, features, label='genre', **options)
    return quick(ColdStartClassifier, epochs=epochs).fit(data)


def assert_alike(model, a, b):
    torch.testing.assert_close(model.predict_proba(a), model.predict_proba(b))


def test_columns_are_found_in_any_case_and_in_the_index():
    table = books(200)
    model = fit(table, ['price'], relations=['author'])
    assert_alike(model, table.rename(columns=str.title), table)
    assert_alike(model, table.set_index(['author', 'price']), table)
    with pytest.raises(ValueError, match="'authors' but not 'author'"):
        model.predict(table.rename(columns={'author': 'authors'}))


def test_a_column_that_was_empty_is_ignored():
    table = books(100).assign(note=None)
    model = fit(table, ['price', 'note'])
    assert_alike(model, table.assign(note='soon'), table.drop(columns='note'))


def test_formats_are_saved_and_never_settled_again(tmp_path):
    table = books(200).dropna()
    written = table.assign(
        price=table.price.map('{:.2f}'.format).str.replace('.', ','),
        published=table.published.dt.strftime('%d/%m/%Y'),
    )
    fit(written, ['price', 'published']).save(tmp_path / 'model.pt')
    model = ColdStartClassifier.load(tmp_path / 'model.pt')
    row = pd.DataFrame({'price': ['1.250'], 'published': ['3/12/2016']})
    typed = pd.DataFrame({'price': [1250], 'published': ['2016-12-03']})
    assert_alike(model, row, typed)
    assert_alike(
        model, from_table(row, list(row), kinds=model.column_kinds_), typed
    )
    for name, cell in (('price', '13.6'), ('published', '12/25/2016')):
        with pytest.raises(ValueError, match=f"'{name}'.*position 0.*'{cell}'"):
            model.predict(row.assign(**{name: cell}))


def test_a_warm_start_keeps_the_formats_that_its_rows_do_not_show():
    table = books(200).assign(
        price=['1.250', '12.500'] * 100, tags=[['C'], ['C++']] * 100
    )
    features = ['price', 'tags', 'rating']
    model = fit(table, features, formats={'price': ','})
    with pytest.raises(
        ValueError, match="'price'.*decimal mark.*column_kinds_"
    ):
        model.predict(from_table(table, features))
    kinds = model.column_kinds_ | {'rating': 'number'}
    assert_alike(model, from_table(table, features, kinds=kinds), table)
    schema, later = model.schema_, table[:15].assign(price=950, rating=None)
    later['tags'] = [['go'], ['rust'], ['zig']] * 5
    model.set_params(warm_start=True).fit(
        from_table(later, features, label='genre')
    )
    assert model.schema_ == schema


def test_no_fit_ignores_a_column_that_has_filled():
    table, features = books(100), ['price', 'note']
    model = fit(table.assign(note=None), features)
    options = {'label': 'genre', 'kinds': model.column_kinds_}
    data = from_table(table.assign(note=table.title), features, **options)
    assert_alike(model, data, table)
    with pytest.raises(ValueError, match="'note' has values"):
        quick(ColdStartClassifier).fit(data)
    data = from_table(table.assign(note=table.rating), features, **options)
    model.set_params(warm_start=True).fit(data)
    assert model.column_kinds_['note'] == 'number'


@pytest.mark.parametrize(
    'old, new',
    [
        (['01', '10'], [1, 10]),
        ([True, False], ['true', 'false']),
        ([0.5, 1], ['0.5', '1.0']),
    ],
)
def test_labels_are_scored_in_any_spelling(old, new):
    table = pd.DataFrame({'a': [0, 1] * 50, 'genre': old * 50})
    model, later = fit(table, ['a'], epochs=20), table.assign(genre=new * 50)
    assert model.score(later, later.genre) == 1
    assert model.score(from_table(later, ['a'], label='genre')) == 1
    with pytest.raises(ValueError, match="None of the labels, such as .'x'"):
        model.score(table, ['x'] * 100)


def test_joined_text_is_refused_where_the_fit_had_lists():
    table = books(100)
    model = fit(table, ['price'], relations=['tags'])
    with pytest.raises(ValueError, match="'tags'.*fitted on lists"):
        model.predict(table.assign(tags=table.tags.str.join(', ')))


@pytest.mark.parametrize('as_frame', [False, True])
def test_the_local_hour_counts_in_any_unit_and_zone(as_frame):
    seconds = np.random.default_rng(0).integers(3e7, size=900)
    times = pd.to_datetime(seconds + 1.6e9, unit='s', utc=True)
    times = times.tz_convert('Europe/Berlin')
    table = pd.DataFrame({'at': times, 'genre': times.hour % 3})
    old, new = table[:700], table[700:]
    model = fit(old, old[['at']] if as_frame else ['at'], epochs=30)
    assert model.score(new, new.genre) > 0.95
    for other in (
        new['at'].dt.as_unit('ms'),
        new['at'].dt.tz_localize(None),
        new['at'].dt.tz_convert('UTC'),
    ):
        assert_alike(model, new.assign(at=other), new)


def test_times_whose_local_clock_is_unknown_are_refused():
    table = books(100)
    times = table.published.dt.tz_localize('Europe/Berlin')
    model = fit(table.assign(published=times.astype(str)), ['published'])
    for zone in ('UTC', 'Asia/Tokyo'):
        with pytest.raises(ValueError, match='is in UTC.*local times'):
            model.predict(table.assign(published=times.dt.tz_convert(zone)))
    with pytest.raises(ValueError, match='1582070400000, which is no date'):
        model.predict(table.assign(published=1582070400000))
    data = Data(x=table[['price', 'published']], y=torch.arange(100) % 2)
    data.update({'num_nodes': 100, 'edge_index': torch.zeros(2, 0).long()})
    with pytest.raises(ValueError, match="dates.*'from_table'"):
        quick(ColdStartClassifier).fit(data)


@pytest.mark.parametrize('width', [32, 65])
def test_many_named_measurements_are_no_embedding(width):
    x = np.random.default_rng(0).normal(size=(2000, width))
    table = pd.DataFrame(x).add_prefix('c').assign(genre=abs(x[:, 0]) > 1)
    model = fit(table[:1500], list(table)[:-1], epochs=20)
    assert model.score(table[1500:], table.genre[1500:]) > 0.93


@pytest.mark.parametrize('features', [['signed'], None])
def test_a_lone_flag_is_learned(features):
    table = books(200).assign(genre=lambda t: t.signed)
    x = table[['signed']]
    assert fit(table, features or x, epochs=20).score(x, table.genre) == 1


def test_a_later_table_may_spell_its_classes_in_another_case():
    table = books(300)
    model = fit(table, ['title'], relations='author')
    later = table.assign(genre=table.genre.str.title())
    assert model.score(later, later.genre) == model.score(table, table.genre)
    data = from_table(later, ['title'], label='genre', relations='author')
    model.set_params(warm_start=True).fit(data)
    assert model.class_names_ == ['crime', 'poetry', 'travel']


def test_a_single_tag():
    table = books(300).assign(genre=lambda t: [['new'] * s for s in t.signed])
    data = ColdStartSplit(seed=0)(from_table(table, ['signed'], label='genre'))
    model = quick(ColdStartClassifier, epochs=20).fit(data)
    assert model.predict_frame(table).prediction.tolist() == list(table.genre)
    assert model.score(table, table.genre) == model.score(data) == 1
    (metric,) = list(cold_start_report(model, data).metrics.values())[:1]
    assert metric.model == metric.features_only == 1


def one_author_a_row():
    table = books(300).assign(author=[f'a{i}' for i in range(300)], price=1.0)
    return table, from_table(
        table, ['country'], label='genre', relations='author'
    )


def test_a_fit_without_a_split_learns_from_every_row():
    table, data = one_author_a_row()
    model = ColdStartClassifier(0, epochs=20).fit(data)
    known, unknown = (
        model.predict_proba(table.assign(author=author))
        for author in (table.author, 'nobody')
    )
    assert (known != unknown).any(1).all()
    assert model.seen_.find(Graph(data), torch.arange(300)).all()
    assert 'val_score' in model.history_[-1]


def test_a_second_fit_resumes_and_a_stopped_one_is_not_repeated(
    tmp_path, monkeypatch
):
    data = from_table(books(200), ['title'], target='rating')
    path, finish = tmp_path / 'fit.pt', ColdStartRegressor._finish

    def interrupt(self, job, *rest):
        if job.validated:
            raise KeyboardInterrupt
        finish(self, job, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(ColdStartRegressor, '_finish', interrupt)
        quick(ColdStartRegressor).fit(data, callback=lambda record: True)
        with pytest.raises(KeyboardInterrupt):
            quick(ColdStartRegressor).fit(data, checkpoint=path)
    assert len(list(tmp_path.iterdir())) == 2
    resumed = quick(ColdStartRegressor).fit(data, checkpoint=path)
    assert same_weights(resumed, quick(ColdStartRegressor).fit(data))
    assert not list(tmp_path.iterdir())
