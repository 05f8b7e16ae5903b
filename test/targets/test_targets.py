"""Each algorithm behind the targets, against an oracle."""

import numpy as np
import pytest
import scipy.linalg
import torch
from sklearn.linear_model import Ridge as ScikitRidge

from helpers import adjacency, gcn_operator, random_graph
from torch_geometric_cold.data import Graph
from torch_geometric_cold.nn.tasks import TASKS
from torch_geometric_cold.ops import BlockMatrix, SparseMatrix
from torch_geometric_cold.targets import ridge
from torch_geometric_cold.targets.consensus import canonical_axes
from torch_geometric_cold.targets.ridge import FOLDS, Ridge
from torch_geometric_cold.targets.spreading import out_of_fold_means
from torch_geometric_cold.targets.stacking import blend, stratified_folds

layouts = pytest.mark.parametrize(
    'layout', [torch.clone, SparseMatrix.from_tensor]
)


@layouts
@pytest.mark.parametrize('width', [2, 11])
def test_ridge_agrees_with_scikit_learn(layout, width, monkeypatch):
    monkeypatch.setattr(ridge, 'TOLERANCE', 1e-5)
    x, y = torch.randn(60, 8).relu(), torch.randn(60, width)
    found = Ridge.fit(
        BlockMatrix([layout(x)]), y, torch.arange(60) % FOLDS, [2.0]
    )
    oracle = ScikitRidge(2 * float(x.var(0, correction=0).sum())).fit(x, y)
    np.testing.assert_allclose(
        found.coef[:, FOLDS].t(), oracle.coef_, atol=1e-4
    )


@layouts
def test_out_of_fold_scores_never_see_their_own_label(layout, monkeypatch):
    monkeypatch.setattr(ridge, 'TOLERANCE', 0.0)
    x, y = BlockMatrix([layout(torch.randn(50, 80).relu())]), torch.randn(50, 2)
    fold = torch.arange(50) % FOLDS
    changed = y.where(fold[:, None] != 3, 9 * torch.randn(50, 2))
    before, after = (
        Ridge.fit(x, goal, fold, [1.0]).out_of_fold for goal in (y, changed)
    )
    assert torch.equal(before[fold == 3], after[fold == 3])
    assert not torch.allclose(before[fold != 3], after[fold != 3], atol=0.1)


@pytest.mark.parametrize('seed', [2, 3, 7])
def test_each_node_hears_only_its_own_fold(seed):
    data = random_graph(seed)
    states, nodes = (
        torch.randn(FOLDS, data.num_nodes, 2),
        torch.arange(data.num_nodes),
    )
    fold, operator = nodes % FOLDS, gcn_operator(adjacency(data))
    found = out_of_fold_means(
        list(Graph(data).views.values()), states.__getitem__, nodes, fold, 2
    )
    for means, power in zip(
        found, (operator, operator @ operator), strict=True
    ):
        torch.testing.assert_close(
            means, (power @ states / power.sum(1, keepdim=True))[fold, nodes]
        )


@pytest.mark.parametrize('name', TASKS)
def test_a_blend_finds_the_true_weight_and_ignores_noise(name):
    task, sources = TASKS[name], torch.randn(2, 3000, 3)
    weights, _ = blend(sources, task.predict(1.5 * sources[0]), task)
    assert weights.tolist() == pytest.approx([1.5, 0], abs=0.06)


def test_folds_are_stratified():
    target = torch.eye(3)[torch.tensor([0] * 40 + [1] * 10 + [2] * 5)]
    nodes, fold = stratified_folds(torch.arange(55), target, torch.Generator())
    assert [target[nodes[fold == k]].sum(0).tolist() for k in range(FOLDS)] == [
        [8, 2, 1]
    ] * FOLDS


def test_cca_agrees_with_a_dense_oracle():
    shared = torch.randn(500, 3, dtype=torch.float64) * torch.tensor(
        [3, 1, 0.5]
    )
    own, near = (
        shared @ torch.randn(3, d).double() + torch.randn(500, d)
        for d in (6, 5)
    )
    own, near = own - own.mean(0), near - near.mean(0)
    left, right = canonical_axes(own, near, 0.0)
    found = torch.cosine_similarity(own @ left, near @ right, dim=0)
    np.testing.assert_allclose(
        found, np.cos(scipy.linalg.subspace_angles(own, near))[::-1], atol=1e-6
    )
