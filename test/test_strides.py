"""However a tensor lies in memory, it gives the answer of its plain copy."""

import copy

import numpy as np
import pytest
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from helpers import ESTIMATORS, assert_same_graph, output, quick, small_graph
from torch_geometric_cold import ColdStartLinkPredictor
from torch_geometric_cold import transforms as T
from torch_geometric_cold.features import FeatureEncoder
from torch_geometric_cold.nn import (
    CoCoMG,
    NTSFormer,
    correlation_loss,
    local_structure_loss,
    teaching_loss,
)

COUNT = 90


def transposed(x):
    """With the axes in reverse order in memory, as `pairs.t()` has them."""
    axes = list(range(x.dim()))[::-1]
    return x.permute(axes).contiguous().permute(axes)


def sliced(x):
    return torch.stack([x.roll(1), x, x.flip(0)], dim=-1)[..., 1]


def every_other_row(x):
    return torch.stack([x, x.flip(0)], dim=1)[:, 0]


def offset(x):
    return torch.cat([x.flatten()[-3:], x.flatten()])[3:].view(x.shape)


def expanded(x):
    """With no stride along each axis on which it is constant."""
    for axis in range(x.dim()):
        first = x.narrow(axis, 0, 1)
        if bool((x == first).all()):
            x = first.contiguous().expand(x.shape)
    return x


LAYOUTS = [transposed, sliced, every_other_row, offset, expanded]
layouts = pytest.mark.parametrize('layout', LAYOUTS)


def laid_out(x, layout):
    """The same values. A sparse tensor gets such indices and values."""
    if isinstance(x, Data | HeteroData):
        return copy.copy(x).apply(lambda value: laid_out(value, layout))
    if isinstance(x, list | tuple):
        return [laid_out(part, layout) for part in x]
    if not isinstance(x, Tensor):
        return x
    if x.is_sparse:
        parts = layout(x._indices()), layout(x._values()), x.shape
        return torch.sparse_coo_tensor(*parts, is_coalesced=x.is_coalesced())
    if x.is_sparse_csr:
        parts = x.crow_indices(), x.col_indices(), x.values()
        return torch.sparse_csr_tensor(*map(layout, parts), x.shape)
    out = layout(x)
    assert torch.equal(out, x)
    return out


def make_graph(form, layout):
    """Edges come sorted, since sorting them would make a plain copy."""
    flat = small_graph(COUNT, num_views=1, seed=LAYOUTS.index(layout))
    del flat.edge_type
    flat.x_words = (torch.rand(COUNT, 60) < 0.1).float().to_sparse()
    flat.edge_weight = flat.edge_index.sum(0) % 3 + 1.0
    flat.time = torch.randperm(COUNT)
    if layout is expanded:
        flat.edge_weight = torch.full_like(flat.edge_weight, 2.0)
        flat.x_image = flat.x_image[:, :1].repeat(1, 8)
        flat.x_image_missing = torch.zeros(COUNT, dtype=torch.bool)
    if form == 'by target':
        flat.edge_index = flat.edge_index.flip(0)
        flat.edge_type = torch.zeros_like(flat.edge_index[0])
    elif form in ('coo', 'csr'):
        parts = flat.pop('edge_index'), flat.pop('edge_weight'), (COUNT, COUNT)
        flat.adj_t = torch.sparse_coo_tensor(*parts).coalesce()
        if form == 'csr':
            flat.adj_t = flat.adj_t.to_sparse_csr()
            flat.x_words = flat.x_words.to_sparse_csr()
    elif form == 'hetero':
        data, nodes = HeteroData(), torch.arange(COUNT)
        for key, value in flat.to_dict().items():
            data[('n', 'to', 'n') if 'edge' in key else 'n'][key] = value
        data['n', 'team'].edge_index = torch.stack([nodes, nodes // 6])
        data['n', 'hub'].edge_index = torch.stack([nodes, 0 * nodes])
        return data
    return flat


forms = pytest.mark.parametrize(
    'form', ['by source', 'by target', 'coo', 'csr', 'hetero']
)


@layouts
@forms
@pytest.mark.parametrize(
    'transform',
    [
        T.ColdStartSplit(seed=1, time_attr='time'),
        T.ColdStartSplit(0, 0, seed=1),
        T.HideModalities(1),
        T.EdgeNoise(0.3, 0),
        T.HighOrderProximity(normalize=True),
        T.MultiHopTokens(),
        T.EncodeFeatures(0, max_width=16),
        T.SoftLabels(0, smoothing=0.5),
        T.ConsensusTarget(0, 8),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_transforms(transform, form, layout):
    data = make_graph(form, layout)
    found = laid_out(transform(laid_out(data, layout)), Tensor.contiguous)
    assert_same_graph(found, transform(data))


@layouts
@forms
@pytest.mark.parametrize('estimator', ESTIMATORS)
def test_estimators(estimator, form, layout):
    def run(data, index):
        model = quick(estimator, epochs=1, device='cpu').fit(data)
        if estimator is ColdStartLinkPredictor:
            return model.predict(data), model.predict(data, index=index)
        return [
            output(model, data, use_edges=True, index=at)
            for at in (None, index)
        ]

    inputs = make_graph(form, layout), torch.arange(0, COUNT, 9)
    torch.testing.assert_close(
        run(*laid_out(inputs, layout)), run(*inputs), atol=0, rtol=0
    )


def test_pairs_that_are_sorted_by_target():
    pairs = torch.tensor([[1, 0], [2, 0], [2, 1]])
    data = Data(x=torch.tensor([[0.0], [0], [6]]), edge_index=pairs.t())
    tokens = T.MultiHopTokens(1)(data).x_hops.flatten()
    assert tokens.tolist() == pytest.approx([6 / 3**0.5, 6 / 2**0.5, 6])


def with_gradients(module, out):
    outputs = [x for x in out if x is not None]
    total = sum(x.square().mean() for x in outputs)
    return outputs, torch.autograd.grad(
        total, list(module.parameters()), materialize_grads=True
    )


@layouts
@pytest.mark.parametrize('sparse', ['to_dense', 'to_sparse', 'to_sparse_csr'])
def test_cocomg_and_its_losses(sparse, layout):
    model = CoCoMG(20, (16, 8), num_views=2, dropout=0.0)
    x = torch.randn(30, 20) * (torch.rand(30, 20) < 0.3)
    proximity = (torch.rand(10, 30) < 0.3).float()

    def run(layout):
        given = [getattr(matrix, sparse)() for matrix in (x, proximity)]
        rows, w, anchors = laid_out([*given, torch.arange(0, 30, 3)], layout)
        z = layout(model(rows))
        local = local_structure_loss(z[0], w, rows=anchors)
        terms = model.loss(z, [w, w], rows=anchors).values()
        return with_gradients(model, [z, local, *terms, *correlation_loss(z)])

    torch.testing.assert_close(run(layout), run(Tensor.contiguous))


@layouts
def test_ntsformer_and_its_losses(layout):
    model = NTSFormer([6, 4], 16, 3).eval()
    inputs = [
        [torch.randn(30, 6), torch.randn(1, 4).repeat(30, 1)],
        [torch.randn(30, 2, 6), torch.randn(30, 1, 4).repeat(1, 2, 1)],
        (torch.rand(30, 1) < 0.3).repeat(1, 2),
        torch.randint(-1, 3, (30,)),
        torch.rand(30, 3).softmax(1),
    ]

    def run(xs, hops, missing, y, soft):
        out = model(xs, hops, missing)
        terms = [*model.loss(out, y).values(), teaching_loss(out.student, soft)]
        return with_gradients(model, [*out, *terms])

    torch.testing.assert_close(run(*laid_out(inputs, layout)), run(*inputs))


@layouts
@pytest.mark.parametrize('sparse', ['to_dense', 'to_sparse', 'to_sparse_csr'])
def test_the_feature_encoder(sparse, layout):
    words = (torch.rand(80, 40) < 0.1).float()
    x = getattr(torch.cat([words, torch.randn(80, 43)], 1), sparse)()
    found, expected = (
        FeatureEncoder.fit(given)(given).to_dense()
        for given in (laid_out(x, layout), x)
    )
    torch.testing.assert_close(found, expected)


def test_numpy_arrays_that_torch_cannot_share(fitted):
    x = torch.randn(5, 12)
    records = np.zeros(5, [('flag', 'u1'), ('x', 'f4', 12)])
    records['x'] = x
    shifted = np.frombuffer(b'.' + x.numpy().tobytes(), 'f4', offset=1)
    for given in (records['x'], shifted.reshape(5, 12)):
        assert torch.equal(
            output(fitted, {'text': given}), output(fitted, {'text': x})
        )
