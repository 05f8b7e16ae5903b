import pytest
import torch

from helpers import adjacency, gcn_operator, random_graph
from torch_geometric_cold.ops import Edges, View, symmetrize


def view_and_operator(seed, shared):
    data = random_graph(seed)
    edges = Edges(*data.edge_index, data.edge_weight, (data.num_nodes,) * 2)
    adj = adjacency(data)
    if shared:
        return View([edges, edges.reverse()]), gcn_operator(adj @ adj.t())
    return View([edges]), gcn_operator(adj)


@pytest.mark.parametrize('shared', [False, True])
@pytest.mark.parametrize('seed', range(8))
def test_view_is_the_gcn_operator(seed, shared):
    view, operator = view_and_operator(seed, shared)
    x, nodes = torch.randn(len(operator), 4), torch.tensor([3, 0, 3])
    torch.testing.assert_close(view.to_dense(), operator)
    assert torch.equal(
        view.has_neighbors, (operator - operator.diag().diag()).any(1)
    )
    torch.testing.assert_close(view @ x, operator @ x)
    for at in (nodes[:2], nodes.repeat(5)):
        torch.testing.assert_close(
            view.powers_at(at, x.__getitem__, 3),
            [(operator.matrix_power(hop) @ x)[at] for hop in (1, 2, 3)],
        )


@pytest.mark.parametrize('shared', [False, True])
@pytest.mark.parametrize('seed', range(4))
def test_walks_follow_the_operator(seed, shared):
    view, operator = view_and_operator(seed, shared)
    size = len(operator)
    start = torch.arange(size).repeat(4000)
    end = view.step(start, torch.Generator().manual_seed(0))
    found = (start * size + end).bincount(minlength=size**2).view(size, size)
    torch.testing.assert_close(
        found / 4000,
        operator / operator.sum(1, keepdim=True),
        atol=0.03,
        rtol=0,
    )


def test_a_product_in_blocks(monkeypatch):
    view, operator = view_and_operator(3, shared=True)
    monkeypatch.setattr('torch_geometric_cold.ops.view.CACHE_ELEMENTS', 2**17)
    x = torch.randn(len(operator), 2**17)
    torch.testing.assert_close(view @ x, operator @ x)


@pytest.mark.parametrize('seed', range(8))
def test_symmetrize_keeps_the_larger_direction(seed):
    data = random_graph(seed)
    edges = symmetrize(
        Edges(*data.edge_index, data.edge_weight, (data.num_nodes,) * 2)
    )
    adj = adjacency(data)
    torch.testing.assert_close(
        View([edges], normalize=False).to_dense(), adj.maximum(adj.t())
    )
    assert symmetrize(edges) is edges
