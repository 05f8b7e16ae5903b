import numpy as np
import pytest
import torch

from helpers import graph, quick, small_graph
from torch_geometric_cold import ColdStartClassifier
from torch_geometric_cold.evaluation import (
    accuracy_by_missing,
    clustering_scores,
    cold_start_report,
    linear_probe,
    neighbor_auc,
)
from torch_geometric_cold.evaluation.report import _compare
from torch_geometric_cold.transforms import ColdStartSplit


def test_clusters_are_matched_with_classes():
    z, y = (
        torch.tensor([[0.0], [0], [0], [9], [9], [99]]),
        torch.tensor([4, 4, 1, 1, 1, -1]),
    )
    assert clustering_scores(z, y) == pytest.approx(
        {'accuracy': 0.8, 'nmi': 0.4325}, abs=1e-4
    )


@pytest.mark.parametrize('sparse', [False, True])
def test_linear_probe(sparse):
    z, part = torch.eye(2).repeat(6, 1) * 1e-4, torch.arange(12) // 4
    y = torch.tensor([0, 1] * 5 + [0, 0])
    scores = linear_probe(
        z.to_sparse() if sparse else z, y, part == 0, part == 1, part == 2
    )
    assert scores == pytest.approx(
        {'micro_f1': 0.75, 'macro_f1': (0.8 + 2 / 3) / 2}
    )
    with pytest.raises(ValueError, match="'val_mask' holds no"):
        linear_probe(z, y, part == 0, part == 5, part == 2)


def test_accuracy_by_missing():
    missing = {
        'x_text': [True, False, False, True],
        'x_image': [False, False, False, True],
    }
    assert accuracy_by_missing(
        [1, 1, 0, 0], [1, 1, 1, -1], missing
    ) == pytest.approx(
        {'all': 2 / 3, 'none missing': 0.5, 'x_text missing': 1.0}
    )


def test_neighbor_auc():
    data = graph(
        [(i, i + 1) for i in range(0, 100, 2)],
        both_ways=True,
        x=torch.eye(50).repeat_interleave(2, 0),
    )
    assert neighbor_auc(data.x, data, np.ones(100, bool)) == pytest.approx(
        0.99, abs=0.005
    )
    assert neighbor_auc(torch.ones(100, 2), data, np.ones(100, bool)) == 0.5


def test_the_interval_covers_the_true_difference():
    rng = np.random.default_rng(0)
    intervals = np.array(
        [
            _compare(rng.random(80) < 0.7, rng.random(80) < 0.6)[3:]
            for _ in range(1000)
        ]
    )
    assert (
        (intervals[:, 0] < 0.1) & (intervals[:, 1] > 0.1)
    ).mean() == pytest.approx(0.95, abs=0.02)


def test_report(tmp_path):
    pytest.importorskip('matplotlib')
    data = small_graph()
    data.class_names = [r'$\bad{$', '_b', 'c']
    model = quick(ColdStartClassifier, epochs=1, lr=1e-9).fit(data)
    report = cold_start_report(model, data)
    assert {name: group.nodes for name, group in report.groups.items()} == {
        'all': 45,
        'none missing': 15,
        'x_text missing': 15,
        'x_image missing': 15,
    }
    right = (model.predict(data) == data.y)[data.test_mask]
    assert report.groups['all'].model == pytest.approx(
        float(right.float().mean())
    )
    assert str(report).endswith('features alone do better.')
    report.plot(tmp_path / 'report.png')
    assert (tmp_path / 'report.png').read_bytes()[1:4] == b'PNG'

    with pytest.raises(ValueError, match="another 'cold_mask'"):
        cold_start_report(model, ColdStartSplit(seed=1)(data))
    del data.cold_mask
    with pytest.raises(ValueError, match='not cold'):
        cold_start_report(model, data)
