import pytest
import torch
from torch_geometric.data import HeteroData
from torch_geometric.nn import GCNConv
from torch_geometric.utils import coalesce

from helpers import (
    FORMS,
    adjacency,
    gcn_operator,
    graph,
    in_form,
    mask,
    path,
    random_graph,
)
from torch_geometric_cold.transforms import MultiHopTokens


def test_one_edge(device):
    data = graph([(0, 1)], 2, True, x=torch.tensor([[1.0], [3.0]])).to(device)
    torch.testing.assert_close(
        MultiHopTokens(1)(data).x_hops,
        torch.full((2, 1, 1), 2.0, device=device),
    )


def test_isolated_nodes_are_counted_from_the_features():
    x = torch.randn(5, 2)
    out = MultiHopTokens()(graph([(0, 1)], None, True, x_text=x))
    assert torch.equal(out.x_text_hops[2:], x[2:, None].expand(3, 2, 2))


@pytest.mark.parametrize(
    'convert',
    [
        'half',
        'bfloat16',
        'double',
        'long',
        'to_sparse',
        'to_sparse_csr',
        'numpy',
    ],
)
def test_feature_types(convert):
    x = torch.tensor([[1.0, 0.0], [0.0, 3.0], [2.0, 0.0]])
    out = MultiHopTokens()(path(x=getattr(x, convert)())).x_hops
    assert out.dtype == (
        torch.float64 if convert == 'double' else torch.float32
    )
    torch.testing.assert_close(out.float(), MultiHopTokens()(path(x=x)).x_hops)


@pytest.mark.parametrize('sparse', [False, True])
@pytest.mark.parametrize('bad', [torch.nan, torch.inf])
def test_absent_rows_send_zeros(bad, sparse):
    x = torch.tensor([[2.0], [bad], [2.0]])
    data = path(x_text=x.to_sparse() if sparse else x)
    with pytest.raises(ValueError, match="'x_text' has NaN or inf in row 1"):
        MultiHopTokens()(data)
    data.x_text_missing = mask([1], 3)
    torch.testing.assert_close(
        MultiHopTokens(1)(data).x_text_hops.flatten(),
        torch.tensor([1, 4 / 6**0.5, 1]),
    )


def test_agrees_with_gcn_conv():
    data, conv = random_graph(7), GCNConv(3, 3, bias=False)
    data.edge_index, data.edge_weight = coalesce(
        data.edge_index, data.edge_weight
    )
    torch.nn.init.eye_(conv.lin.weight)
    torch.testing.assert_close(
        MultiHopTokens(1)(data).x_hops[:, 0],
        conv(data.x, data.edge_index, data.edge_weight),
    )


@pytest.mark.parametrize('form', FORMS)
@pytest.mark.parametrize('seed', range(12))
def test_against_dense_maths(seed, form):
    data = random_graph(seed)
    operator = gcn_operator(adjacency(data))
    expected = [operator.matrix_power(k) @ data.x for k in (1, 2, 3)]
    out = MultiHopTokens(3)(in_form(data, form))
    torch.testing.assert_close(
        out.node_stores[0].x_hops, torch.stack(expected, dim=1)
    )


def test_views_are_averaged_after_their_hops():
    data = random_graph(3)
    data.edge_type = torch.arange(data.num_edges) % 2
    expected = sum(
        gcn_operator(adjacency(data, view)).matrix_power(2) @ data.x
        for view in (0, 1)
    )
    torch.testing.assert_close(
        MultiHopTokens()(data).x_hops[:, 1], expected / 2
    )


def test_shared_nodes_and_metapaths():
    wrote, venue = (
        (torch.rand(6, 5) < 0.3).float(),
        torch.eye(2)[[0, 0, 1, 1, 0]],
    )
    data = HeteroData()
    data['author'].x = x = torch.randn(6, 2)
    data['paper'].num_nodes = 5
    data['author', 'paper'].edge_index = wrote.nonzero().t()
    data['paper', 'author'].edge_index = wrote.t().nonzero().t()
    data['venue', 'paper'].edge_index = venue.t().nonzero().t()
    near, far = (gcn_operator(b @ b.t()) @ x for b in (wrote, wrote @ venue))

    torch.testing.assert_close(
        MultiHopTokens(1)(data)['author'].x_hops[:, 0], near
    )
    half = [('author', 'paper'), ('paper', 'venue')]
    for metapath in (half, [*half, ('venue', 'paper'), ('paper', 'author')]):
        out = MultiHopTokens(1, metapaths=[metapath])(data)
        torch.testing.assert_close(out['author'].x_hops[:, 0], (near + far) / 2)
    with pytest.raises(ValueError, match='vneue'):
        MultiHopTokens(metapaths=[[half[0], ('paper', 'vneue')]])(data)


def test_half_precision_in_a_memory_map(tmp_path):
    data = random_graph(3)
    out = MultiHopTokens(dtype=torch.bfloat16, mmap_dir=tmp_path)(data).x_hops
    assert torch.equal(out, MultiHopTokens()(data).x_hops.bfloat16())
    with pytest.raises(ValueError, match='overflow'):
        MultiHopTokens(dtype=torch.float16)(path(x=torch.full((3, 1), 1e5)))


def test_tokens_that_cannot_fit_are_refused():
    x = torch.sparse_coo_tensor([[0], [0]], [1.0], (10**5, 10**8))
    with pytest.raises(MemoryError, match='80,000.0 GB.*mmap_dir'):
        MultiHopTokens()(graph([], x=x))
