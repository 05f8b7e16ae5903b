"""What every transform promises."""

import pytest
import torch
import torch_geometric.transforms as T
from torch_geometric.data import Batch, HeteroData

from helpers import (
    FORMS,
    adjacency,
    assert_same_graph,
    graph,
    in_form,
    mask,
    path,
    random_graph,
    small_graph,
)
from torch_geometric_cold.data import Graph
from torch_geometric_cold.transforms import (
    ColdStartSplit,
    EdgeNoise,
    HideModalities,
    HighOrderProximity,
    MultiHopTokens,
)

ON_EDGES = [
    ColdStartSplit(1, 1, seed=0),
    EdgeNoise(0.3, 0),
    HighOrderProximity(),
    MultiHopTokens(),
]
on_edges = pytest.mark.parametrize(
    'transform', ON_EDGES, ids=lambda t: type(t).__name__
)


@on_edges
@pytest.mark.parametrize('form', FORMS)
def test_input_is_untouched_and_its_form_kept(transform, form):
    data = in_form(random_graph(7), form)
    out = transform(data)
    assert_same_graph(data, in_form(random_graph(7), form))
    given, made = (d.edge_stores[0].get('adj_t') for d in (data, out))
    assert type(made) is type(given)
    assert getattr(made, 'layout', None) == getattr(given, 'layout', None)


@on_edges
def test_int32_indices(transform):
    data = graph(
        [(0, 0), (61356, 47296), (5, 61356), (9, 7)], x=torch.ones(70_000, 1)
    )
    expected = transform(data)
    data.edge_index = data.edge_index.int()
    out = transform(data)
    out.edge_index = out.edge_index.long()
    assert_same_graph(out, expected)


@on_edges
def test_no_edges(transform):
    out = transform(
        graph([], x=torch.ones(4, 1), edge_type=torch.zeros(0).long())
    )
    assert out.edge_index.shape == (2, 0)
    assert out.edge_index.dtype == out.edge_type.dtype == torch.long


@pytest.mark.parametrize('transform', [*ON_EDGES, HideModalities()])
def test_batches_are_refused(transform):
    with pytest.raises(ValueError, match='before batching'):
        transform(Batch.from_data_list([random_graph(1), random_graph(2)]))


@pytest.mark.parametrize(
    'make',
    [
        lambda seed: ColdStartSplit(seed=seed),
        lambda seed: EdgeNoise(0.5, seed),
        HideModalities,
    ],
)
def test_seeds(make):
    data, state = small_graph(), torch.get_rng_state()
    assert_same_graph(make(5)(data), make(5)(data))
    assert torch.equal(state, torch.get_rng_state())
    with pytest.raises(AssertionError):
        assert_same_graph(make(5)(data), make(6)(data))

    first, second = make(None)(data), make(None)(data)
    torch.set_rng_state(state)
    assert_same_graph(make(None)(data), first)
    with pytest.raises(AssertionError):
        assert_same_graph(first, second)


@on_edges
@pytest.mark.parametrize(
    'change, message',
    [
        (
            {'edge_type': torch.zeros(3).long()},
            "'edge_type' has shape .3. for 4",
        ),
        ({'edge_weight': torch.ones(5)}, "'edge_weight' has shape"),
        ({'edge_weight': torch.tensor([1, -2.0, 1, 1])}, 'negative.*-2'),
        ({'edge_weight': torch.tensor([1, torch.nan, 1, 1])}, 'non-finite'),
        (
            {'edge_index': torch.tensor([[0], [3]])},
            'index 3, which is out of range',
        ),
        ({'edge_index': torch.tensor([[-1], [0]])}, 'index -1'),
        ({'edge_index': torch.zeros(3, 2).long()}, 'shape .2, edges.'),
        ({'num_nodes': 2**40}, 'limit'),
    ],
)
def test_bad_graphs(transform, change, message):
    with pytest.raises(ValueError, match=message):
        transform(path(x=torch.ones(3, 1)).update(change))


def test_node_types():
    data = HeteroData()
    data['film'].x, data['actor'].x = torch.ones(2, 1), torch.ones(2, 1)
    data['film', 'actor'].edge_index = torch.tensor([[0, 1], [0, 0]])
    with pytest.raises(ValueError, match="Pass 'node_type'"):
        MultiHopTokens()(data)
    with pytest.raises(ValueError, match="no node type 'flim'"):
        MultiHopTokens(node_type='flim')(data)
    data['film'].y = torch.tensor([0, 1])
    assert 'x_hops' in MultiHopTokens()(data)['film']
    for transform in (EdgeNoise(0.5), HighOrderProximity()):
        with pytest.raises(ValueError, match='no direct view'):
            transform(data)


@pytest.mark.parametrize('seed', range(8))
def test_relabelling_only_relabels(seed):
    data = random_graph(seed)
    data.test_mask = mask([1], data.num_nodes)
    order = torch.randperm(data.num_nodes)
    moved = data.clone().update(
        {key: data[key][order] for key in ('x', 'y', 'test_mask')}
    )
    moved.edge_index = order.argsort()[data.edge_index]

    pipeline = T.Compose(
        [
            ColdStartSplit(from_masks=True),
            MultiHopTokens(),
            HighOrderProximity(3, True),
        ]
    )
    out, out_moved = pipeline(data), pipeline(moved)
    torch.testing.assert_close(out.x_hops[order], out_moved.x_hops)
    torch.testing.assert_close(
        adjacency(out)[order][:, order], adjacency(out_moved)
    )


def test_repr_lists_every_argument():
    assert repr(HighOrderProximity(3, top_k=2)) == (
        'HighOrderProximity(order=3, normalize=False, add_self_loops=False, '
        'top_k=2, node_type=None)'
    )


def test_an_incoming_relation_is_a_view_unless_it_is_a_reverse():
    data = HeteroData()
    data['item'].x = torch.ones(3, 1)
    data['item', 'sold_by', 'user'].edge_index = torch.tensor([[0, 1], [1, 0]])
    data['user', 'sells', 'item'].edge_index = torch.tensor([[0, 1], [1, 0]])
    data['user', 'bought', 'item'].edge_index = torch.tensor([[0, 0], [1, 2]])
    assert list(Graph(data).views) == [
        'item__sold_by__user',
        'user__bought__item',
    ]


@pytest.mark.parametrize(
    'transform', ON_EDGES[1:], ids=lambda t: type(t).__name__
)
def test_isolated_nodes_survive_batching(transform):
    out = transform(graph([(0, 1)], both_ways=True, x_text=torch.ones(5, 1)))
    batch = Batch.from_data_list([out, out])
    assert out.num_nodes == 5 and set(batch.edge_index[0].tolist()) == {
        0,
        1,
        5,
        6,
    }


@pytest.mark.parametrize(
    'y', [torch.randn(10), torch.eye(10, 3), torch.arange(10) - 5.0]
)
def test_a_split_takes_numbers_and_tags(y):
    y = y.index_fill(0, torch.tensor(0), torch.nan)
    out = ColdStartSplit(2, 2)(graph([], 10, y=y))
    assert (out.train_mask | out.val_mask | out.test_mask).tolist() == [
        False
    ] + [True] * 9
