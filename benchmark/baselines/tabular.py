"""Models without a graph, from scikit-learn and LightGBM."""

from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping
from torch import Tensor

from experiment import Run
from protocol import by_class_id, class_score
from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.arrays import to_scipy
from torch_geometric_cold.evaluation import FeaturesOnlyClassifier

LEAVES = 4, 31


def scikit_learn(run: Run, data: Any) -> Tensor:
    """The report's baseline, with MLPs on dense features."""
    graph = Graph(data)
    dense = all(
        m.row_size > m.width / 2 and m.source.ne(0).float().mean() > 0.3
        for m in graph.modalities.values()
    )
    model = FeaturesOnlyClassifier(run.seed, mlp=dense and not run.quick).fit(
        data
    )
    proba = model.predict_proba(data, index=graph.mask('test_mask'))
    return by_class_id(proba, model.model_.classes_)


def boost(
    x: Any, y: np.ndarray, x_val: Any, y_val: np.ndarray, leaves: int, run: Run
) -> Any:
    """Stops on the validation rows. Integers are classes."""
    kind = LGBMRegressor if y.dtype.kind == 'f' else LGBMClassifier
    known = np.isin(y_val, y) | (y.dtype.kind == 'f')
    model = kind(
        n_estimators=run.epochs(500),
        num_leaves=leaves,
        min_child_samples=int(np.clip(len(y) // 100, 2, 10)),
        colsample_bytree=0.3 if x.shape[1] > 100 else 0.8,
        learning_rate=0.07,
        max_bin=31,
        min_child_weight=0.1,
        random_state=run.seed,
        n_jobs=torch.get_num_threads(),
        verbose=-1,
    )
    return model.fit(
        x,
        y,
        eval_X=x_val[known],
        eval_y=y_val[known],
        callbacks=[early_stopping(20, verbose=False)],
    )


def lightgbm(run: Run, data: Any) -> Tensor:
    """On the raw columns, with absent modalities as zeros."""
    graph = Graph(data)
    everyone = slice(0, graph.num_nodes)
    x = sp.csr_matrix(
        sp.hstack(
            [to_scipy(m.rows(everyone)) for m in graph.modalities.values()]
        )
    )
    train, val, test = (
        graph.labelled(f'{part}_mask').numpy()
        for part in ('train', 'val', 'test')
    )
    y = graph.labels.numpy()

    def scores(model: Any, nodes: np.ndarray) -> Tensor:
        return by_class_id(model.predict_proba(x[nodes]), model.classes_)

    models = [
        boost(x[train], y[train], x[val], y[val], leaves, run)
        for leaves in LEAVES
    ]
    return scores(
        max(
            models, key=lambda m: class_score(scores(m, val), graph.labels[val])
        ),
        test,
    )


TABULAR = {'scikit-learn': scikit_learn, 'LightGBM': lightgbm}
