import pytest
import torch

from baselines.dense import DenseNTSFormer
from torch_geometric_cold.nn import NTSFormer

WIDTHS = [5, 9, 2]


def batch(size, device='cpu'):
    return (
        [torch.randn(size, d, device=device) for d in WIDTHS],
        [torch.randn(size, 2, d, device=device) for d in WIDTHS],
        torch.rand(size, 3, device=device) < 0.3,
    )


def state_from(plain):
    """The fast model's parameters, as functions of the plain model's."""

    def stacked(layer, name):
        return torch.stack([getattr(e[layer], name) for e in plain.experts])

    state = {
        key: value
        for key, value in plain.named_parameters()
        if not key.startswith(('gate', 'experts', 'layers'))
    }
    state['experts.gate'], state['experts.position_gate'] = (
        plain.gate.weight.t().tensor_split([plain.width])
    )
    for name, layer in (('in', 0), ('out', 2), ('norm', 3)):
        weight = stacked(layer, 'weight')
        state[f'experts.{name}_weight'] = (
            weight if name == 'norm' else weight.mT
        )
        state[f'experts.{name}_bias'] = stacked(layer, 'bias')
    for i, layer in enumerate(plain.layers):
        attention = layer.self_attn
        query, key, value = attention.in_proj_weight.chunk(3)
        query_bias, _, value_bias = attention.in_proj_bias.chunk(3)
        own = {
            'query.weight': query,
            'query.bias': query_bias,
            'key.weight': key,
            'value.weight': value,
            'out.weight': attention.out_proj.weight,
            'out.bias': attention.out_proj(value_bias),
        }
        for name, part in {
            'attention_norm': layer.norm1,
            'feed_forward.0': layer.linear1,
            'feed_forward.2': layer.linear2,
            'feed_forward_norm': layer.norm2,
        }.items():
            own |= {f'{name}.weight': part.weight, f'{name}.bias': part.bias}
        state |= {f'layers.{i}.{name}': value for name, value in own.items()}
    return state


@pytest.mark.parametrize('num_layers', [1, 3])
@pytest.mark.parametrize('size', [1, 30])
def test_values_and_gradients_match_the_plain_model(size, num_layers, device):
    plain = (
        DenseNTSFormer(WIDTHS, 8, 4, num_layers=num_layers)
        .double()
        .to(device)
        .eval()
    )
    for param in plain.parameters():
        torch.nn.init.normal_(param, std=0.4)
    model = NTSFormer(WIDTHS, 8, 4, num_layers=num_layers).eval()
    xs, hops, missing = batch(size, device)
    xs, hops = [x.double() for x in xs], [h.double() for h in hops]
    y = (torch.arange(size, device=device) + 1) % 5 - 1

    def run(*inputs):
        return torch.func.functional_call(
            model, state_from(plain), inputs, strict=True
        )

    out, expected = run(xs, hops, missing), plain(xs, hops, missing)
    torch.testing.assert_close(out.student.exp(), expected[0])
    torch.testing.assert_close(out.teacher.exp(), expected[1])
    torch.testing.assert_close(run(xs, None, missing).student, out.student)
    terms = model.loss(out, y), plain.loss(expected, y)
    torch.testing.assert_close(*terms)
    torch.testing.assert_close(
        *(
            torch.autograd.grad(sum(t.values()), list(plain.parameters()))
            for t in terms
        )
    )


def test_the_student_never_reads_neighbours_or_absent_rows():
    model, (xs, hops, missing) = NTSFormer(WIDTHS, 8, 4).eval(), batch(20)
    expected = model(xs, hops, missing).student
    xs = [
        x.masked_fill(missing[:, i, None], torch.nan) for i, x in enumerate(xs)
    ]
    out = model(xs, [h * torch.nan for h in hops], missing)
    torch.testing.assert_close(out.student, expected)
    assert out.teacher.isnan().all()


@pytest.mark.parametrize('training', [False, True])
@pytest.mark.parametrize('size', [0, 1, 20])
def test_every_modality_absent(size, training):
    xs, hops, missing = batch(size)
    out = NTSFormer(WIDTHS, 8, 4).train(training)(xs, hops, missing | True)
    torch.testing.assert_close(out.student.exp().sum(1), torch.ones(size))


def test_an_idle_expert_still_gets_a_gradient():
    model = NTSFormer(WIDTHS, 8, 4)
    model.experts.position_gate.data[:, 0] = -1e4
    sum(
        model.loss(model(*batch(20)), torch.full((20,), -1)).values()
    ).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters())
    assert not model.experts.in_weight.grad[0].any()


def test_routing_ignores_autocast(device):
    model, inputs = NTSFormer(WIDTHS, 8, 4).to(device).eval(), batch(20, device)
    with torch.autocast(device.type, torch.bfloat16):
        out = model(*inputs)
    assert torch.equal(out.gate, model(*inputs).gate)
    torch.testing.assert_close(
        out.student, model(*inputs).student, atol=0.05, rtol=0
    )


def test_bad_input():
    model = NTSFormer(4, 8, 2)
    with pytest.raises(
        ValueError, match=r"'xs' must hold rows of shapes \[\[4"
    ):
        model(torch.ones(3, 5))
    with pytest.raises(ValueError, match="pass 'hops'"):
        model.loss(model(torch.ones(3, 4)), torch.zeros(3).long())
    with pytest.raises(ValueError, match="multiple of 'heads'"):
        NTSFormer(4, 7, 2)
