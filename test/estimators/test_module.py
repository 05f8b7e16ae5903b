"""A fitted model as a module in PyG's and Lightning's tools."""

import copy

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.transforms as T
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.loader import DataLoader, NeighborLoader
from torch_geometric.nn import summary

from helpers import bibliography, needs_sparse, output, quick, small_graph
from torch_geometric_cold import (
    ColdStartClassifier,
    ColdStartEmbedder,
    ColdStartLinkPredictor,
    ColdStartRegressor,
)
from torch_geometric_cold.datasets import synthetic_graph
from torch_geometric_cold.nn import CoCoMG, NTSFormer

KINDS = [ColdStartClassifier, ColdStartEmbedder, ColdStartRegressor]


def flat(words):
    data = synthetic_graph(200, 3, 1, {'x': 40})
    data.x = (data.x > 1).float() if words else data.x
    del data.edge_type
    return data


def inputs(data):
    if hasattr(data, 'node_types'):
        return data.x_dict, data.edge_index_dict
    return data.x, data.edge_index


def mirrored():
    return T.ToUndirected()(bibliography(150))


@pytest.fixture(scope='module', params=['dense', 'words', 'hetero'])
def graph(request):
    return (
        mirrored()
        if request.param == 'hetero'
        else flat(request.param == 'words')
    )


@pytest.fixture(scope='module')
def classifier(graph):
    return quick(ColdStartClassifier, device='cpu').fit(graph)


@pytest.mark.parametrize('kind', KINDS)
def test_it_gives_the_estimators_answers_and_true_gradients(kind, graph):
    model = quick(kind, device='cpu').fit(graph)
    module, (x, edges) = model.to_module(), inputs(graph)
    undo = torch.exp if kind is ColdStartClassifier else torch.clone
    torch.testing.assert_close(undo(module(x)), output(model, graph))
    expected = output(model, graph, use_edges=True)
    for out in (module(x, edges), module(graph)):
        torch.testing.assert_close(undo(out), expected)

    def total(step):
        def moved(x):
            return x + step * x * torch.linspace(-1, 1, x.size(1))

        rows = (
            {k: moved(v) for k, v in x.items()}
            if isinstance(x, dict)
            else moved(x)
        )
        return module(rows, edges)[:, 0].double().abs().sum()

    step = torch.zeros((), requires_grad=True)
    (slope,) = torch.autograd.grad(total(step), step)
    with torch.no_grad():
        difference = (total(2e-3) - total(-2e-3)) / 4e-3
    assert slope != 0 and float(slope) == pytest.approx(
        float(difference), 0.15, 0.05
    )


def test_explainer_and_summary(classifier, graph):
    module = classifier.to_module()
    explainer = Explainer(
        module,
        GNNExplainer(epochs=3),
        'model',
        {
            'mode': 'multiclass_classification',
            'task_level': 'node',
            'return_type': 'log_probs',
        },
        'attributes',
        'object',
    )
    found = explainer(*inputs(graph), index=3)
    for key in ('node_mask', 'edge_mask'):
        masks = torch.cat([s[key].flatten() for s in found.stores if key in s])
        assert masks.isfinite().all() and 0 < masks.count_nonzero() < len(masks)
    assert 'NTSFormer' in summary(module, *inputs(graph))


def test_fine_tuning_inside_a_larger_model_leaves_the_estimator(
    classifier, graph
):
    lightning = pytest.importorskip('lightning')
    before, losses = classifier.predict_proba(graph), []

    class Larger(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.cold = classifier.to_module().train()
            self.head = torch.nn.Linear(3, 2)

        def training_step(self, batch):
            y = (
                batch.y_dict['author']
                if hasattr(batch, 'node_types')
                else batch.y
            )
            loss = F.cross_entropy(self.head(self.cold(*inputs(batch))), y % 2)
            losses.append(loss.item())
            return loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.cold.parameters(), 0.01)

    options = dict.fromkeys(
        ['logger', 'enable_checkpointing', 'enable_progress_bar'], False
    )
    trainer = lightning.Trainer(accelerator='cpu', max_epochs=20, **options)
    trainer.fit(Larger(), DataLoader([graph]))
    assert losses[-1] < 0.8 * losses[0]
    assert torch.equal(classifier.predict_proba(graph), before)


def test_a_batch_has_each_edge_in_one_direction_only():
    data = mirrored()
    module = quick(ColdStartClassifier, device='cpu').fit(data).to_module()
    x, edges = inputs(data)
    inward = {k: v if 'rev' in k[1] else v[:, :0] for k, v in edges.items()}
    torch.testing.assert_close(module(x, inward), module(x, edges))


@needs_sparse
def test_neighbor_loader():
    data = mirrored()
    model = quick(ColdStartClassifier).fit(data)
    loader = NeighborLoader(data, [-1, -1], input_nodes='author', batch_size=60)
    batch = next(iter(loader))
    for out in (
        model.to_module()(*inputs(batch)),
        model.predict_proba(batch, use_edges=True),
    ):
        assert (
            out[:60].argmax(1) == batch['author'].y[:60]
        ).float().mean() > 0.8


def test_modalities_views_and_the_link_predictors_query():
    data = small_graph()
    x = {key: data[key] for key in data.keys() if key.startswith('x')}
    model = quick(ColdStartEmbedder, device='cpu').fit(data)
    found = copy.deepcopy(model.to_module())(
        x, data.edge_index, edge_type=data.edge_type
    )
    torch.testing.assert_close(found, model.transform(data, use_edges=True))
    model = quick(ColdStartLinkPredictor, device='cpu').fit(data)
    found = model.to_module()(x, data.edge_index)
    torch.testing.assert_close(found, model.query_vectors(data)[:, :-1])


@pytest.mark.parametrize(
    'make', [lambda n: CoCoMG(n, (8, 4), 2), lambda n: NTSFormer(n, 8, 3)]
)
def test_lazy_modules_and_pygs_usual_call(make):
    x, lazy, eager = torch.randn(5, 7), make(-1).eval(), make(7).eval()
    assert lazy(x)[0].isfinite().all()
    eager.load_state_dict(lazy.state_dict())
    loaded = make(-1).eval()
    loaded.load_state_dict(eager.state_dict())
    assert torch.equal(loaded(x)[0], lazy(x)[0])
    edges = torch.zeros(2, 3).long()
    for arguments in ((x, edges), ({'a': x}, {('a', 'to', 'a'): edges})):
        with pytest.raises(TypeError, match='to_module'):
            lazy(*arguments)
