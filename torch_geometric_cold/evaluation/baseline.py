"""Models that never see an edge, made of scikit-learn alone."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import average_precision_score, r2_score, roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.arrays import to_numpy, to_scipy
from torch_geometric_cold.data.features import Modality
from torch_geometric_cold.data.graph import as_graph
from torch_geometric_cold.data.nodes import AnyData
from torch_geometric_cold.estimators.inputs import read_nodes

from .preprocessing import Preprocessor, side_by_side

#: Few labels are shown again, with modalities hidden, up to this many rows.
AUGMENTED_ROWS = 10_000
#: More training rows than this would make a report take many minutes.
MAX_ROWS = 100_000
#: Boosting grows a tree for each class, and gets this many in all.
MAX_TREES = 600


class FeaturesOnlyModel(ABC):
    """Fits candidates on :obj:`train_mask`, and keeps the best on
    :obj:`val_mask`. Known relations count as one-hot columns.
    """

    seed: int
    #: The chosen scikit-learn model.
    model_: Any

    def fit(self, data: AnyData | Graph) -> Self:
        """Learns from a graph that has labels and a :obj:`train_mask`. Without
        validation nodes it sets a fifth of the labels aside.
        """
        graph = self.graph_ = as_graph(data)
        rng, y = np.random.default_rng(self.seed), self._labels(graph)
        held = (
            graph.cpu_mask('val_mask')
            | graph.cpu_mask('test_mask')
            | graph.cpu_mask('cold_mask')
        )
        train = graph.labelled('train_mask')
        train = train[~held[train]]
        train = train[torch.from_numpy(rng.permutation(len(train))[:MAX_ROWS])]
        val = (graph.cpu_mask('val_mask') & graph.labelled_mask).nonzero()[:, 0]
        if len(val) == 0:
            val, train = train.tensor_split([max(len(train) // 5, 1)])
        inputs = {
            name: modality
            for name, modality in graph.inputs.items()
            if not bool(modality.missing[train].all())
            and not (modality.level and modality.missing[val].all())
        }
        self.names_ = list(inputs)
        warm = (~held).nonzero()[:, 0]  # Unlabelled rows give statistics too.
        known = torch.cat([train, warm[:: len(warm) // 10_000 + 1]]).unique()
        self.steps_ = [
            Preprocessor(
                to_scipy(modality.rows(known[~modality.missing.cpu()[known]]))
            )
            for modality in inputs.values()
        ]

        hidden = np.zeros((len(train), len(inputs)), bool)
        lacking = [
            bool(m.missing[val].float().mean() > 0.1) for m in inputs.values()
        ]
        if (
            any(lacking)
            and len(inputs) > 1
            and 2 * len(train) <= AUGMENTED_ROWS
        ):
            extra = np.arange(len(inputs)) == rng.choice(
                np.flatnonzero(lacking), (len(train), 1)
            )
            train, hidden = train.repeat(2), np.r_[hidden, extra]
        parts = self._prepare(list(inputs.values()), train, hidden)
        val_parts = self._prepare(list(inputs.values()), val)
        y_train, y_val = y[train.numpy()], y[val.numpy()]

        best = -np.inf
        for form, models in self._candidates(y_train):
            if not any(form in part for part in parts):
                continue
            x, x_val, last = (
                side_by_side(parts, form),
                side_by_side(val_parts, form),
                -np.inf,
            )
            if form == 'trees':  # Which cannot bin a column that has no value.
                x[:, np.isnan(x).all(0)] = 0
            for model in models:
                with warnings.catch_warnings():
                    # Stopping short is one more penalty for validation to
                    # judge.
                    warnings.simplefilter('ignore', ConvergenceWarning)
                    warnings.filterwarnings(
                        'ignore', 'Label .* is present in all'
                    )
                    score = self._score(model.fit(x, y_train), x_val, y_val)
                if score > best or best == -np.inf:
                    best, self.model_, self.form_ = score, model, form
                if score < last - 0.01:  # Past the best penalty.
                    break
                last = max(last, score)
        return self

    def predict(self, nodes: Any, *, index: Any = None) -> Tensor:
        """Takes what the estimators take, new nodes included."""
        return torch.tensor(self.model_.predict(self._features(nodes, index)))

    def predict_at(self, index: Tensor) -> Tensor:
        """Predicts the fitted graph's nodes at some positions."""
        return self.predict(self.graph_, index=index)

    def _features(self, nodes: Any, index: Any) -> Any:
        graph = self.graph_
        if isinstance(nodes, Data | HeteroData):
            nodes = Graph(nodes, graph.node_type)
        read = read_nodes(
            nodes,
            {name: m.width for name, m in graph.inputs.items()},
            graph.schema,
        ).with_paths()
        index = read.positions(index)
        inputs = [m for m in read.modalities if m.name in self.names_]
        index = torch.arange(len(read)) if index is None else index
        return side_by_side(self._prepare(inputs, index), self.form_)

    def _prepare(
        self,
        modalities: Sequence[Modality],
        nodes: Tensor,
        hidden: np.ndarray | None = None,
    ) -> list[dict[str, Any]]:
        parts = []
        for i, (modality, step) in enumerate(
            zip(modalities, self.steps_, strict=True)
        ):
            present = ~to_numpy(modality.missing)[nodes.numpy()]
            present &= True if hidden is None else ~hidden[:, i]
            x = to_scipy(modality.rows(nodes))
            x.data[np.repeat(~present, np.diff(x.indptr))] = 0
            parts.append(step(x, present))
        return parts

    def _labels(self, graph: Graph) -> np.ndarray:
        return to_numpy(graph.y)

    @abstractmethod
    def _candidates(self, y: np.ndarray) -> Iterator[tuple[str, list[Any]]]:
        """Yields a form of the features, and models by falling penalty."""

    @abstractmethod
    def _score(self, model: Any, x: Any, y: np.ndarray) -> float:
        """Higher is better."""


class FeaturesOnlyClassifier(FeaturesOnlyModel):
    """What a careful user would build without the graph: the best, on
    :obj:`val_mask`, of logistic regressions and boosted trees on their own
    preprocessing. It takes classes or tags.

    Args:
        seed: Fixes the fit.
        mlp: Whether to try MLPs as well.
        class_weight: As in scikit-learn.
    """

    def __init__(
        self, seed: int = 0, mlp: bool = False, class_weight: Any = None
    ) -> None:
        self.seed = seed
        self.mlp = mlp
        self.class_weight = class_weight

    def predict_proba(self, nodes: Any, *, index: Any = None) -> Tensor:
        """Returns a column for each of :obj:`model_.classes_`."""
        return torch.tensor(
            self.model_.predict_proba(self._features(nodes, index))
        )

    def _labels(self, graph: Graph) -> np.ndarray:
        y = super()._labels(graph)
        return (
            np.nan_to_num(y).astype(int)
            if y.ndim == 2
            else to_numpy(graph.labels)
        )

    def _candidates(self, y: np.ndarray) -> Iterator[tuple[str, list[Any]]]:
        wrap: Any = OneVsRestClassifier if y.ndim == 2 else lambda model: model
        for form, grid in (
            ('tfidf', (0.1, 0.3, 1, 3, 10, 100)),
            ('counts', (0.1, 1, 10)),
            ('unranked', (0.1, 1, 10, 100)),
        ):
            yield (
                form,
                [
                    wrap(
                        LogisticRegression(
                            alpha=1 / c,
                            tol=3e-4,
                            class_weight=self.class_weight,
                        )
                    )
                    for c in grid
                ],
            )
        classes = y.shape[1] if y.ndim == 2 else len(np.unique(y))
        if (rounds := min(MAX_TREES // classes, 100)) >= 10:
            yield (
                'trees',
                [
                    wrap(
                        HistGradientBoostingClassifier(
                            **_tree_options(leaves, rounds, self.seed),
                            class_weight=self.class_weight,
                        )
                    )
                    for leaves in (4, 24)
                ],
            )
        if self.mlp:
            epochs = int(np.clip(100_000 // len(y), 5, 60))
            yield (
                'tfidf',
                [
                    MLPClassifier(
                        128,
                        alpha=alpha,
                        max_iter=epochs,
                        learning_rate_init=3e-3,
                        random_state=self.seed,
                    )
                    for alpha in (1.0, 0.1)
                ],
            )

    def _score(self, model: Any, x: Any, y: np.ndarray) -> float:
        if y.ndim == 2:  # A single tag gets a column for its absence too.
            proba = model.predict_proba(x)[:, -y.shape[1] :]
            return average_precision_score(y, proba, average='micro')
        if len(model.classes_) == 2 and set(y) == set(model.classes_):
            return roc_auc_score(y, model.predict_proba(x)[:, 1])
        return model.score(x, y)


class FeaturesOnlyRegressor(FeaturesOnlyModel):
    """The same for numbers, of ridge regressions and boosted trees.

    Args:
        seed: Fixes the fit.
    """

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    def _candidates(self, y: np.ndarray) -> Iterator[tuple[str, list[Any]]]:
        for form in ('tfidf', 'counts', 'unranked'):
            yield (
                form,
                [Ridge(alpha) for alpha in (100, 30, 10, 3, 1, 0.3, 0.1)],
            )
        yield (
            'trees',
            [
                HistGradientBoostingRegressor(
                    **_tree_options(leaves, 150, self.seed)
                )
                for leaves in (4, 24)
            ],
        )

    def _score(self, model: Any, x: Any, y: np.ndarray) -> float:
        return r2_score(y, model.predict(x))


def _tree_options(leaves: int, rounds: int, seed: int) -> dict[str, Any]:
    return {
        'max_leaf_nodes': leaves,
        'max_iter': rounds,
        'learning_rate': min(6 / rounds, 0.2),
        'max_bins': 63,
        'early_stopping': False,
        'random_state': seed,
    }
