"""What the cold validation nodes decide: the epoch, and the calibration."""

import math

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from torch_geometric_cold.features.rows import Rows
from torch_geometric_cold.nn.tasks import Task

from .network import SupervisedNetwork

#: A mean squared z-score that chance rarely reaches.
CHANCE = 4.0


class Validation:
    """Scores a network's outputs :obj:`columns` on some rows, if any."""

    def __init__(
        self,
        network: SupervisedNetwork,
        rows: Rows,
        target: Tensor,
        columns: Tensor,
    ) -> None:
        self.network, self.rows, self.task = network, rows, network.task
        self.target, self.columns = (
            target.to(network.device),
            columns.to(network.device),
        )

    def scores(self, accuracy_first: bool) -> dict[str, float]:
        if len(self.target) == 0:
            return {}
        scores = self.network.scores(self.rows)[:, self.columns]
        out = {'val_score': skill(scores, self.target, self.task)}
        if self.task.name != 'multiclass':
            return out
        right = {
            'val_accuracy': float(
                (scores.argmax(1) == self.target.argmax(1)).float().mean()
            )
        }
        return right | out if accuracy_first else out | right

    @torch.no_grad()
    def calibrate(self) -> tuple[float, float, Tensor]:
        """Adjusts the linear model's share. Returns it, and a factor and a
        shift for the scores.
        """
        network = self.network
        if len(self.target) == 0:
            return network.linear_share, 1.0, torch.zeros(len(self.columns))
        if network.linear is not None:
            student = network.student(self.rows)[:, self.columns]
            linear = network.linear_scores(self.rows)[:, self.columns]
            best = max(
                (network.linear_share, 0.0, 0.25, 0.5, 0.75, 1.0),
                key=lambda share: skill(
                    student.lerp(linear, share), self.target, self.task
                ),
            )
            # Only part of the way, since a few hundred nodes choose noisily.
            trust = len(self.target) / (len(self.target) + 300)
            network.linear_share += trust * (best - network.linear_share)
        scores, target = (
            network.scores(self.rows)[:, self.columns].cpu(),
            self.target.cpu(),
        )
        factor = fit_scale(scores, target, self.task)
        shift = fit_shift(factor * scores, target, self.task)
        return network.linear_share, factor, shift


def fit_shift(scores: Tensor, target: Tensor, task: Task) -> Tensor:
    """Corrects for labels that are not as common in training as among new
    nodes, such as five of each class. A gap within chance is left alone.
    """
    count, guess = len(target), task.predict(scores)
    error = target - guess
    surprise = (
        count * error.mean(0) ** 2 / (error.square().mean(0) + 1e-6)
    ).mean()
    shift = torch.zeros(target.size(1))
    for _ in range(5):
        mean = task.predict(scores + shift).mean(0)
        shift += task.scores(target.mean(0), 2 / count) - task.scores(
            mean, 2 / count
        )
    return shift * (1 - CHANCE / surprise.clamp(min=1e-6)).clamp(min=0)


def fit_scale(scores: Tensor, target: Tensor, task: Task) -> float:
    """Temperature scaling: the factor on the scores with the least loss."""
    if task.name == 'regression':
        return 1.0
    # Platt's smoothing keeps a few easy nodes from claiming certainty.
    target = target.lerp(
        task.predict(torch.zeros_like(scores)), 1 / (len(target) + 2)
    )

    def loss(log_scale: float) -> float:
        return float(task.loss(scores * math.exp(log_scale), target))

    return math.exp(
        minimize_scalar(loss, bounds=(-3, 2), options={'xatol': 0.02}).x
    )


def skill(scores: Tensor, target: Tensor, task: Task) -> float:
    """The share of the targets' variance that calibrated scores explain: R², or
    the Brier skill score, which on few nodes is far less noisy than accuracy.
    """
    scores, target = scores.cpu(), target.cpu()
    guess = task.predict(scores * fit_scale(scores, target, task))
    spread = (target - target.mean(0)).square().sum().clamp(min=1e-6)
    return float(1 - (guess - target).square().sum() / spread)
