import pytest
import torch
from torch_geometric.data import HeteroData
from torch_geometric.transforms import AddMetaPaths, ToUndirected

from helpers import (
    FORMS,
    adjacency,
    graph,
    in_form,
    mask,
    path,
    quick,
    random_graph,
    whole_graph,
)
from torch_geometric_cold import ColdStartClassifier
from torch_geometric_cold.transforms import (
    ColdStartSplit,
    HighOrderProximity,
    MultiHopTokens,
)


def sizes(data):
    return [
        int(data[f'{name}_mask'].sum())
        for name in ('train', 'val', 'test', 'cold')
    ]


def test_sizes(device):
    data = whole_graph(100).to(device)
    out = ColdStartSplit()(data)
    assert sizes(out) == [80, 10, 10, 20]
    assert out.cold_mask.device == data.y.device
    assert sizes(ColdStartSplit(1, 3, 0.2)(data)) == [20, 1, 3, 4]
    with pytest.raises(ValueError, match='leave none'):
        ColdStartSplit(0.7, 0.7)(data)
    for bad in (-1, -0.1, 1.5, torch.nan, '10%'):
        with pytest.raises(ValueError, match='num_val'):
            ColdStartSplit(bad)


def test_unlabelled_nodes_are_in_no_split():
    data = whole_graph(100)
    data.y[::2] = -1
    out = ColdStartSplit()(data)
    assert torch.equal(
        out.train_mask | out.val_mask | out.test_mask, data.y >= 0
    )


@pytest.mark.parametrize('y', [None, -1, torch.nan])
def test_a_graph_without_labels_is_split_whole(y):
    data = whole_graph(100)
    labels, data.y = data.y, y and torch.full((100,), y)
    out = ColdStartSplit(0.1, 0.2)(data)
    assert sizes(out) == [70, 10, 20, 30]
    assert torch.equal(out.val_mask | out.test_mask, out.cold_mask)
    assert quick(ColdStartClassifier).fit(out, labels).score(out, labels) > 0.5


@pytest.mark.parametrize('first', [MultiHopTokens, HighOrderProximity])
@pytest.mark.parametrize('form', ['flat', 'hetero'])
def test_refuses_to_follow_a_mixing_transform(first, form):
    data = first()(in_form(path(x=torch.ones(3, 1)), form))
    data = type(data).from_dict(data.to_dict())
    with pytest.raises(ValueError, match=f"before '{first.__name__}'"):
        ColdStartSplit()(data)


def test_by_time():
    data = graph(
        [],
        y=torch.tensor([0, 0, -1, 1, 1, 0]),
        year=torch.tensor([torch.nan, 1, 9, 5, torch.nan, 8]),
    )
    out = ColdStartSplit(1, 2, time_attr='year')(data)
    assert torch.equal(out.cold_mask, mask([2, 3, 5], 6))
    assert torch.equal(out.test_mask, mask([5], 6))
    assert torch.equal(out.val_mask, mask([3], 6))
    with pytest.raises(ValueError, match="Only 4 nodes have a 'year'"):
        ColdStartSplit(2, 3, time_attr='year')(data)
    with pytest.raises(ValueError, match="no attribute 'yaer'"):
        ColdStartSplit(time_attr='yaer')(data)


def ratings():
    """Users 0 to 3 start at 1, 2, 5 and 7."""
    data = HeteroData()
    data['user'].x, data['film'].num_nodes = torch.ones(5, 1), 2
    data['user', 'film'].edge_index = torch.tensor(
        [[0, 1, 0, 2, 1, 3, 0], [0, 0, 1, 1, 1, 0, 0]]
    )
    data['user', 'film'].time = torch.tensor([1, 2, 4, 5, 5, 7, 8])
    data['film', 'film'].edge_index = torch.tensor([[0, 1], [1, 0]])
    data['film', 'film'].edge_time = torch.tensor([6.0, torch.nan])
    return data


def test_a_split_by_time_drops_every_later_edge():
    data = ratings()
    out = ColdStartSplit(1, 1, time_attr='time')(data)
    assert torch.equal(out['user'].val_mask, mask([2], 5))
    assert torch.equal(out['user'].test_mask, mask([3], 5))
    assert out['user', 'film'].time.tolist() == [1, 2, 4]
    assert out['user', 'film'].edge_index.tolist() == [[0, 1, 0], [0, 0, 1]]
    assert out['film', 'film'].edge_index.tolist() == [[1], [0]]
    assert data['user', 'film'].num_edges == 7

    data['user'].time = torch.tensor([0, 0, 0, 3, 6])
    out = ColdStartSplit(1, 1, time_attr='time')(data)
    assert out['user', 'film'].time.tolist() == [1, 2]
    data['user'].time = data['user'].time - 1990
    del data['film', 'film']
    with pytest.raises(ValueError, match='two scales'):
        ColdStartSplit(1, 1, time_attr='time')(data)


@pytest.mark.parametrize(
    'convert',
    [
        lambda time: time + 1_700_000_000_000,
        lambda time: time.numpy().astype('datetime64[D]'),
    ],
)
def test_times_keep_their_digits_and_cut_a_mirror_too(convert):
    data, back = ratings(), ('film', 'rev_to', 'user')
    del data['film', 'film']
    forward = data['user', 'film']
    forward.time = convert(forward.time)
    data[back].edge_index = forward.edge_index.flip(0)
    out = ColdStartSplit(1, 1, time_attr='time')(data)
    assert out['user', 'film'].edge_index.tolist() == [[0, 1, 0], [0, 0, 1]]
    assert out[back].edge_index.tolist() == [[0, 0, 1], [0, 1, 0]]
    data[back].edge_index = data[back].edge_index.flip(1)
    with pytest.raises(ValueError, match="lacks its 'time'"):
        ColdStartSplit(1, 1, time_attr='time')(data)


def test_an_edge_without_time_or_weight_makes_no_node_old():
    data = ratings()
    data['user', 'film'].update(
        {
            'edge_index': torch.tensor([[0, 1, 2, 3, 2, 3], [0] * 6]),
            'time': torch.tensor([1, 2, 3, 4, torch.nan, 0]),
            'edge_weight': torch.tensor([1, 1, 1, 1, 1, 0.0]),
        }
    )
    out = ColdStartSplit(1, 1, time_attr='time')(data)
    assert torch.equal(out['user'].cold_mask, mask([2, 3], 5))


@pytest.mark.parametrize('name', ['time', 'edge_time'])
def test_a_flat_graph_may_have_times_on_its_edges_alone(name):
    pairs, time = [(0, 1), (1, 2), (2, 3), (0, 2), (3, 0)], [1, 2, 3, 4, 5]
    data = graph(pairs, 4, **{name: torch.tensor(time)})
    out = ColdStartSplit(0, 1, time_attr='time')(data)
    assert torch.equal(out.cold_mask, mask([3], 4))
    assert out.edge_index.tolist() == [[0, 1], [1, 2]]


def test_as_many_edges_as_nodes_and_classes():
    data = graph(
        [(0, 1), (1, 2), (2, 3), (3, 0)],
        4,
        edge_attr=torch.arange(4),
        edge_type=torch.tensor([0, 1, 1, 0]),
        y=torch.arange(4),
        class_names=list('abcd'),
        test_mask=mask([1], 4),
    )
    out = ColdStartSplit(from_masks=True)(data)
    assert out.edge_attr.tolist() == [2, 3] and out.edge_type.tolist() == [1, 0]
    assert out.y.tolist() == [0, 1, 2, 3] and out.class_names == list('abcd')


def test_every_edge_type_loses_its_cold_edges():
    data = HeteroData()
    data['film'].update({'x': torch.ones(3, 1), 'test_mask': mask([2], 3)})
    data['actor'].num_nodes = 3
    data['film', 'actor'].edge_index = torch.tensor([[0, 2, 1], [2, 0, 2]])
    data = ToUndirected()(data)
    out = ColdStartSplit(from_masks=True)(data)
    assert out['film', 'actor'].edge_index.tolist() == [[0, 1], [2, 2]]
    assert out['actor', 'film'].edge_index.tolist() == [[2, 2], [0, 1]]

    through_films = AddMetaPaths([[('film', 'actor'), ('actor', 'film')] * 2])
    with pytest.raises(ValueError, match="before 'AddMetaPaths'"):
        ColdStartSplit()(through_films(data))


@pytest.mark.parametrize('form', FORMS)
@pytest.mark.parametrize('seed', range(12))
def test_against_dense_maths(seed, form):
    data = random_graph(seed)
    out = ColdStartSplit(1, 2, seed=seed)(in_form(data, form))
    warm = ~out.node_stores[0].cold_mask
    assert torch.equal(warm, ~ColdStartSplit(1, 2, seed=seed)(data).cold_mask)
    torch.testing.assert_close(
        adjacency(out), adjacency(data) * warm * warm[:, None]
    )
