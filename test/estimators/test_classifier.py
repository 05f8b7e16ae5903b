import pytest
import torch

from helpers import quick, same_weights, small_graph, whole_graph
from torch_geometric_cold import ColdStartClassifier
from torch_geometric_cold.datasets import synthetic_graph
from torch_geometric_cold.evaluation import cold_start_report
from torch_geometric_cold.transforms import (
    ColdStartSplit,
    HighOrderProximity,
    MultiHopTokens,
)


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
    assert model.classes_.tolist() == [0, 1, 4] and model.class_names_ == list(
        'abe'
    )
    assert model.predict(data).unique().tolist() == [0, 1, 4]
    assert cold_start_report(model, data).unseen_classes == ['f']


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


@pytest.mark.parametrize('bag', [False, True])
def test_given_tokens_are_used(bag):
    data = small_graph(modalities={'x_text': 300, 'x_image': 8})
    data.x_text = (data.x_text > 1.3).float() if bag else data.x_text + 5
    given = MultiHopTokens()(data)
    found, expected = (
        classifier(precision='float32').fit(d) for d in (given, data)
    )
    torch.testing.assert_close(
        found.predict_proba(data),
        expected.predict_proba(data),
        atol=2e-3,
        rtol=0,
    )
    given.x_image_hops = given.x_image_hops.flip(0)
    assert not same_weights(classifier(precision='float32').fit(given), found)


def test_early_stopping_keeps_the_best_epoch():
    data = small_graph()
    model = classifier(recipe='paper', epochs=300, patience=3).fit(data)
    scores = [record['val_accuracy'] for record in model.history_]
    assert len(scores) == scores.index(max(scores)) + 4
    data.test_mask = data.val_mask
    assert accuracy(model, data) == max(scores)


@pytest.mark.parametrize(
    'y, message',
    [
        (torch.ones(300, 3), 'multi-label'),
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
    assert model.class_names_[0] == 'new'
    assert accuracy(model, data) > before - 0.1 > 0.6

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


def test_given_tokens_are_centred_by_the_edges_that_made_them():
    data = small_graph()
    data.x_text = data.x_text + 100
    given = HighOrderProximity()(MultiHopTokens()(data))
    found, expected = (
        classifier(recipe='paper', precision='float32').fit(d).history_[0]
        for d in (given, data)
    )
    assert found == pytest.approx(expected, abs=1e-3)


def test_a_gain_from_unlabelled_nodes_is_not_credited_to_the_graph():
    data = ColdStartSplit(0.1, 0.3, 0.05, 0)(
        synthetic_graph(homophily=0.0, signal=3.0)
    )
    report = cold_start_report(
        classifier(epochs=25, hidden_channels=64).fit(data), data
    )
    assert report.groups['all'].low > 0 > report.without_edges.low
    assert 'not clearly by the graph' in report.verdict
