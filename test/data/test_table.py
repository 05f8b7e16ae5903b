import unicodedata

import numpy as np
import pandas as pd
import pytest
import torch

from helpers import BOOK_FEATURES, assert_same_graph, books
from torch_geometric_cold.data import Graph, from_table, load_graph, save_graph
from torch_geometric_cold.data.tables.words import words
from torch_geometric_cold.transforms import ColdStartSplit


def build(columns, **options):
    table = pd.DataFrame(columns)
    return from_table(table, np.ones((len(table), 2)), **options)


def neighbours(data):
    """For each view, the pairs i < j that it joins."""
    return [
        view.to_dense().triu(1).nonzero().tolist()
        for view in Graph(data).views.values()
    ]


@pytest.mark.parametrize('empty', [None, np.nan, '', ' ', pd.NA, []])
def test_empty_cells_join_nothing(empty):
    assert neighbours(
        build({'director': ['a', 'a', empty, empty]}, relations=['director'])
    ) == [[[0, 1]]]


@pytest.mark.parametrize(
    'same',
    [('Ann Lee', 'Ann\xa0Lee\xa0'), ('é', 'e\u0301'), (7, '7'), (7.0, 7)],
)
def test_spellings_of_one_value(same):
    assert neighbours(
        build(
            {'who': pd.Series([*same, 'other'], dtype=object)}, relations='who'
        )
    ) == [[[0, 1]]]


def test_several_columns_and_lists():
    columns = {
        'a1': ['x', 'y', 'z'],
        'a2': ['y', None, 'z'],
        'cast': [['x', 'y'], ('y',), np.array(['z', 'z'])],
        'director': ['p', 'q', 'x'],
    }
    for actors in (['a1', 'a2'], 'cast'):
        data = build(
            columns, relations={'actor': actors, 'director': 'director'}
        )
        assert neighbours(data) == [[[0, 1]], []]
        assert data['item', 'actor'].num_edges == 4


def test_ids_labels_and_times_survive_a_split_and_a_file(tmp_path):
    table = pd.DataFrame(
        {
            'id': ['a ', 'b', 'c', 'd'],
            'genre': ['war', '', 'art', 'war '],
            'date': ['2001-05-01', '2003-01-01', None, '2002-01-01T10:00'],
        },
        index=[9, 9, 2, 0],
    )
    data = from_table(
        table,
        {'text': np.ones((4, 2))},
        id='id',
        label='genre',
        time='date',
        missing={'text': np.array([True, False, False, False])},
    )
    save_graph(
        ColdStartSplit(1, 1, time_attr='time')(data), tmp_path / 'graph.pt'
    )
    store = load_graph(tmp_path / 'graph.pt')['item']
    assert store.node_id == ['a', 'b', 'c', 'd']
    assert store.class_names == ['art', 'war'] and store.y.tolist() == [
        1,
        -1,
        0,
        1,
    ]
    assert store.cold_mask.tolist() == [False, True, False, True]
    assert store.x_text_missing.tolist() == [True, False, False, False]


def test_edge_tables():
    pairs = pd.DataFrame(
        {'from': [10.0, 30, 10], 'to': ['30', '10', '20'], 'weight': [2, 2, 5]}
    )
    store = build({'id': [10, 20, 30]}, id='id', edges={'cites': pairs})[
        'cites'
    ]
    assert store.edge_index.tolist() == [[0, 0, 1, 2], [1, 2, 0, 0]]
    assert store.edge_weight.tolist() == [5, 2, 5, 2]
    assert (
        build(
            {'id': [10, 20, 30]}, id='id', edges=pairs, directed=True
        ).num_edges
        == 3
    )
    with pytest.raises(
        ValueError, match=r"ids that the table lacks, such as \['20'\]"
    ):
        build({'id': [10, 30]}, id='id', edges=pairs)


def test_a_popular_value_costs_one_edge_a_row():
    assert (
        build({'country': ['USA'] * 50_000}, relations=['country']).num_edges
        == 50_000
    )


@pytest.mark.parametrize(
    'columns, options, message',
    [
        (
            {'id': ['a', 'b', 'a ']},
            {'id': 'id'},
            r"repeated values, such as \['a'\]",
        ),
        ({'id': ['a', None]}, {'id': 'id'}, 'position 1, is empty'),
        ({'id': [2.0**60, 1]}, {'id': 'id'}, 'lost digits'),
        (
            {'genre': ['a']},
            {'label': 'gerne'},
            "no column 'gerne' .but has .'genre'",
        ),
        ({'id': [['a', 'b']]}, {'id': 'id'}, 'single values'),
        (
            {'p': np.arange(99) * 1.37},
            {'label': 'p'},
            "looks like numbers.*'target'",
        ),
        ({'p': np.arange(99) * 10}, {'label': 'p'}, 'looks like numbers'),
        (
            {'g': ['a|b', 'a', 'b', 'b|a']},
            {'label': 'g'},
            "tags.*separator='|'",
        ),
        (
            {'g': ['a, b', 'a', 'b', 'b, a']},
            {'label': 'g'},
            "tags.*separator=','",
        ),
        (
            {'g': [f'row {i}' for i in range(99)]},
            {'label': 'g'},
            'ids or free text',
        ),
        ({'cast': ['a|b', 'c|d']}, {'relations': 'cast'}, 'separator'),
        ({'a': ['x']}, {'label': 'a', 'relations': ['a']}, 'leak'),
        ({'day': ['01/02/2024']}, {'time': 'day'}, '01/02/2024.*to_datetime'),
        ({'a': [1]}, {'missing': {'txet': [True]}}, 'x_txet'),
    ],
)
def test_bad_tables(columns, options, message):
    with pytest.raises(ValueError, match=message):
        build(columns, **options)


def test_features_must_line_up():
    table = pd.DataFrame({'a': [1.0, 2.0]})
    with pytest.raises(ValueError, match='3 rows for 2 nodes'):
        from_table(table, torch.ones(3, 1))
    with pytest.raises(ValueError, match='another index'):
        from_table(table, table[::-1])
    assert from_table(table, table)['item'].x.tolist() == [[1], [2]]


def test_minus_one_is_never_a_class_by_accident():
    store = build({'y': [4, -1, 0]}, label='y')['item']
    assert store.y.tolist() == [4, -1, 0] and 'class_names' not in store
    with pytest.raises(ValueError, match='may be a class or mean unlabelled'):
        build({'y': [1, -1, 0]}, label='y')


def test_nullable_features():
    table = pd.DataFrame({'a': [1, 2], 'b': [0.5, None]}).convert_dtypes()
    assert from_table(table, table)['item'].x[0].tolist() == [1, 0.5]


@pytest.mark.parametrize(
    'weights', [pd.to_datetime(['2020-01-01']), ['high'], [None], [-1]]
)
def test_a_third_column_that_is_no_weight(weights):
    with pytest.raises(ValueError, match="'when'.*weight"):
        build(
            {'a': [1, 2]},
            edges=pd.DataFrame({'from': [0], 'to': [1], 'when': weights}),
        )


@pytest.mark.parametrize('column', ['label', 'target'])
def test_the_label_among_the_features(column):
    table = pd.DataFrame({'a': [1, 2], 'y': [0, 1]})
    for features in (table, ['a', 'y'], {'more': ['y']}):
        with pytest.raises(ValueError, match='would leak'):
            from_table(table, features, **{column: 'y'})


@pytest.mark.parametrize(
    'cells, kind',
    [
        ([1, 2.5, None], 'number'),
        (['1', '2e3', 'n/a'], 'number'),
        ([True, None, False], 'boolean'),
        (['Yes', 'no', ''], 'boolean'),
        (['2020-01-31', '2021-02-01T10:00Z', None], 'date'),
        (pd.to_datetime(['2020-01-31', None, None]), 'date'),
        (['01234', '99501', '10001'], 'category'),
        (['New York', 'New York', 'New York'], 'category'),
        (['The Long Goodbye', 'Brief Lives', 'Dune'], 'text'),
        (['中国好声音', '東京物語', 'ต้มยำกุ้ง'], 'text'),
        ([['a'], [], ['b', 'c']], 'list'),
        ([[0.5, 1.0], None, [2.0, 0.1]], 'vector'),
    ],
)
def test_kinds_are_inferred(cells, kind):
    assert Graph(
        from_table(pd.DataFrame({'a': cells}), ['a'])
    ).schema.kinds == {'a': kind}


@pytest.mark.parametrize(
    'cells, message',
    [
        (['1,234', '5', '7'], "'1,234'.*decimal mark.*formats="),
        (['1.2.10', '1.14.12'], "no dates, pass 'kinds'"),
        (['950', '1.250'], "'1.250'.*decimal mark.*formats="),
        (['$5', '$7.50', '€1'], "position 2, has '€1'"),
        (['1234567890'] * 9 + ['123456789X'], 'position 9.*kinds='),
        (['25/12/2016', '12/26/2016'], "position 1, has '12/26/2016'"),
        (['2023-02-28', '2023-02-30'], "position 1, has '2023-02-30'"),
        (['[0.5, 1.5]'] * 9 + ['[0.5]'], 'position 9, has 1 numbers'),
        (['[0.5 1.5 ... 2.5]'], "position 0, has '...'"),
        (['[3, 5]', '[7, 2]'], 'amounts or ids.*kinds='),
        ([1, 2, 3, 4, 'l2'], "position 4, has 'l2'"),
        (['01/02/2024', '03/04/2024'], 'day from the month.*formats='),
        ([1.0, np.inf], 'finite'),
    ],
)
def test_ambiguous_cells_are_refused_unless_their_kind_is_given(cells, message):
    table = pd.DataFrame({'a': cells})
    with pytest.raises(ValueError, match=message):
        from_table(table, ['a'])
    assert Graph(
        from_table(table, ['a'], kinds={'a': 'category'})
    ).schema.kinds == {'a': 'category'}


@pytest.mark.parametrize(
    'text, expected',
    [
        ('Ｓtraße, DÉJÀ-vu!', ['strasse', 'déjà', 'vu']),
        ('हिन्दी फ़िल्म', ['हिन्दी', 'फ़िल्म']),
        ('Tokyo 東京都', ['tokyo', '東', '京', '都', '東京', '京都']),
    ],
)
def test_words_in_any_script(text, expected):
    assert words(text) == [
        unicodedata.normalize('NFKC', word) for word in expected
    ]


def test_literal_columns():
    table = pd.DataFrame(
        {
            'day': ['1970-03-02T12:00', None],
            'n': [0, 7],
            'g': ['b|a', 'a'],
            't': [[], None],
        }
    )
    store = from_table(table, ['day', 'n'], label='g', separator={'g': '|'})[
        'item'
    ]
    expected = torch.tensor(
        [[60.5, 3, 1, 12, 0], [torch.nan] * 4 + [7]]
    ).double()
    torch.testing.assert_close(store.x, expected, equal_nan=True)
    assert store.y.tolist() == [[1, 1], [1, 0]] and store.class_names == [
        'a',
        'b',
    ]


def test_polars_and_arrow_give_the_same_graph():
    polars, arrow = (
        pytest.importorskip('polars'),
        pytest.importorskip('pyarrow'),
    )
    table = books(50)
    graphs = [
        from_table(
            t,
            BOOK_FEATURES,
            id='isbn',
            label='tags',
            time='published',
            relations=['author'],
        )
        for t in (table, polars.from_pandas(table), arrow.table(table))
    ]
    for other in graphs[1:]:
        assert_same_graph(other, graphs[0])


def test_a_cell_of_a_million_digits_is_read_as_a_short_one_is():
    """A pattern that backtracks would take hours here."""
    for digit in '01':
        table = pd.DataFrame({'a': [digit * 10**6 + 'x', 'b']})
        assert Graph(from_table(table, ['a'])).schema.kinds == {'a': 'category'}
        with pytest.raises(ValueError, match='no plain finite') as caught:
            from_table(table, ['a'], kinds={'a': 'number'})
        assert len(str(caught.value)) < 300
