import pytest
import torch

from torch_geometric_cold.ops import dense, grouped_linear, linear


@pytest.fixture(autouse=True, params=[False, True])
def convolution(request, monkeypatch):
    """Takes each kernel, whatever the CPU and the size."""
    monkeypatch.setattr(dense, 'convolution_wins', lambda: request.param)
    monkeypatch.setattr(dense, 'LEAST_WORK', 1)


def assert_same(ours, theirs, inputs):
    slope = torch.randn_like(theirs)
    torch.testing.assert_close(
        *(
            (out, *torch.autograd.grad(out, inputs, slope))
            for out in (ours, theirs)
        ),
        atol=1e-3,
        rtol=1e-4,
    )


@pytest.mark.parametrize('rows', [(0,), (1,), (700,), (5, 3)])
@pytest.mark.parametrize('out_channels', [1, 9])
@pytest.mark.parametrize('transposed', [False, True])
def test_linear(rows, out_channels, transposed):
    x, weight = torch.randn(*rows, 80)[..., ::2], torch.randn(out_channels, 40)
    if transposed:
        weight = weight.t().contiguous().t()
    inputs = [
        t.requires_grad_() for t in (x, weight, torch.randn(out_channels))
    ]
    assert_same(linear(*inputs), x @ weight.t() + inputs[2], inputs)


@pytest.mark.parametrize('groups', [1, 3])
def test_grouped_linear(groups):
    x = torch.randn(700, groups, 40, requires_grad=True)
    weight = torch.randn(groups, 40, 9, requires_grad=True)
    assert_same(
        grouped_linear(x, weight.mT),
        torch.einsum('ngi,gio->ngo', x, weight),
        (x, weight),
    )
