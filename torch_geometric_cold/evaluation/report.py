from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch.distributed as dist
from scipy.stats import norm
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted
from torch import Tensor
from torch_geometric.data import Data

from torch_geometric_cold.data import Graph
from torch_geometric_cold.data.features import MISSING
from torch_geometric_cold.data.nodes import AnyData
from torch_geometric_cold.utils.files import PathLike, atomic_write

from .baseline import FeaturesOnlyClassifier
from .plots import draw_report
from .scores import missing_patterns, to_numpy


class Comparison(NamedTuple):
    """Accuracies on one group of cold nodes."""

    nodes: int
    model: float
    features_only: float
    #: The 95% interval of the first less the second.
    low: float
    high: float


@dataclass
class ColdStartReport:
    """What :func:`cold_start_report` found. Print it for a table."""

    #: A :class:`Comparison` for ``'all'`` and each pattern of missing
    #: modalities.
    groups: dict[str, Comparison]
    #: The same against the model fitted again without edges, which is tried
    #: only once features alone are beaten.
    without_edges: Comparison | None
    #: The mean gap between confidence and accuracy, over equally full bins.
    calibration_error: float
    #: Each of those bins' mean confidence and accuracy.
    reliability: list[tuple[float, float]]
    #: The classes of test nodes that training never saw.
    unseen_classes: list[str]
    #: The model's losses and validation scores by epoch.
    history: list[dict[str, float]] = field(repr=False)
    #: The test nodes' predicted probabilities, and their true classes' names.
    probabilities: np.ndarray = field(repr=False)
    labels: np.ndarray = field(repr=False)

    @property
    def verdict(self) -> str:
        """One sentence on whether the graph helped."""
        total = self.groups['all']
        if total.low > 0 and self.without_edges and self.without_edges.low > 0:
            return "The graph helped: the model beats features alone."
        if total.low > 0:
            return (
                "The model beats features alone, but not clearly by the graph."
            )
        if total.high < 0:
            return "The graph did not help: features alone do better."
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
            'without_edges': self.without_edges
            and self.without_edges._asdict(),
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
        width = max(map(len, ['Cold test nodes', *self.groups]))
        lines = [
            f"{'Cold test nodes':{width}}  nodes  model  features only  "
            f"difference (95% interval)"
        ]
        for name, (nodes, model, plain, low, high) in self.groups.items():
            lines.append(
                f'{name:{width}}{nodes:7}{100 * model:7.1f}'
                f'{100 * plain:15.1f}{100 * (model - plain):+12.1f} '
                f'({100 * low:+.1f} to {100 * high:+.1f})'
            )
        if self.without_edges:
            _, model, plain, low, high = self.without_edges
            lines.append(
                f'The same model without edges: {100 * plain:.1f}, so they '
                f'add {100 * (model - plain):+.1f} ({100 * low:+.1f} to '
                f'{100 * high:+.1f})'
            )
        lines.append(
            f'Calibration error: {100 * self.calibration_error:.1f} points'
        )
        if self.unseen_classes:
            lines.append(
                f'Never seen in training, so always wrong: '
                f'{", ".join(self.unseen_classes)}'
            )
        return '\n'.join([*lines, self.verdict])


def cold_start_report(model: Any, data: AnyData) -> ColdStartReport:
    """Compares a classifier with a :class:`FeaturesOnlyClassifier` on the
    cold test nodes. If it wins, it is fitted once more without edges, to tell
    whether the gain is the graph's.

    Args:
        model: A :class:`~torch_geometric_cold.ColdStartClassifier` that was
            fitted on :obj:`data`.
        data: The graph, after
            :class:`~torch_geometric_cold.transforms.ColdStartSplit`.
    """
    check_is_fitted(model)
    graph = Graph(data, model.node_type_)
    test, cold = graph.labelled('test_mask'), graph.mask('cold_mask')
    if cold is None or not bool(cold[test].all()):
        raise ValueError(
            "The test nodes are not cold, so the model has "
            "learned from them. Apply 'ColdStartSplit' and fit "
            "again"
        )
    if model.split_ != graph.split_digest:
        raise ValueError(
            "The model was fitted with another 'cold_mask', and may have "
            "learned from these test nodes. Fit it on this graph"
        )
    y = to_numpy(graph.labels)[to_numpy(test)]
    proba = to_numpy(model.predict_proba(data, index=test))
    right = model.classes_[proba.argmax(1)] == y
    plain = to_numpy(FeaturesOnlyClassifier().fit(graph).predict_at(test)) == y
    patterns = missing_patterns(
        {
            name: modality.missing[test]
            for name, modality in graph.modalities.items()
        }
    )

    # Unlabelled nodes help even without edges. Under `torchrun`, one process
    # cannot fit alone.
    control = None
    if _compare(right, plain).low > 0 and not dist.is_initialized():
        control = _compare(
            right, _predict_without_edges(model, graph, test) == y
        )

    confidence = proba.max(1)
    bins = np.array_split(
        confidence.argsort(), int(np.clip(len(y) // 50, 1, 10))
    )
    reliability = [
        (float(confidence[b].mean()), float(right[b].mean())) for b in bins
    ]
    names = dict(enumerate(graph.class_names or []))
    labels = np.array([names.get(label, str(label)) for label in y])
    return ColdStartReport(
        groups={
            name: _compare(right[group], plain[group])
            for name, group in patterns.items()
        },
        without_edges=control,
        calibration_error=float(np.abs(np.diff(reliability)).mean()),
        reliability=reliability,
        unseen_classes=np.unique(labels[~np.isin(y, model.classes_)]).tolist(),
        history=model.history_,
        probabilities=proba,
        labels=labels,
    )


def _predict_without_edges(
    model: Any, graph: Graph, nodes: Tensor
) -> np.ndarray:
    keys = [*graph.modalities, *(name + MISSING for name in graph.modalities)]
    keys += ['y', 'train_mask', 'val_mask', 'test_mask', 'cold_mask']
    data = Data(
        edge_index=nodes.new_empty(2, 0),
        **{key: graph.store[key] for key in keys if key in graph.store},
    )
    control = clone(model).set_params(node_type=None, metapaths=None)
    return to_numpy(control.fit(data).predict(data, index=nodes))


def _compare(model: np.ndarray, plain: np.ndarray) -> Comparison:
    """Uses Agresti and Min's interval for paired proportions, which stays
    honest on a few nodes by adding half a node to each outcome.
    """
    count = len(model) + 2
    wins = (model & ~plain).sum() + 0.5
    losses = (plain & ~model).sum() + 0.5
    center = (wins - losses) / count
    margin = (
        norm.ppf(0.975) * np.sqrt(wins + losses - count * center**2) / count
    )
    return Comparison(
        len(model),
        float(model.mean()),
        float(plain.mean()),
        float(max(center - margin, -1)),
        float(min(center + margin, 1)),
    )
