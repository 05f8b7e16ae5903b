from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import is_regressor
from sklearn.metrics import (
    average_precision_score,
    balanced_accuracy_score,
    r2_score,
    roc_auc_score,
)
from sklearn.utils.validation import check_is_fitted

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.arrays import to_numpy
from torch_geometric_cold.data.nodes import AnyData
from torch_geometric_cold.utils.files import PathLike, atomic_write

from .comparison import Comparison, compare, compare_accuracy
from .learned_rows import find_copies, unseen_nodes
from .outputs import (
    baseline_outputs,
    has_control,
    model_outputs,
    outputs_without_edges,
    with_links,
)
from .plots import draw_report
from .scores import missing_patterns

#: With a rarer class of two, accuracy says little and ROC AUC gives the
#: verdict.
RARE = 0.2
#: An interval covers the choice of rows, and not the luck of a seed. So a model
#: must beat this many fits without edges before the graph gets the credit.
CONTROLS = 3
MEANS = " on neighbours' means"
_METRICS: dict[str, Any] = {
    'balanced_accuracy': lambda y, p: balanced_accuracy_score(y, p.argmax(1)),
    'roc_auc': lambda y, p: roc_auc_score(y == 1, p[:, 1]),
    'average_precision': partial(average_precision_score, average='micro'),
    'r2': lambda y, p: r2_score(y, p[:, 0]),
}


@dataclass
class ColdStartReport:
    """What :func:`cold_start_report` found. Print it for a table."""

    #: A :class:`Comparison` for ``'all'`` and each pattern of missing
    #: modalities, in the first of the :obj:`metrics`.
    groups: dict[str, Comparison]
    #: On all test nodes. Classes get ``accuracy``, ``balanced_accuracy`` and,
    #: if there are two, ``roc_auc``. Tags get ``average_precision``, numbers
    #: ``r2``.
    metrics: dict[str, Comparison]
    #: The one of those on which the verdict rests.
    decided_by: str
    #: That one for the best constant answer, such as the mean.
    constant: float
    #: That one against the closest of some fits of the model without edges.
    #: They are tried once features alone are beaten, if the graph has edges and
    #: the model has learned from no other rows.
    without_edges: Comparison | None
    #: How many test nodes have the very features of a training node.
    copies: int
    #: The first of the :obj:`metrics` on the others, if there are both kinds.
    without_copies: Comparison | None
    #: The scikit-learn model that stands for features alone, or that also has
    #: the means over linked nodes if the test nodes have links.
    baseline: str
    #: The mean gap between confidence and accuracy, over equally full bins. For
    #: numbers, that between prediction and truth.
    calibration_error: float
    #: Each of those bins' two means.
    reliability: list[tuple[float, float]]
    #: The classes of test nodes that training never saw.
    unseen_classes: list[str]
    #: How many test nodes were left out, because a fit had learned from them.
    left_out: int
    #: The model's losses and validation scores by epoch.
    history: list[dict[str, float]] = field(repr=False)
    #: The test nodes' predictions, and their true classes' names or values.
    probabilities: np.ndarray = field(repr=False)
    labels: np.ndarray = field(repr=False)

    @property
    def verdict(self) -> str:
        """One sentence on whether the graph helped."""
        total = self.metrics[self.decided_by]
        if self.baseline.endswith(MEANS) and total.model > self.constant:
            result = (
                'loses to'
                if total.high < 0
                else 'beats'
                if total.low > 0
                else 'is level with'
            )
            return f"With their links, the model {result} scikit-learn{MEANS}."
        if total.high < 0:
            return "The graph did not help: features alone do better."
        if total.model <= self.constant:
            return "The model does no better than one answer for all nodes."
        if total.low > 0 and self.without_edges and self.without_edges.low > 0:
            return "The graph helped: the model beats features alone."
        if total.low > 0:
            return (
                "The model beats features alone, but not clearly by the graph."
            )
        return (
            "No clear gain from the graph: the difference from features "
            "alone is within chance."
        )

    def to_dict(self) -> dict[str, Any]:
        """Returns the figures in a form that JSON can hold."""
        return {
            'groups': {
                name: group._asdict() for name, group in self.groups.items()
            },
            'metrics': {
                name: value._asdict() for name, value in self.metrics.items()
            },
            'decided_by': self.decided_by,
            'baseline': self.baseline,
            'left_out': self.left_out,
            'without_edges': self.without_edges
            and self.without_edges._asdict(),
            'constant': self.constant,
            'copies': self.copies,
            'without_copies': self.without_copies
            and self.without_copies._asdict(),
            'verdict': self.verdict,
            'calibration_error': self.calibration_error,
            'unseen_classes': self.unseen_classes,
        }

    def plot(self, path: PathLike) -> None:
        """Draws the comparison, calibration, a t-SNE of the predictions and
        the training curves. Needs the ``plot`` extra.
        """
        with atomic_write(path) as scratch:
            draw_report(self).savefig(
                scratch, dpi=110, format=Path(path).suffix[1:] or 'png'
            )

    def __str__(self) -> str:
        first, *others = self.metrics
        rows = {
            f'{first}, {name}': group for name, group in self.groups.items()
        }
        if self.without_copies:
            rows[f'{first}, without a copy'] = self.without_copies
        rows |= {name: self.metrics[name] for name in others}
        width = max(map(len, ['Cold test nodes (%)', *rows]))
        lines = [
            f"{'Cold test nodes (%)':{width}}  nodes  model  features only  "
            f"difference (95% interval)"
        ]
        for name, (nodes, model, plain, low, high) in rows.items():
            lines.append(
                f'{name:{width}}{nodes:7}{100 * model:7.1f}'
                f'{100 * plain:15.1f}{100 * (model - plain):+12.1f} '
                f'({100 * low:+.1f} to {100 * high:+.1f})'
            )
        lines.append(f"Features only: scikit-learn's {self.baseline}")
        if self.without_edges:
            _, model, plain, low, high = self.without_edges
            lines.append(
                f'The same model without edges: {100 * plain:.1f}, so they '
                f'add {100 * (model - plain):+.1f} ({100 * low:+.1f} to '
                f'{100 * high:+.1f})'
            )
        if first != 'r2':
            lines.append(
                f'Calibration error: {100 * self.calibration_error:.1f} points'
            )
        if self.unseen_classes:
            lines.append(
                f'Never seen in training, so always wrong: '
                f'{", ".join(self.unseen_classes)}'
            )
        if self.copies:
            count = self.groups['all'].nodes
            lines.append(
                f'With a copy among the training nodes: {self.copies} nodes. '
                f'Without a copy: {count - self.copies}'
            )
        if self.left_out:
            lines.append(
                f'Left out, since a fit has learned from them: '
                f'{self.left_out} nodes'
            )
        return '\n'.join([*lines, self.verdict])


def cold_start_report(
    model: Any, data: AnyData | Graph, whole: AnyData | None = None
) -> ColdStartReport:
    """Compares a classifier or regressor with scikit-learn's best on the cold
    test nodes. If it wins, it is fitted again without edges, to tell
    whether the gain is the graph's.

    Args:
        model: A fitted :class:`~torch_geometric_cold.ColdStartClassifier` or
            :class:`~torch_geometric_cold.ColdStartRegressor`.
        data: The graph, after
            :class:`~torch_geometric_cold.transforms.ColdStartSplit`.
        whole: The graph before the split. The test nodes then come with their
            links to other node types, and the baseline gets the means over
            those nodes.
    """
    check_is_fitted(model)
    graph = model._as_fitted(data)
    linked = with_links(model, graph, whole)
    labelled = graph.labelled('test_mask')
    test = unseen_nodes(model, graph, labelled)
    y, names = to_numpy(graph.y)[test.numpy()], graph.class_names
    truth = model._truth(y, model._label_names(graph))
    ours = model_outputs(model, linked or graph, test, linked is not None)
    baseline, plain = baseline_outputs(model, linked or graph, test)

    metrics = ['r2'] if is_regressor(model) else ['average_precision']
    unseen: list[str] = []
    if y.ndim == 1 and not is_regressor(model):
        metrics = ['accuracy', 'balanced_accuracy']
        metrics += ['roc_auc'] * (ours.shape[1] == 2 and len(set(truth)) == 2)
        y = np.array([str(names[int(i)] if names else int(i)) for i in y])
        unseen = np.unique(y[(truth < 0) | (ours.sum(0)[truth] == 0)]).tolist()
    rare = (
        'roc_auc' in metrics and min((truth == 0).mean(), truth.mean()) < RARE
    )
    decided_by = 'roc_auc' if rare else metrics[0]

    def score(
        metric: str, other: np.ndarray, rows: Any = slice(None)
    ) -> Comparison:
        if metric == 'accuracy':
            return compare_accuracy(
                *((p.argmax(1) == truth)[rows] for p in (ours, other))
            )
        return compare(_METRICS[metric], truth[rows], ours[rows], other[rows])

    scores = {metric: score(metric, plain) for metric in metrics}
    patterns = missing_patterns(
        {name: m.missing[test] for name, m in graph.modalities.items()}
    )
    # Features alone are no control, as unlabelled nodes help without edges.
    control = None
    if scores[decided_by].low > 0 and not linked and has_control(model, graph):
        for seed in range(CONTROLS):
            found = score(
                decided_by, outputs_without_edges(model, graph, test, seed)
            )
            if control is None or found.low < control.low:
                control = found
            if control.low <= 0:
                break
    copied = find_copies(model, graph, test) & model.reach_.has_features
    some_copied = copied.any() and (~copied).sum() > 1  # R² needs two.
    reliability = _reliability(ours, truth, metrics[0])
    return ColdStartReport(
        groups={
            name: scores[metrics[0]]
            if rows.all()
            else score(metrics[0], plain, rows)
            for name, rows in patterns.items()
        },
        metrics=scores,
        decided_by=decided_by,
        constant=_constant_score(decided_by, truth),
        without_edges=control,
        copies=int(copied.sum()),
        without_copies=score(metrics[0], plain, ~copied)
        if some_copied
        else None,
        baseline=type(getattr(baseline, 'estimator', baseline)).__name__
        + MEANS * (linked is not None),
        calibration_error=float(np.abs(np.diff(reliability)).mean()),
        reliability=reliability,
        unseen_classes=unseen,
        left_out=len(labelled) - len(test),
        history=model.history_,
        probabilities=ours,
        labels=y,
    )


def _constant_score(metric: str, truth: np.ndarray) -> float:
    if metric == 'accuracy':
        return float(np.unique(truth, return_counts=True)[1].max() / len(truth))
    if metric == 'average_precision':
        shares = np.broadcast_to(truth.mean(0), truth.shape)
        return float(_METRICS[metric](truth, shares))
    return {'r2': 0.0, 'roc_auc': 0.5}[metric]


def _reliability(
    out: np.ndarray, truth: np.ndarray, metric: str
) -> list[tuple[float, float]]:
    said, found = out.ravel(), truth.ravel()
    if metric == 'accuracy':
        said, found = out.max(1), out.argmax(1) == truth
    bins = np.array_split(said.argsort(), int(np.clip(len(said) // 50, 1, 10)))
    return [
        (float(said[rows].mean()), float(found[rows].mean())) for rows in bins
    ]
