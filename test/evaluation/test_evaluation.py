import numpy as np
import pandas as pd
import pytest
import torch

from helpers import BOOK_FEATURES, books, graph, quick, small_graph
from torch_geometric_cold import ColdStartClassifier, NTSFormerRecipe
from torch_geometric_cold.data import from_table
from torch_geometric_cold.evaluation import (
    FeaturesOnlyClassifier,
    accuracy_by_missing,
    clustering_scores,
    cold_start_report,
    linear_probe,
    neighbor_auc,
    ranking_scores,
)
from torch_geometric_cold.evaluation.comparison import compare_accuracy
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
            compare_accuracy(rng.random(80) < 0.7, rng.random(80) < 0.6)[3:]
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
    model = quick(
        ColdStartClassifier,
        epochs=1,
        recipe=NTSFormerRecipe(lr=1e-9, linear_share=0),
    ).fit(data)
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

    with pytest.raises(ValueError, match="trained on .* of the 30 test nodes"):
        cold_start_report(model, ColdStartSplit(seed=1)(data))
    del data.cold_mask
    with pytest.raises(ValueError, match='not cold'):
        cold_start_report(model, data)


def test_ranking_scores():
    truth = np.array([[0, 1, 0, 1], [0, 0, 0, 0], [0, 0, 1, 0]])
    ranking = [[1, 0, 3, 2], [0, 1, 2, 3], [0, 1, 3, 2]]
    assert ranking_scores(ranking, truth, k=2) == pytest.approx(
        {'recall': 0.25, 'ndcg': 0.5 / (1 + 1 / np.log2(3)), 'mrr': 0.625}
    )


def split_books(table, seed=0, **options):
    return ColdStartSplit(seed=seed)(
        from_table(table, BOOK_FEATURES, label='genre', **options)
    )


@pytest.mark.parametrize('known_by', ['content', 'id'])
def test_shuffled_rows_cannot_fool_the_report(known_by, tmp_path):
    table, options = books(300), {'id': 'isbn'} if known_by == 'id' else {}
    quick(ColdStartClassifier).fit(split_books(table, **options)).save(
        tmp_path / 'model.pt'
    )
    assert b'00007x' not in (tmp_path / 'model.pt').read_bytes()
    model = ColdStartClassifier.load(tmp_path / 'model.pt')
    shuffled = table.sample(frac=1, random_state=0).reset_index(drop=True)
    if known_by == 'id':
        shuffled['price'] += 1
    with pytest.raises(ValueError, match='was trained on'):
        cold_start_report(model, split_books(shuffled, **options))
    assert (
        cold_start_report(
            model, split_books(books(300, seed=1), **options)
        ).left_out
        == 0
    )


def test_rows_of_an_earlier_fit_are_left_out():
    old = books(100)
    model = quick(ColdStartClassifier, warm_start=True).fit(
        from_table(old, BOOK_FEATURES, label='genre')
    )
    data = split_books(pd.concat([old, books(300, seed=1)], ignore_index=True))
    report = cold_start_report(model.fit(data), data)
    assert report.left_out == data['item'].test_mask[:100].sum() > 0
    assert report.groups['all'].nodes == 40 - report.left_out


def test_rows_that_are_equal_by_chance_stay_in():
    data = small_graph(modalities={'x': 2})
    data.x = (data.x > 0).float()
    assert (
        cold_start_report(quick(ColdStartClassifier).fit(data), data).left_out
        == 0
    )


def test_the_baseline_has_trees_and_takes_new_nodes():
    data = small_graph(1500, modalities={'x': 4})
    data.x = torch.randn(1500, 4)
    data.y = (data.x[:, 0] * data.x[:, 1] > 0).long()
    new = torch.tensor([[1.0, 1, 0, 0], [-1, 1, 0, 0], [-1, -1, 0, torch.nan]])
    assert FeaturesOnlyClassifier().fit(data).predict(new).tolist() == [1, 0, 1]
