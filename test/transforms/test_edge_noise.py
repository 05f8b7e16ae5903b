import pytest
import torch
from torch_geometric.data import Data

from helpers import FORMS, adjacency, graph, in_form, random_graph, small_graph
from torch_geometric_cold.transforms import EdgeNoise


def test_no_free_pair():
    with pytest.raises(ValueError, match='only 0 free pairs'):
        EdgeNoise(1.0)(graph([(0, 1)], 2, True))


@pytest.mark.parametrize('density', [0.02, 0.45])
@pytest.mark.parametrize('symmetric', [False, True])
def test_exact_count(density, symmetric, device):
    adj = (torch.rand(300, 300) < density).fill_diagonal_(False)
    if symmetric:
        adj = adj.triu() | adj.triu().t()
    count = round(0.9 * int(adj.sum()) / (1 + symmetric)) * (1 + symmetric)
    adj[7, 7] = True
    data = Data(edge_index=adj.nonzero().t(), num_nodes=300).to(device)
    out = adjacency(EdgeNoise(0.9)(data)).cpu()
    assert out.max() == 1 and out.sum() == adj.sum()
    assert out[~adj].sum() == count
    assert torch.equal(out.diagonal().bool(), adj.diagonal())
    assert torch.equal(out, out.t()) == symmetric


@pytest.mark.parametrize('allow_removed, pairs', [(False, 5), (True, 6)])
def test_free_pairs_are_drawn_evenly(allow_removed, pairs):
    total = sum(
        adjacency(EdgeNoise(1.0, seed, allow_removed)(graph([(1, 2)], 4, True)))
        for seed in range(600)
    )
    counts = total.triu()[total.triu() > 0]
    assert len(counts) == pairs
    assert (counts - 600 / pairs).abs().max() < 35


def test_cold_nodes_stay_isolated_in_every_view():
    data = small_graph()
    out = EdgeNoise(1.0)(data)
    assert not data.cold_mask[out.edge_index].any()
    for view in (0, 1):
        before, after = adjacency(data, view), adjacency(out, view)
        assert before.sum() == after.sum() and not (before * after).any()


def test_attributes_follow_their_edges():
    data = graph(
        [(3, 1), (0, 2), (3, 1)],
        9,
        edge_weight=torch.tensor([1.0, 2.0, 4.0]),
        edge_attr=torch.tensor([7, 8, 9]),
    )
    out = EdgeNoise(0.0)(data)
    assert out.edge_index.tolist() == [[0, 3], [2, 1]]
    assert out.edge_weight.tolist() == [2, 5] and out.edge_attr.tolist() == [
        8,
        7,
    ]


@pytest.mark.parametrize('form', FORMS)
@pytest.mark.parametrize('seed', range(12))
def test_every_form_gives_the_same_graph(seed, form):
    data = random_graph(seed)
    before, out = (
        adjacency(data),
        adjacency(EdgeNoise(0.3, 1)(in_form(data, form))),
    )
    torch.testing.assert_close(out, adjacency(EdgeNoise(0.3, 1)(data)))
    torch.testing.assert_close(
        out.flatten().sort().values, before.flatten().sort().values
    )
    movable = before.count_nonzero() - before.diagonal().count_nonzero()
    assert out[before == 0].count_nonzero() == round(0.3 * int(movable))
