from dataclasses import replace

import pytest
import torch

from helpers import quick, same_weights, small_graph, whole_graph
from torch_geometric_cold import ColdStartClassifier
from torch_geometric_cold.datasets import synthetic_graph
from torch_geometric_cold.estimators.supervised.recipe import PAPER
from torch_geometric_cold.evaluation import cold_start_report
from torch_geometric_cold.transforms import ColdStartSplit, MultiHopTokens


def classifier(**options):
    return quick(ColdStartClassifier, device='cpu', **options)


def accuracy(model, data, **options):
    return float(
        (model.predict(data, **options) == data.y)[data.test_mask]
        .float()
        .mean()
    )


def test_the_graph_teaches_and_edges_help():
    whole = synthetic_graph()
    data = ColdStartSplit(0.1, 0.3, 0.05, 0)(whole)
    model = ColdStartClassifier(0, verbose=False, epochs=25).fit(data)
    report = cold_start_report(model, data)
    assert report.groups['all'].low > 0.03 and 'graph helped' in report.verdict
    assert report.calibration_error < 0.08
    whole.test_mask = data.test_mask
    assert accuracy(model, whole, use_edges=True) > accuracy(model, data) + 0.1


def test_labels_with_gaps():
    data = small_graph()
    data.y, data.class_names = torch.tensor([0, 1, 4])[data.y], list('abcdef')
    data.y[data.test_mask.nonzero()[0]] = 5
    model = classifier(epochs=30).fit(data)
    assert model.class_names_ == list('abcdef')
    assert not model.predict_proba(data)[:, [2, 3, 5]].any()
    assert model.predict(data).unique().tolist() == [0, 1, 4]
    assert cold_start_report(model, data).unseen_classes == ['f']
    del data.class_names
    assert classifier().fit(data).classes_.tolist() == [0, 1, 4]


def test_only_permitted_labels_are_read():
    data = small_graph()
    del data.cold_mask
    changed = data.clone()
    changed.y[~data.train_mask & ~data.val_mask] = 0
    assert same_weights(classifier().fit(data), classifier().fit(changed))

    del data.train_mask, data.val_mask
    changed = data.clone()
    changed.y[data.test_mask] = 0
    model = classifier().fit(data)
    assert same_weights(model, classifier().fit(changed))
    assert 'val_accuracy' in model.history_[0]


def test_rescaling_a_modality_changes_nothing():
    data = small_graph(modalities={'x_a': 12, 'x_b': 3, 'x_c': 30})
    scaled = data.clone().update(
        {'x_a': 4000 * data.x_a + 9000, 'x_c': data.x_c / 1e4}
    )
    found, expected = (
        classifier(precision='float32').fit(d).predict_proba(d)
        for d in (scaled, data)
    )
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=0)


def test_tokens_on_the_graph_are_not_read():
    data = small_graph()
    assert same_weights(
        classifier().fit(MultiHopTokens()(data)), classifier().fit(data)
    )


def test_early_stopping_keeps_the_best_epoch():
    data = small_graph()
    recipe = replace(PAPER, warmup_epochs=None, min_steps=0)
    model = classifier(recipe=recipe, epochs=300, patience=3).fit(data)
    scores = [record['val_accuracy'] for record in model.history_]
    assert len(scores) == scores.index(max(scores)) + 4
    data.test_mask = data.val_mask
    assert accuracy(model, data) == max(scores)


@pytest.mark.parametrize(
    'y, message',
    [
        (torch.arange(900).view(300, 3), 'zeros and ones'),
        (torch.arange(300) % 5 - 2, 'from -2 to 2'),
        (torch.rand(300), 'whole class ids'),
        (None, 'no labels'),
        (torch.zeros(300), 'two or more classes'),
        (torch.arange(300), "only 3 'class_names'"),
    ],
)
def test_bad_labels(y, message):
    data = small_graph()
    data.y = y
    with pytest.raises(ValueError, match=message):
        classifier().fit(data)


def test_warm_start_follows_classes_by_name():
    data = small_graph(600)
    model = classifier(epochs=30, warm_start=True).fit(data)
    before = accuracy(model, data)
    data.y, data.class_names = 3 - data.y, ['new', *data.class_names[::-1]]
    data.y[data.train_mask.nonzero()[0]] = 0
    model.set_params(epochs=1).fit(data)
    assert model.class_names_ == ['class 0', 'class 1', 'class 2', 'new']
    assert model.score(data) > before - 0.1 > 0.6

    del data.x_image, data.x_image_missing
    with pytest.raises(ValueError, match='all of the modalities'):
        model.fit(data)


def test_predictions_by_id():
    data = whole_graph()
    data.node_id = [f'n{i}' for i in range(300)]
    model = classifier().fit(data)
    frame = model.predict_frame(data, index=[4, 2])
    assert frame.index.tolist() == ['n4', 'n2']
    assert frame['prediction'].tolist() == [
        f'class {i}' for i in model.predict(data)[[4, 2]]
    ]
    assert frame['p(class 1)'].tolist() == pytest.approx(
        model.predict_proba(data)[[4, 2], 1].tolist(), abs=1e-6
    )


def test_a_gain_from_unlabelled_nodes_is_not_credited_to_the_graph():
    data = ColdStartSplit(0.1, 0.3, 0.05, 0)(
        synthetic_graph(homophily=0.0, signal=3.0)
    )
    report = cold_start_report(
        classifier(epochs=25, hidden_channels=64).fit(data), data
    )
    assert report.groups['all'].low > 0 > report.without_edges.low
    assert 'not clearly by the graph' in report.verdict


def test_a_rare_class_is_found_and_reported():
    data = whole_graph(3000, signal=1.5)
    data.y, data.class_names = (data.y == 0).long(), None
    data = data.subgraph((data.y == 0) | (torch.rand(3000) < 0.08))
    data = ColdStartSplit(0.1, 0.4, seed=0)(data)
    positives = data.test_mask & (data.y == 1)
    plain, balanced = (
        classifier(epochs=20, class_weight=weight).fit(data)
        for weight in (None, 'balanced')
    )
    recall = [
        model.predict(data)[positives].float().mean()
        for model in (plain, balanced)
    ]
    assert recall[1] > max(0.7, recall[0] + 0.1)
    report = cold_start_report(balanced, data)
    assert (
        report.decided_by == 'roc_auc'
        and report.metrics['roc_auc'].model > 0.85
    )
    assert 'balanced_accuracy' in str(report)
    with pytest.raises(ValueError, match='class_weight'):
        classifier(class_weight={7: 2.0}).fit(data)


def test_few_balanced_labels_do_not_hide_the_true_shares():
    data = whole_graph(2000, signal=0.5)
    data.y = (torch.rand(2000) < 0.15).long()
    data = ColdStartSplit(0.2, 0.2, seed=0)(data)
    kept = torch.cat(
        [(data.train_mask & (data.y == c)).nonzero()[:5, 0] for c in (0, 1)]
    )
    data.train_mask = torch.isin(torch.arange(2000), kept)
    assert classifier().fit(data).score(data) > 0.8


@pytest.mark.parametrize('kind_of_graph', ['random', 'useful'])
def test_edges_never_make_the_answer_worse(kind_of_graph):
    whole = whole_graph(
        2000, signal=1.5, homophily=0.7 * (kind_of_graph == 'useful')
    )
    data = ColdStartSplit(0.1, 0.4, 0.2, 0)(whole)
    model, whole.test_mask = classifier(epochs=20).fit(data), data.test_mask
    gain = accuracy(model, whole, use_edges=True) - accuracy(model, data)
    assert gain > (0.1 if kind_of_graph == 'useful' else -0.01)


def test_a_million_columns_cost_only_their_stored_values():
    data = small_graph()
    columns = (data.y[:, None] + 3 * torch.randint(40, (300, 10))) * 8191
    index = torch.stack(
        [torch.arange(300).repeat_interleave(10), columns.flatten()]
    )
    data.x_text = torch.sparse_coo_tensor(index, torch.ones(3000), (300, 10**6))
    model = classifier(epochs=20).fit(data)
    assert (
        sum(x.numel() for x in model.network_.state_dict().values()) < 100_000
    )
    assert cold_start_report(model, data).groups['none missing'].model == 1


def test_tags():
    data = small_graph(600)
    data.y = torch.stack([data.y == 0, data.y > 0, data.y == 2], dim=1).float()
    data.y[~data.train_mask & ~data.cold_mask] = torch.nan
    model = classifier(epochs=30).fit(data)
    proba = model.predict_proba(data)
    assert model.score(data) > 0.95 and (proba.sum(1) > 1.5).any()
    assert torch.equal(model.predict(data), (proba > 0.5).long())
    assert ['class 1', 'class 2'] in model.predict_frame(data)[
        'prediction'
    ].tolist()
    assert cold_start_report(model, data).metrics[
        'average_precision'
    ].model == pytest.approx(model.score(data))
