import sys

import pytest
import torch
from torch_geometric.data import Data

from helpers import FORMS, adjacency, graph, in_form, mask, path, random_graph
from torch_geometric_cold.transforms import ColdStartSplit, HighOrderProximity


def test_directed_edges(device):
    out = HighOrderProximity()(graph([(0, 2), (1, 2)], 3).to(device))
    assert out.edge_weight.device.type == device.type
    assert adjacency(out).tolist() == [[1, 1, 0], [1, 1, 0], [0, 0, 0]]


def test_path():
    assert adjacency(HighOrderProximity()(path())).tolist() == [
        [1, 0, 1],
        [0, 2, 0],
        [1, 0, 1],
    ]


def test_repeated_edges_are_summed_and_attributes_dropped():
    data = graph(
        [(1, 2), (0, 2), (1, 2)],
        4,
        edge_weight=torch.tensor([1.0, 2.0, 2.0]),
        edge_attr=torch.ones(3, 2),
    )
    out = HighOrderProximity()(data)
    assert adjacency(out)[:2, :2].tolist() == [[4, 6], [6, 9]]
    assert 'edge_attr' not in out


def test_a_cold_node_joins_nothing():
    data = ColdStartSplit(from_masks=True)(path(test_mask=mask([1], 3)))
    assert not adjacency(HighOrderProximity()(data)).any()


def test_a_star_needs_top_k():
    data = graph([(0, i) for i in range(1, 30_000)], 30_000, True)
    with pytest.raises(ValueError, match="899,9.*'top_k'"):
        HighOrderProximity()(data)
    out = HighOrderProximity(top_k=5)(data)
    assert out.edge_index[0].bincount().tolist() == [1] + [5] * 29_999


def test_cliques_are_not_mistaken_for_a_large_product(monkeypatch):
    module = sys.modules['torch_geometric_cold.ops.proximity']
    monkeypatch.setattr(module, 'MAX_ENTRIES', 10_000)
    index = torch.block_diag(*torch.ones(20, 20, 20)).nonzero().t()
    out = HighOrderProximity()(Data(edge_index=index, num_nodes=400))
    assert out.edge_weight.tolist() == [20] * 8000


def test_views_stay_apart():
    data = graph([(0, 2), (1, 2), (1, 0)], 3, edge_type=torch.tensor([4, 1, 4]))
    out = HighOrderProximity()(data)
    assert adjacency(out, 1).diagonal().tolist() == [0, 1, 0]
    assert adjacency(out, 4).tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 0]]


@pytest.mark.parametrize('form', FORMS)
@pytest.mark.parametrize('seed', range(12))
def test_against_dense_maths(seed, form):
    data, order = random_graph(seed), 1 + seed % 5
    normalize, loops = seed % 2 == 1, seed % 3 == 1
    adj = adjacency(data)
    if loops:
        adj = adj + (adj.diagonal() == 0).float().diag()
    if normalize:
        adj = (
            adj / (adj.sum(1, keepdim=True) * adj.sum(0)).sqrt()
        ).nan_to_num()
    expected = adj
    for step in range(1, order):
        expected = expected @ (adj.t() if step % 2 else adj)

    given = in_form(data, form)
    out = HighOrderProximity(order, normalize, loops)(given)
    torch.testing.assert_close(adjacency(out), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize('degree', [2, 60])
def test_top_k_keeps_the_heaviest(degree):
    data = Data(
        edge_index=torch.randint(300, (2, 300 * degree)),
        edge_weight=torch.rand(300 * degree),
        num_nodes=300,
    )
    adj = adjacency(data)
    full, out = adj @ adj.t(), adjacency(HighOrderProximity(top_k=3)(data))
    assert out.count_nonzero(1).max() == 3
    torch.testing.assert_close(out.topk(3).values, full.topk(3).values)
    torch.testing.assert_close(out[out > 0], full[out > 0])
