from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.neural_network import MLPClassifier
from torch import Tensor

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.nodes import AnyData
from torch_geometric_cold.features.encoder import FeatureEncoder
from torch_geometric_cold.ops import Matrix, concat
from torch_geometric_cold.utils import hide_modalities, make_generator

from .scores import as_graph, best_on_validation, logistic_models, to_numpy

#: Few labels are shown again, with modalities hidden, up to this many rows.
AUGMENTED_ROWS = 20_000


class ScaledFeatures:
    """A graph's modalities side by side, scaled as the estimators scale them,
    by statistics of the nodes outside :obj:`cold_mask`.
    """

    def __init__(self, graph: Graph) -> None:
        cold = graph.mask('cold_mask')
        self.modalities = list(graph.modalities.values())
        self.scalers = [
            FeatureEncoder.fit(
                (
                    m if cold is None else m.select((~cold).nonzero()[:, 0])
                ).sample(make_generator(0))
            )
            for m in self.modalities
        ]
        self.missing = torch.stack(
            [m.missing.cpu() for m in self.modalities], dim=1
        )

    def parts(
        self, nodes: Tensor, hidden: Tensor | None = None
    ) -> list[Matrix]:
        """Returns some rows of each modality, :obj:`hidden` ones as zeros."""
        hidden = self.missing[nodes] if hidden is None else hidden
        return [
            scaler(modality.rows(nodes), mask.to(modality.source.device))
            for modality, scaler, mask in zip(
                self.modalities, self.scalers, hidden.t(), strict=True
            )
        ]

    def __call__(self, nodes: Tensor, hidden: Tensor | None = None) -> Any:
        """Returns :meth:`parts` as one matrix for scikit-learn."""
        x = to_numpy(concat(self.parts(nodes, hidden)))
        sparse = all(scaler.kind == 'bag' for scaler in self.scalers)
        return sp.csr_matrix(x) if sparse else x


class FeaturesOnlyClassifier:
    """The baseline that never sees an edge: the best, on :obj:`val_mask`, of
    several logistic regressions and MLPs trained on :obj:`train_mask`. It gets
    the classifier's feature scaling and modality dropout.

    Args:
        seed: Fixes the fit.
        mlp: Whether to try MLPs as well.
    """

    def __init__(self, seed: int = 0, mlp: bool = True) -> None:
        self.seed = seed
        self.mlp = mlp

    def fit(self, data: AnyData | Graph) -> 'FeaturesOnlyClassifier':
        """Learns from a graph that has labels and both masks."""
        graph, seed = as_graph(data), self.seed
        train, val = (
            graph.labelled(name).cpu() for name in ('train_mask', 'val_mask')
        )
        features = self.features_ = ScaledFeatures(graph)
        y, hidden = to_numpy(graph.labels), features.missing[train]
        if hidden.size(1) > 1:
            copies = min(max(AUGMENTED_ROWS // len(train), 1), 3)
            train = train.repeat(copies)
            hidden = hide_modalities(
                hidden.repeat(copies, 1), 0.3, make_generator(seed)
            )

        models: list[Any] = logistic_models()
        if self.mlp:
            epochs = int(np.clip(100_000 // len(train), 5, 60))
            models += [
                MLPClassifier(
                    128,
                    alpha=alpha,
                    max_iter=epochs,
                    learning_rate_init=3e-3,
                    random_state=seed,
                )
                for alpha in (0.1, 1.0)
            ]
        self.model_ = best_on_validation(
            models,
            features(train, hidden),
            y[train.numpy()],
            features(val),
            y[val.numpy()],
        )
        return self

    def predict_at(self, index: Tensor) -> Tensor:
        """Returns the classes of the fitted graph's nodes at some positions."""
        return torch.tensor(self.model_.predict(self.features_(index.cpu())))
