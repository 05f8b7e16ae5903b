"""What both estimators promise."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from torch_geometric.data import HeteroData

from helpers import (
    FORMS,
    assert_same_graph,
    in_form,
    output,
    quick,
    same_weights,
    small_graph,
    whole_graph,
)
from torch_geometric_cold.data import Graph, from_table
from torch_geometric_cold.data.features import Modality
from torch_geometric_cold.transforms import ColdStartSplit, MultiHopTokens


def test_fit_is_reproducible_and_leaves_no_trace(kind, fitted):
    data, state = small_graph(), torch.get_rng_state()
    assert same_weights(quick(kind, device='cpu').fit(data), fitted)
    assert torch.equal(state, torch.get_rng_state())
    assert_same_graph(data, small_graph())
    assert not same_weights(quick(kind, seed=1, device='cpu').fit(data), fitted)

    first = quick(kind, seed=None, device='cpu').fit(data)
    torch.set_rng_state(state)
    assert same_weights(quick(kind, seed=None, device='cpu').fit(data), first)


@pytest.mark.parametrize('recipe', ['default', 'paper'])
@pytest.mark.parametrize('seed', range(2))
def test_nothing_of_a_test_node_reaches_training(kind, recipe, seed):
    data = small_graph(seed=seed)
    changed, test = data.clone(), data.test_mask
    changed.x_text[test], changed.x_image[test] = torch.nan, 1e6
    changed.x_text_missing[test] ^= True
    changed.y[test] = 7
    # Edges that the user left in, and in a view of their own.
    cold = test.nonzero()[:, 0]
    extra = torch.stack([cold, torch.randint(300, cold.shape)])
    changed.edge_index = torch.cat([data.edge_index, extra, extra.flip(0)], 1)
    changed.edge_type = torch.cat(
        [data.edge_type, torch.arange(2 * len(cold)) % 3]
    )
    assert same_weights(
        *(
            quick(kind, recipe=recipe, device='cpu').fit(d)
            for d in (data, changed)
        )
    )


def test_tokens_made_before_the_cold_mask_are_refused(kind):
    data = MultiHopTokens()(whole_graph())
    data.cold_mask = small_graph().cold_mask
    data = data.edge_subgraph(~data.cold_mask[data.edge_index].any(0))
    with pytest.raises(ValueError, match="leaked through 'MultiHopTokens'"):
        quick(kind).fit(data)


def test_a_result_does_not_depend_on_its_batch(fitted):
    data = small_graph()
    full = output(fitted, data)
    for rows in ([], [5], [7, 5, 7], list(range(100, 0, -1))):
        nodes = {key: data[key][rows] for key in data.keys() if key[0] == 'x'}
        torch.testing.assert_close(
            output(fitted, nodes), full[rows], atol=1e-5, rtol=0
        )
    with torch.autocast('cpu'):
        assert torch.equal(output(fitted, data), full)


def test_absent_modalities(fitted):
    x, gone = torch.randn(4, 12), torch.ones(4, dtype=torch.bool)
    expected = output(fitted, {'x_text': x, 'x_image': None})
    marked = {
        'x_image': torch.full((4, 8), torch.nan),
        'x_image_missing': gone,
        'x_text': x,
    }
    assert torch.equal(output(fitted, marked), expected)
    assert torch.equal(output(fitted, {'x_text': x}), expected)
    for blank in (torch.nan, 0.0):
        nodes = {'text': x, 'image': torch.full((4, 8), blank)}
        assert torch.equal(output(fitted, nodes), expected)
    assert output(fitted, {**marked, 'x_text_missing': gone}).isfinite().all()


@pytest.mark.parametrize('width', [40, 400])
def test_every_kind_of_matrix(kind, width):
    data = whole_graph(modalities={'x': width})
    data.x = x = (data.x > 1.3).float()
    model = quick(kind, device='cpu').fit(data)
    expected, frozen = output(model, x), x.numpy().copy()
    frozen.flags.writeable = False
    for given in (
        x.half(),
        x.double(),
        x.long(),
        x.to_sparse(),
        x.to_sparse_csr(),
        frozen,
        x.tolist(),
        np.asfortranarray(x),
        x.flip(0).numpy()[::-1],
        sp.csr_matrix(x),
        sp.coo_array(x),
    ):
        assert torch.equal(output(model, given), expected)
    data.x = x.to_sparse()
    torch.testing.assert_close(
        output(quick(kind, device='cpu').fit(data), x),
        expected,
        atol=1e-3,
        rtol=0,
    )


@pytest.mark.parametrize('form', FORMS[1:])
def test_every_form_of_graph(kind, form):
    data = ColdStartSplit(seed=0)(whole_graph(num_views=1))
    del data.edge_type
    found, expected = (
        output(quick(kind, precision='float32').fit(d), d, use_edges=True)
        for d in (in_form(data, form), data)
    )
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    'nodes, message',
    [
        ({'x_text': torch.ones(2, 5)}, "'x_text' has width 5"),
        ({'x_txet': torch.ones(2, 12)}, "Unknown modalities .'x_txet"),
        (
            {'x_text': torch.ones(2, 12), 'x_image': torch.ones(3, 8)},
            'rows for 3 nodes',
        ),
        ({'x_text': torch.ones(12)}, 'must be a real matrix'),
        ({'x_text': torch.full((2, 12), torch.inf)}, 'inf in row 0'),
        (
            {'x_text': torch.ones(2, 12), 'x_text_missing': torch.ones(2)},
            'bool mask',
        ),
        ({'x_text': None, 'x_image': None}, 'No features'),
        (torch.ones(2, 12), 'Pass a dict'),
    ],
)
def test_bad_nodes(fitted, nodes, message):
    with pytest.raises(ValueError, match=message):
        output(fitted, nodes)


def test_scikit_learn_conventions(kind, fitted):
    fresh = clone(fitted)
    assert fresh.get_params() == fitted.get_params()
    for call in (
        lambda: output(fresh, small_graph()),
        lambda: fresh.save('unused'),
        lambda: fresh.export_onnx('unused'),
    ):
        with pytest.raises(NotFittedError):
            call()
    for name, bad in (
        ('recipe', 'fast'),
        ('epochs', 0),
        ('precision', 'half'),
        ('lr', -1.0),
    ):
        with pytest.raises(ValueError, match=name):
            quick(kind, **{name: bad}).fit(small_graph())


def test_a_failed_fit_keeps_the_last_model(kind):
    data = small_graph()
    model = quick(kind).fit(data)
    expected, broken = output(model, data), data.clone()
    broken.x_text[data.train_mask] = torch.inf
    with pytest.raises(ValueError, match="'x_text' has inf"):
        model.fit(broken)
    assert torch.equal(output(model, data), expected)


@pytest.mark.parametrize('on_device', [False, True])
@pytest.mark.parametrize('recipe', ['default', 'paper'])
def test_devices(kind, device, recipe, on_device):
    data = small_graph().to(device if on_device else 'cpu')
    model = quick(kind, device=device, recipe=recipe).fit(data)
    out = output(model, data, use_edges=True)
    assert out.device == data.y.device and out.isfinite().all()


def test_degenerate_graphs(kind):
    data = whole_graph(40, num_views=5)
    data.x_text[:], data.x_image[:, 0] = 0, 3
    lonely = data.clone().update(
        {
            'edge_index': torch.zeros(2, 0).long(),
            'edge_type': torch.zeros(0).long(),
        }
    )
    pair = data.subgraph(torch.stack([data.y.argmin(), data.y.argmax()]))
    pair.class_names = data.class_names
    for given in (data, lonely, pair):
        assert (
            output(quick(kind).fit(given), given, use_edges=True)
            .isfinite()
            .all()
        )


def test_a_hub_is_never_expanded(kind):
    data = HeteroData()
    data['film'].update(
        {'x': torch.randn(100_000, 4), 'y': torch.arange(100_000) % 2}
    )
    data['film', 'genre'].edge_index = torch.stack(
        [torch.arange(100_000), torch.zeros(100_000).long()]
    )
    model = quick(kind, epochs=1).fit(data)
    assert output(model, data, use_edges=True, index=[3]).isfinite().all()


def test_edges_are_read_only_on_request_and_only_nearby(fitted, monkeypatch):
    cold, whole = small_graph(), whole_graph(3000, degree=2)
    assert torch.equal(
        output(fitted, cold, use_edges=True)[cold.cold_mask],
        output(fitted, cold)[cold.cold_mask],
    )
    full, nodes = output(fitted, whole, use_edges=True), whole.edge_index[0, :2]
    assert not torch.allclose(full[nodes], output(fitted, whole)[nodes])

    read, rows = [], Modality.rows
    monkeypatch.setattr(
        Modality,
        'rows',
        lambda self, nodes, *more: (
            read.append(nodes) or rows(self, nodes, *more)
        ),
    )
    torch.testing.assert_close(
        output(fitted, Graph(whole), use_edges=True, index=nodes), full[nodes]
    )
    assert len(torch.cat(read).unique()) < 60

    with pytest.raises(ValueError, match='needs a graph'):
        output(fitted, {'x_text': whole.x_text}, use_edges=True)
    with pytest.raises(ValueError, match="'index'"):
        output(fitted, whole, index=[3000])


def test_the_callers_modes_change_nothing(kind, fitted):
    data, whole = small_graph(), whole_graph()
    with torch.autocast('cpu'), torch.no_grad(), torch.device('meta'):
        assert same_weights(quick(kind, device='cpu').fit(data), fitted)
        assert output(fitted, data).isfinite().all()
        assert ColdStartSplit()(whole).cold_mask.sum() == 60


def test_variation_that_float32_would_lose_is_kept(kind, fitted):
    data = small_graph()
    data.x_text = data.x_text.double() + 1e9
    found = output(quick(kind, device='cpu').fit(data), data)
    expected = output(fitted, small_graph())
    assert torch.cosine_similarity(found, expected).mean() > 0.99


def test_a_table_keeps_its_columns_and_views(kind, tmp_path):
    table = pd.DataFrame(
        np.random.default_rng(0).normal(size=(60, 2)), columns=['a', 'b']
    )
    table['y'], table['team'], table['town'] = (
        table.a > 0,
        table.a.rank() // 3,
        (table.a + table.b).rank() // 13,
    )
    table.loc[0, ['team', 'town']] = 99

    def build(**relations):
        return from_table(
            table, table[['a', 'b']], label='y', relations=relations
        )

    data = build(team='team', town='town')
    quick(kind).fit(data).save(tmp_path / 'model.pt')
    model = kind.load(tmp_path / 'model.pt')
    table.loc[0, ['team', 'town']] = 98  # Which neither a row nor the fit has.
    cold, warm = (
        output(model, table[['a', 'b']]),
        output(model, build(team='team', town='town'), use_edges=True),
    )
    assert (cold == warm).all(1).tolist() == [True] + [False] * 59
    with pytest.raises(ValueError, match='in that order'):
        output(model, table[['b', 'a']])
    with pytest.raises(ValueError, match='has the views'):
        output(model, build(teams='team', town='town'), use_edges=True)
