"""Each kind of column, against literal values."""

from datetime import date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from torch_geometric_cold.data import Graph, from_table

NAN = np.nan


def column(cells):
    typed = isinstance(cells, pd.Index | pd.Series)
    return pd.DataFrame(
        {'a': cells if typed else pd.Series(cells, dtype=object)}
    )


def matrix(cells, **options):
    (modality,) = Graph(
        from_table(column(cells), ['a'], **options)
    ).modalities.values()
    return modality.source


def token_sets(cells, **options):
    x = matrix(cells, **options)
    return [set(part.tolist()) for part in x.col.split(x.ptr.diff().tolist())]


def relation(cells, **options):
    """Each row's entities."""
    data = from_table(
        column(cells), np.ones((len(cells), 1)), relations='a', **options
    )
    row, entity = data['item', 'a'].edge_index
    return [
        {data['a'].node_id[i] for i in entity[row == place]}
        for place in range(len(cells))
    ]


def labels(cells, **options):
    store = from_table(
        column(cells), np.ones((len(cells), 1)), label='a', **options
    )['item']
    return store.y.tolist(), store.get('class_names')


@pytest.mark.parametrize(
    'cells, expected',
    [
        (['13,6', '950', '1.250', ''], [13.6, 950, 1250, NAN]),
        (['1,249.50', '1,000', '7'], [1249.5, 1000, 7]),
        (['1.250.000', '1.250'], [1_250_000, 1250]),
        (['1.250', '0.500', '950'], [1.25, 0.5, 950]),
        (['1.250', '2.375'], [1.25, 2.375]),
        (['$1249.50', '-$3', '($4.50)', '8'], [1249.5, -3, -4.5, 8]),
        (['1\xa0234,5 €', '\u22122,0 €', '3-'], [1234.5, -2, -3]),
        (["1'234.50", '12,34,567.5', '1e-3'], [1234.5, 1_234_567.5, 0.001]),
        (['12%', '7.5 %', 'NA', '-'], [12, 7.5, NAN, NAN]),
        (['2,5', 1.253, Decimal('7.00'), b'4', True], [2.5, 1.253, 7, 4, 1]),
        (['1 days 02:00:00', '-1 days +23:59:59.5'], [93_600, -0.5]),
        ([timedelta(hours=26), None], [93_600, NAN]),
    ],
)
def test_numbers(cells, expected):
    np.testing.assert_array_equal(matrix(cells)[:, 0], expected)


def test_a_given_format_settles_what_no_cell_does():
    assert matrix(['950', '1.250'], formats={'a': ','})[1] == 1250
    assert matrix(['950', '1.250'], formats={'a': '.'})[1] == 1.25
    for format, month in (('%d/%m/%y', 2), ('%m/%d/%y', 1)):
        assert matrix(['01/02/03 10:00'], formats={'a': format})[0, 1] == month
    assert matrix(['1_2024_5'], formats={'a': '%d_%Y_%m'})[0, 1] == 5
    with pytest.raises(ValueError, match=r"'formats' names \['b'\]"):
        matrix([1], formats={'b': ','})


@pytest.mark.parametrize(
    'cells',
    [
        ['5 Mar 2024', '25 Sept 2021'],
        ['05-Mar-24', '25-SEP-21'],
        ['March 5, 2024', 'Saturday, September 25th, 2021'],
        ['5/3/2024', '25/9/2021'],
        ['3/5/24', '9/25/21'],
        ['05.03.2024', '25.09.2021'],
        ['2024-03-05T00:00:00+01:00', '2021-09-25 00:00:00+02:00'],
        [date(2024, 3, 5), datetime(2021, 9, 25)],
        pd.to_datetime(['2024-03-05', '2021-09-25']).as_unit('s'),
        pd.to_datetime(['2024-03-05', '2021-09-25']).tz_localize(
            'Europe/Berlin'
        ),
    ],
)
def test_days(cells):
    """A Tuesday and a Saturday."""
    assert matrix(cells).tolist() == [[19_787, 3, 2], [18_895, 9, 6]]


@pytest.mark.parametrize(
    'cell, offset',
    [
        ('13/1/1970 6:00 PM', 0),
        ('1970-01-13T18:00:00.000Z', 0),
        ('Tue, 13 Jan 1970 18:00:00 -0330', -3.5),
        ('13/Jan/1970:18:00:00 +01', 1),
        (pd.Timestamp('1970-01-13 18:00', tz='Asia/Tokyo'), 9),
    ],
)
def test_features_follow_the_local_clock_and_time_the_instant(cell, offset):
    store = from_table(pd.DataFrame({'a': [cell]}), ['a'], time='a')['item']
    assert store.x.tolist() == [[12.75, 1, 2, 18]]
    assert store.time.item() == 3600 * (12 * 24 + 18 - offset)


@pytest.mark.parametrize(
    'cells',
    [
        [[0.5, -1.0], None, [2.0, NAN]],
        [np.float32([0.5, -1]), [], torch.tensor([2, NAN])],
        ['[0.5, -1.0]', '[]', '[2, null]'],
        ['[ 0.5\n -1. ]', 'n/a', '[ 2.  nan]'],
        ['[np.float64(0.5), np.float64(-1.0)]', '', '(2.0, None)'],
    ],
)
def test_vectors(cells):
    np.testing.assert_array_equal(
        matrix(cells), [[0.5, -1], [NAN, NAN], [2, NAN]]
    )


def test_whole_numbers_are_a_vector_where_they_cannot_be_ids():
    for cells in ([[3, -1], [2, 5]], [[0, 0, 1], [4, 1, 4]]):
        assert matrix(cells).tolist() == cells
    assert matrix([[3, 5]], kinds={'a': 'vector'}).tolist() == [[3, 5]]
    assert token_sets([[3, 5], [5]])[0] > token_sets([[3, 5], [5]])[1]


@pytest.mark.parametrize(
    'write',
    [
        repr,
        lambda items: repr(tuple(items)),
        lambda items: repr(set(items)),
        lambda items: str(np.array(items)),
        lambda items: repr(list(np.array(items))),
        lambda items: pd.Series(items, dtype=object).to_json(orient='values'),
    ],
)
def test_lists_as_text(write):
    lists = [["O'Neil, Jr.", 'a "b"'], [], ['é/😀'], ['C:\\x', 'é/😀']]
    texts = list(map(write, lists))
    assert relation(texts) == list(map(set, lists))
    assert token_sets(texts) == token_sets(lists)
    assert labels(texts) == labels(lists)


def test_brackets_in_text_make_no_list():
    assert relation(['[REC]', '(500)', '[1] a']) == [
        {'[REC]'},
        {'(500)'},
        {'[1] a'},
    ]
    assert relation(['{a,"b c"}', '[a]'], separator=',') == [
        {'a', 'b c'},
        {'a'},
    ]


@pytest.mark.parametrize('mark', [', ', ';', '|', ' / '])
def test_joined_values_are_refused_until_split_or_kept(mark):
    cells = [mark.join(pair) for pair in ('ab', 'bc', 'ca')]
    for read in (relation, labels):
        with pytest.raises(ValueError, match='separator=.*kinds='):
            read(cells)
    assert relation(cells, separator=mark.strip())[0] == {'a', 'b'}
    assert relation(cells, kinds={'a': 'category'})[0] == {cells[0]}
    assert labels(cells, kinds={'a': 'category'}) == ([0, 1, 2], cells)


@pytest.mark.parametrize(
    'cells',
    [
        ['1,000 to 5,000', 'over 5,000', 'under 1,000'],
        ['Apple', 'Apple, Inc.', 'Tesla, Inc.'],
        ['(10,20]', '(20,30]', '[0,10]'],
    ],
)
def test_classes_that_only_resemble_lists(cells):
    assert labels(cells) == ([0, 1, 2], cells)


def test_arrow_types_that_hide_their_values():
    months = pd.period_range('2024-01', periods=2, freq='M')
    table = pa.Table.from_pandas(pd.DataFrame({'month': months}))
    table = table.append_column(
        'tags', pa.array([['a'], ['b']], pa.list_(pa.string_view()))
    )
    data = from_table(table, ['tags'], relations=['month', 'tags'])
    assert data['month'].node_id == ['2024-01', '2024-02']
    assert data['tags'].node_id == ['a', 'b']


def test_a_tree_is_no_log_of_interactions():
    tree = pd.DataFrame({'user': range(99), 'parent': np.arange(99) // 3})
    assert from_table(tree, ['parent'], edges=tree).num_edges == 197


def test_names_with_commas_are_whole():
    cells = [
        f'{a}, {b}' for a in ('Men', 'Women') for b in ('bags', 'hats', 'shoes')
    ]
    assert relation(cells) == [{cell} for cell in cells]
    assert labels(cells)[1] == cells


@pytest.mark.parametrize(
    'same',
    [
        ('00042', 42),
        (Decimal('7.00'), 7),
        (b'7', 7.0),
        ("b'7'", 7),
        ('250.10', 250.1),
        ('true', True),
        (pd.Timestamp('2024-03-05'), '2024-03-05'),
        (UUID(int=1), str(UUID(int=1))),
    ],
)
def test_a_reader_does_not_change_an_entity_or_a_category(same):
    for read in (relation, lambda c: token_sets(c, kinds={'a': 'category'})):
        first, second, other = read([*same, 'other'])
        assert first == second != other


def test_values_that_one_column_tells_apart_stay_apart():
    assert relation(['007', '7']) == [{'007'}, {'7'}]
    first, second = token_sets(['3.1', '3.10'], kinds={'a': 'category'})
    assert first.isdisjoint(second)
    found = token_sets([['C'], ['C++'], ['c#'], ['c', 'C#']])
    assert len(found[0] | found[1] | found[2]) == 3
    assert found[3] == found[0] | found[2]


def test_classes_that_differ_only_by_case():
    for cells in (['drama', 'Drama'], [['drama'], ['Drama']]):
        with pytest.raises(
            ValueError, match="'Drama' and 'drama'|'drama' and 'Drama'"
        ):
            labels(cells)
    assert labels(['a', 'A'], kinds={'a': 'category'}) == ([1, 0], ['A', 'a'])


def test_edges_find_ids_that_lost_their_zeros():
    edges = pd.DataFrame({'from': [1], 'to': [42]})
    data = from_table(
        column(['001', '042']), np.ones((2, 1)), id='a', edges=edges
    )
    assert data['to'].edge_index.tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    'names, users',
    [(['user_id', 'item_id', 'rating'], 100), (['a', 'b', 'c'], 40)],
)
def test_interactions_are_no_edges(names, users):
    rng = np.random.default_rng(0)
    log = pd.DataFrame(
        rng.integers(1, [users + 1, 101, 6], (900, 3)), columns=names
    )
    items = pd.DataFrame({'id': range(1, 101), 'a': 1.0})
    with pytest.raises(ValueError, match="interactions.*'from_tables'"):
        from_table(items, ['a'], id='id', edges=log)
    log.columns = ['source', 'target', 'weight']
    assert from_table(items, ['a'], id='id', edges=log).num_edges > 900


def test_short_text_has_character_ngrams():
    def store(texts):
        return from_table(column(texts), ['a'], kinds={'a': 'text'})['item']

    # ' ca', 'cat', 'at ', ' cat' and 'cat ', of which 'cats' has three.
    row, col = store(['cat', 'Cats', 'dog'] * 10).ngrams_a.indices()
    cat, cats, dog = (set(col[row == i].tolist()) for i in range(3))
    assert (len(cat), len(cat & cats), len(cat & dog)) == (5, 3, 0)
    long = 'a b c d e f g h cat'
    assert 'ngrams_a' in store([long] * 29)
    assert 'ngrams_a' not in store([long] * 30)
    table, kinds = column(['cat'] * 30).assign(b=long), {'a': 'text'}
    for features, has in ((['a', 'b'], False), ({'a': 'a', 'b': 'b'}, True)):
        found = from_table(table, features, kinds=kinds)['item']
        assert ('ngrams_a' in found) == has
