import pytest
import torch

from baselines.dense import DenseCoCoMG
from torch_geometric_cold.nn import CoCoMG, local_structure_loss, losses


@pytest.mark.parametrize('sparse', [False, True])
@pytest.mark.parametrize('num_views', [1, 3])
def test_values_and_gradients_match_the_plain_model(
    sparse, num_views, monkeypatch, device
):
    monkeypatch.setattr(losses, 'TILE_ELEMENTS', 1)
    monkeypatch.setattr(losses, 'TILE_ROWS', 7)
    x = (torch.randn(20, 6) * (torch.rand(20, 6) < 0.7)).to(device)
    ws = [
        (torch.rand(20, 20) * (torch.rand(20, 20) < 0.3)).to(device)
        for _ in range(num_views)
    ]
    ws[0][3] = 0
    plain = DenseCoCoMG(6, [8, 4], num_views, 0.0).to(device)
    for param in plain.parameters():
        torch.nn.init.normal_(param)

    # Views of the plain model's parameters, so that both send it gradients.
    def stacked(layer, name):
        return torch.stack([getattr(e[layer], name) for e in plain.encoders])

    state = {
        f'inputs.{v}': weight.t()
        for v, weight in enumerate(stacked(0, 'weight'))
    }
    state |= {
        'weights.0': stacked(2, 'weight').mT,
        'biases.0': stacked(0, 'bias')[:, None],
        'biases.1': stacked(2, 'bias')[:, None],
    }
    model = CoCoMG(6, [8, 4], num_views, 0.0)
    z = torch.func.functional_call(model, state, x.to_sparse() if sparse else x)
    found = model.loss(z, [w.to_sparse() if sparse else w for w in ws], 2.0)
    expected = plain.loss(plain(x), ws, 2.0)

    torch.testing.assert_close(
        model.fuse(z), sum(plain(x)) / num_views, atol=1e-4, rtol=1e-4
    )
    for name, value in found.items():
        assert value.item() == pytest.approx(
            torch.as_tensor(expected[name]).item(), abs=1e-4
        )
    grads = [
        torch.autograd.grad(sum(terms.values()), list(plain.parameters()))
        for terms in (found, expected)
    ]
    torch.testing.assert_close(*grads, atol=1e-4, rtol=1e-3)


def test_sampled_rows_average_to_the_exact_loss():
    z, w = (
        torch.randn(12, 3).double().requires_grad_(),
        torch.rand(12, 12).double(),
    )
    parts = torch.randperm(12).split(4)
    mean = (
        sum(local_structure_loss(z, w[rows], rows=rows) for rows in parts) / 3
    )
    torch.testing.assert_close(mean, local_structure_loss(z, w))
    assert torch.autograd.gradcheck(
        lambda z: local_structure_loss(z, w[parts[0]], 3.0, parts[0]), z
    )


def test_walks_that_list_whole_cliques_give_the_exact_loss():
    z = torch.randn(12, 3, dtype=torch.float64, requires_grad=True)
    walks, group = torch.arange(12).view(3, 4), torch.arange(12) // 4
    w = (group == group[:, None]).double().fill_diagonal_(0) / 3
    found = losses.sampled_local_loss(z, walks, torch.arange(12), 2.0)
    expected = local_structure_loss(z, w, 2.0)
    torch.testing.assert_close(found, expected, atol=1e-6, rtol=0)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, z) for loss in (found, expected)),
        atol=1e-6,
        rtol=0,
    )


def test_walks_that_stay_put_add_nothing():
    walks = torch.arange(5)[:, None].expand(5, 3)
    assert losses.sampled_local_loss(torch.randn(5, 4), walks, walks[:, 0]) == 0


def test_a_shared_encoder_takes_the_mean_of_its_views():
    model, ws = CoCoMG(4, 3, dropout=0.0), list(torch.rand(2, 6, 6))
    z = model(torch.randn(6, 4))
    first, second = (local_structure_loss(z[0], w) for w in ws)
    torch.testing.assert_close(model.loss(z, ws)['local'], (first + second) / 2)


@pytest.mark.parametrize('norm', [False, True])
@pytest.mark.parametrize(
    'x',
    [torch.eye(2, 8), torch.zeros(5, 8), torch.ones(5, 8), torch.ones(1, 8)],
)
def test_degenerate_input_stays_finite(x, norm):
    model = CoCoMG(8, [8, 8], 2, 0.0, norm)
    loss = sum(
        model.loss(
            model(x), [torch.zeros(len(x), len(x)), torch.eye(len(x))]
        ).values()
    )
    loss.backward()
    assert loss.isfinite() and all(
        p.grad.isfinite().all() for p in model.parameters()
    )


def test_bad_input():
    model = CoCoMG(4, 2, 2)
    with pytest.raises(ValueError, match='nodes, 4'):
        model(torch.ones(3, 5))
    with pytest.raises(ValueError, match='each of 2 views'):
        model.loss(model(torch.ones(3, 4)), [torch.eye(3)])
    with pytest.raises(ValueError, match="'proximity' must have shape"):
        model.loss(model(torch.ones(3, 4)), [torch.eye(4)] * 2)
