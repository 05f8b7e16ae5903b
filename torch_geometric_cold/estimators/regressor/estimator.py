import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from torch import Tensor

from torch_geometric_cold.data.tables.cells import Cells
from torch_geometric_cold.data.tables.column import Hints
from torch_geometric_cold.data.tables.numbers import Number
from torch_geometric_cold.estimators.job import Job, Prepared
from torch_geometric_cold.estimators.supervised.estimator import (
    Outputs,
    SupervisedEstimator,
)
from torch_geometric_cold.nn.tasks import TASKS
from torch_geometric_cold.targets.numeric import prefers_log_link
from torch_geometric_cold.targets.supervision import Supervision
from torch_geometric_cold.training.loop import PREPARE

if TYPE_CHECKING:
    import pandas as pd


class ColdStartRegressor(RegressorMixin, SupervisedEstimator):
    """Learns a number for a node from its features alone. :obj:`y` holds
    floats, with NaN for unlabelled nodes. It trains as
    :class:`ColdStartClassifier` does, on squared error or, for many counts and
    prices, on Poisson's deviance. It takes the same arguments except
    :obj:`class_weight`.
    """

    _kind, _numeric = 'regressor', True

    def predict(
        self, nodes: Any, *, use_edges: bool = False, index: Any = None
    ) -> Tensor:
        """Returns a number for each node.

        Args:
            nodes: Raw rows, a matrix, a dict of modalities, or a graph.
            use_edges: Whether a node that has edges also uses its neighbours.
            index: The nodes wanted, as positions or a mask. By default all.
        """
        return self._infer(self._read(nodes), use_edges, index)[:, 0]

    def predict_frame(
        self, nodes: Any, *, use_edges: bool = False, index: Any = None
    ) -> 'pd.DataFrame':
        """Returns a pandas table of the ``prediction``, under the rows' own
        index or ids.
        """
        nodes = self._read(nodes)
        values = self._infer(nodes, use_edges, index).cpu().numpy()
        return self._frame(nodes, index, values, ['prediction'])

    def score(self, nodes: Any, y: Any = None) -> float:
        """Returns R². On a graph it scores the labelled nodes under
        :obj:`test_mask`, or all of them without that mask.
        """
        values, truth = self._scored(nodes, y)
        return float(r2_score(truth, values[:, 0]))

    def _finish(self, job: Job, prepared: Prepared, objective: Any) -> None:
        super()._finish(job, prepared, objective)
        prepared.network.fit_trends(
            prepared.warm, job.runtime.generator(PREPARE)
        )

    def _read_cells(self, cells: Cells, hints: Hints) -> tuple[Tensor, None]:
        return torch.tensor(Number.fit(cells, hints).parse(cells)[:, 0]), None

    def _truth(self, y: np.ndarray, names: Sequence[Any] | None) -> np.ndarray:
        return y.astype(float)

    def _outputs(self, job: Job, labels: Supervision) -> Outputs:
        y, task = labels.y[:, 0], job.task
        if before := job.validated.network if job.validated else job.earlier:
            task = before.task.name
        logarithmic = labels.is_non_negative and (
            task == 'poisson'
            if task
            else prefers_log_link(job.graph, y, labels.train)
        )
        scale, offset = labels.std, labels.mean
        if job.earlier:  # The fitted weights are in the old unit.
            scale, offset = float(job.earlier.scale), float(job.earlier.offset)
        labels.mean, labels.std = offset, scale
        if logarithmic:
            scale, offset = 1.0, offset if job.earlier else math.log(offset)
            labels.task = TASKS['poisson']
            labels.mean, labels.std = 0.0, math.exp(offset)
        return Outputs(
            columns=torch.zeros(1, dtype=torch.long),
            source=[0 if job.earlier else -1],
            scale=torch.tensor([scale]),
            offset=torch.tensor([offset]),
            fitted={},
        )
