import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import (
    f1_score,
    normalized_mutual_info_score,
    roc_auc_score,
)
from sklearn.metrics.cluster import contingency_matrix
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import row_norms

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.arrays import to_numpy
from torch_geometric_cold.data.graph import as_graph
from torch_geometric_cold.data.nodes import AnyData
from torch_geometric_cold.utils import make_generator

C_GRID = (0.1, 0.3, 1.0, 3.0, 10.0, 100.0)


def best_on_validation[Model](
    models: Iterable[Model],
    x: Any,
    y: np.ndarray,
    x_val: Any,
    y_val: np.ndarray,
) -> Model:
    """Fits each model, and returns the most accurate on validation rows."""

    def score(model: Any) -> float:
        return model.fit(x, y).score(x_val, y_val)

    with warnings.catch_warnings():
        # Stopping short is one more penalty for validation to judge.
        warnings.simplefilter('ignore', ConvergenceWarning)
        return max(models, key=score)


def logistic_models() -> list[LogisticRegression]:
    """Candidates for rows of about unit length."""
    return [LogisticRegression(alpha=1 / c, max_iter=100) for c in C_GRID]


def linear_probe(
    z: Any, y: Any, train_mask: Any, val_mask: Any, test_mask: Any
) -> dict[str, float]:
    """Fits a logistic regression on embeddings, with its penalty chosen on
    the validation nodes. Unlabelled nodes are left out.

    Returns:
        ``macro_f1`` and ``micro_f1`` on the test nodes.
    """
    z, y = to_numpy(z), to_numpy(y)
    train, val, test = (
        _labelled(y, mask, name)
        for mask, name in (
            (train_mask, 'train_mask'),
            (val_mask, 'val_mask'),
            (test_mask, 'test_mask'),
        )
    )
    if not sp.issparse(z):
        z = z - z[train].mean(0)
    z = z / max(float(row_norms(z[train]).mean()), 1e-12)
    guess = best_on_validation(
        logistic_models(), z[train], y[train], z[val], y[val]
    ).predict(z[test])
    return {
        f'{average}_f1': float(f1_score(y[test], guess, average=average))
        for average in ('macro', 'micro')
    }


def clustering_scores(
    z: Any, y: Any, mask: Any = None, seed: int = 0
) -> dict[str, float]:
    """Runs k-means on the labelled nodes under :obj:`mask`, with a cluster
    for each class.

    Returns:
        ``nmi``, and ``accuracy`` under the best one-to-one matching of
        clusters with classes.
    """
    z, y = to_numpy(z), to_numpy(y)
    nodes = _labelled(y, y >= 0 if mask is None else mask, 'mask')
    y = y[nodes]
    cluster = KMeans(
        len(np.unique(y)), n_init=10, random_state=seed
    ).fit_predict(z[nodes])
    table = contingency_matrix(y, cluster)
    matched = table[linear_sum_assignment(table, maximize=True)].sum()
    return {
        'nmi': float(normalized_mutual_info_score(y, cluster)),
        'accuracy': float(matched / len(y)),
    }


def missing_patterns(missing: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Groups the nodes by which modalities they lack, after one of them all."""
    table = np.stack([to_numpy(mask) for mask in missing.values()], axis=1)
    groups = {'all': np.ones(len(table), dtype=bool)}
    for pattern in np.unique(table, axis=0):
        lacking = ', '.join(np.array(list(missing))[pattern]) or 'none'
        groups[f'{lacking} missing'] = (table == pattern).all(1)
    return groups


def accuracy_by_missing(
    prediction: Any, y: Any, missing: Mapping[str, Any]
) -> dict[str, float]:
    """Returns the accuracy on the labelled nodes, under ``'all'`` and for each
    pattern, such as ``'none missing'`` or ``'x_text missing'``.

    Args:
        prediction: Each node's predicted class.
        y: Each node's true class, or -1.
        missing: For each modality, the mask of the nodes that lack it.
    """
    y = to_numpy(y)
    right = to_numpy(prediction) == y
    return {
        name: float(right[group & (y >= 0)].mean())
        for name, group in missing_patterns(missing).items()
        if (y[group] >= 0).any()
    }


def neighbor_auc(
    z: Any, data: AnyData | Graph, mask: Any, seed: int = 0
) -> float:
    """A score that needs no labels: the chance that a node under :obj:`mask`
    is closer, by cosine, to one of its neighbours in :obj:`data` than to a
    random node. It is NaN if none of them has a neighbour.
    """
    graph = as_graph(data)
    unit, nodes = normalize(to_numpy(z)), np.flatnonzero(to_numpy(mask))
    rng = np.random.default_rng(seed)
    source, target = [], []
    for view in graph.views.values():
        start = torch.tensor(rng.choice(nodes, 5000), device=view.loop.device)
        end = view.step(start, make_generator(seed, device=start.device))
        source.append(to_numpy(start[start != end]))
        target.append(to_numpy(end[start != end]))
    near, left = np.concatenate(target), np.tile(np.concatenate(source), 2)
    if len(near) == 0:
        return float('nan')
    right = np.r_[near, rng.integers(graph.num_nodes, size=len(near))]
    distance = row_norms(unit[left] - unit[right])
    return float(roc_auc_score(np.arange(len(left)) < len(near), -distance))


def _labelled(y: np.ndarray, mask: Any, name: str) -> np.ndarray:
    mask = to_numpy(mask)
    if mask.dtype != bool or mask.shape != y.shape:
        raise ValueError(
            f"'{name}' must be a bool mask of shape "
            f"{list(y.shape)} (got {mask.dtype} "
            f"{list(mask.shape)})"
        )
    nodes = np.flatnonzero(mask & (y >= 0))
    if len(nodes) == 0:
        raise ValueError(f"'{name}' holds no labelled node")
    return nodes
