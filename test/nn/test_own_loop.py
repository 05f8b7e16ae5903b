"""Both modules in someone else's training loop."""

import pytest
import torch

from helpers import adjacency, whole_graph
from torch_geometric_cold.nn import CoCoMG, NTSFormer
from torch_geometric_cold.transforms import MultiHopTokens


@pytest.fixture(params=['CoCoMG', 'NTSFormer'])
def job(request, device):
    """A model's maker, its inputs, its loss, and the tensor it predicts."""
    data = MultiHopTokens()(whole_graph(60)).to(device)
    if request.param == 'CoCoMG':
        ws = [adjacency(data, view) for view in (0, 1)]
        return (
            lambda: CoCoMG(12, [16, 4], 2, 0.1).to(device),
            [data.x_text],
            lambda model, z: model.loss(z, ws),
            lambda z: z,
        )
    return (
        lambda: NTSFormer(12, 16, 3, num_layers=1, dropout=0.1).to(device),
        [data.x_text, data.x_text_hops],
        lambda model, out: model.loss(out, data.y),
        lambda out: out.student,
    )


@pytest.mark.parametrize('autocast', [False, True])
def test_the_loss_falls(job, autocast, device):
    make, inputs, loss, _ = job
    model, values = make(), []
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(30):
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled=autocast):
            values.append(sum(loss(model, model(*inputs)).values()))
        values[-1].backward()
        optimizer.step()
    assert values[-1] < values[0] - 0.4


def test_state_dict_and_reset(job):
    make, inputs, _, read = job
    model, other = make().eval(), make().eval()
    other.load_state_dict(model.state_dict())
    assert torch.equal(read(other(*inputs)), read(model(*inputs)))
    other.reset_parameters()
    assert not torch.equal(read(other(*inputs)), read(model(*inputs)))


def test_compile(job):
    make, inputs, loss, read = job
    model = make()
    compiled = torch.compile(model, backend='aot_eager')
    sum(loss(model, compiled(*inputs)).values()).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters())
    model.eval()
    torch.testing.assert_close(read(compiled(*inputs)), read(model(*inputs)))


def test_compiled_training_takes_sparse_features(device):
    model = CoCoMG(6, [8, 4], 2, dropout=0.0).to(device)
    compiled = torch.compile(model, backend='eager', dynamic=True)
    x = torch.randn(20, 6, device=device).relu()
    torch.testing.assert_close(compiled(x.to_sparse()), model(x))


def test_compiled_training_takes_any_batch_size(device):
    torch.compiler.reset()
    model = NTSFormer([4, 6], 8, 3, num_layers=1).to(device)
    compiled = torch.compile(model, backend='eager', dynamic=True)
    for size in (20, 31):
        xs = [torch.randn(size, width, device=device) for width in (4, 6)]
        total = compiled(xs).student.exp().sum(1)
        torch.testing.assert_close(total, torch.ones(size, device=device))
