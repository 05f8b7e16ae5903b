import pandas as pd
import pyarrow as pa
import pytest

from helpers import assert_same_graph, books
from torch_geometric_cold.data import (
    from_table,
    from_tables,
    load_graph,
    save_graph,
)

USERS = pd.DataFrame({'id': ['007', '8', 'NA'], 'age': [30, 40, 50]})
FILMS = pd.DataFrame({'id': [5, 6], 'year': [1990, 2000], 'fans': [[8, 7], []]})
LOG = pd.DataFrame(
    {
        'user': [7, 'NA', None, 7],
        'film': [6, 5, 5, 6],
        'stars': ['4,5', '3', '1', '2'],
        'day': ['1970-01-02', '1970-01-03', None, '1970-01-04'],
    }
)
RATES = 'user', 'rates', 'film'
NODES = {
    'user': {'table': USERS, 'id': 'id', 'features': ['age']},
    'film': {'table': pa.table(FILMS), 'id': 'id'},
}


def rates(**changes):
    return {
        RATES: {'table': LOG, 'source': 'user', 'target': 'film', **changes}
    }


def test_edges_keep_their_repeats_weights_and_times(tmp_path):
    data = from_tables(NODES, rates(weight='stars', time='day'))
    save_graph(data, tmp_path / 'graph.pt')
    data = load_graph(tmp_path / 'graph.pt')
    assert data.edge_types == [RATES] and 'x' not in data['film']
    assert data[RATES].edge_index.tolist() == [[0, 2, 0], [1, 0, 1]]
    assert data[RATES].edge_weight.tolist() == [4.5, 3, 2]
    assert data[RATES].time.diff().div(data[RATES].time[0]).tolist() == [1, 1]


def test_a_type_without_a_table_has_the_ids_that_are_named():
    data = from_tables({'user': NODES['user']}, rates())
    assert data['film'].node_id == [6, 5]
    assert data[RATES].edge_index.tolist() == [[0, 2, 0], [0, 1, 0]]


def test_a_relation_that_is_named_after_a_table_is_a_foreign_key():
    film = NODES['film'] | {'relations': {'user': 'fans'}}
    data = from_tables(NODES | {'film': film})
    assert data['user'].node_id == ['007', '8', 'NA']
    assert sorted(data['film', 'user', 'user'].edge_index[1].tolist()) == [0, 1]


def test_tables_share_the_values_of_a_relation():
    nodes = {
        name: {'table': pd.DataFrame({'tag': tags}), 'relations': ['tag']}
        for name, tags in (('a', ['x', 'y']), ('b', ['z', 'x']))
    }
    data = from_tables(nodes)
    assert data['tag'].node_id == ['x', 'y', 'z']
    assert data['b', 'tag', 'tag'].edge_index.tolist() == [[0, 1], [2, 0]]


@pytest.mark.parametrize('relations', [[], ['author']])
def test_one_table_gives_the_graph_of_from_table(relations):
    options = {
        'table': books(50),
        'features': ['title'],
        'relations': relations,
    }
    assert_same_graph(from_tables({'item': options}), from_table(**options))


@pytest.mark.parametrize(
    'nodes, edges, message',
    [
        (
            NODES,
            rates(source='film'),
            "'film' of .* 2 ids that the table 'user' lacks",
        ),
        (NODES, rates(weights='stars'), "perhaps 'time', 'weight'"),
        (NODES, {'rates': rates()[RATES]}, 'must be edge types'),
        (NODES, rates(target='movie'), "no column 'movie'"),
        ({'user': USERS}, None, 'must be a dict'),
        ({'user': {'table': USERS, 'id': 'x'}}, None, "In 'user'"),
        (NODES, None, "Nothing links to the table 'user'"),
        (NODES | {'user': {'table': USERS}}, rates(), "id='id'"),
    ],
)
def test_mistakes_are_named(nodes, edges, message):
    with pytest.raises((TypeError, ValueError), match=message):
        from_tables(nodes, edges)
