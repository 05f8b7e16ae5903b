"""What the cold validation nodes decide: the epoch, the linear model's share,
and the calibration.
"""

import math
from functools import cached_property
from typing import Any

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor

from torch_geometric_cold.data.paths import OWN
from torch_geometric_cold.features.rows import Rows
from torch_geometric_cold.nn.tasks import Task

from .network import SupervisedNetwork

#: A mean squared z-score that chance rarely reaches.
CHANCE = 4.0
#: The linear model's shares that are tried, and the deviation of their prior.
SHARES, SHARE_SPREAD = (0.0, 0.25, 0.5, 0.75, 1.0), 0.25
#: Of several levels, one with fewer rows than this is not calibrated.
MIN_ROWS = 20


class Validation:
    """Scores a network's outputs :obj:`columns` on some rows, if any."""

    def __init__(
        self,
        network: SupervisedNetwork,
        rows: Rows,
        target: Tensor,
        columns: Tensor,
        prior_share: float,
    ) -> None:
        self.prior_share = prior_share
        self.network, self.rows, self.task = network, rows, network.task
        self.target, self.columns = (
            target.to(network.device),
            columns.to(network.device),
        )

    def scores(self, accuracy_first: bool) -> dict[str, float]:
        if len(self.target) == 0:
            return {}
        scores = self._blend()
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
    def calibrate(self) -> tuple[float, float, Tensor, dict[str, Any]]:
        """Adjusts the linear model's share. Returns it, a factor and a shift
        for the scores, and the network's :obj:`linked`.
        """
        network, shift = self.network, torch.zeros(len(self.columns))
        if len(self.target) == 0:
            return network.linear_share, 1.0, shift, {}
        scores, target = self._blend().cpu(), self.target.cpu()
        factors = {
            level: fit_scale(scores[rows], target[rows], self.task)
            if len(rows)
            else 1.0
            for level, rows in self.rows_by_level.items()
        }
        if len(rows := self.rows_by_level[OWN]) > 0:
            shift = fit_shift(
                factors[OWN] * scores[rows], target[rows], self.task
            )
        linked = {
            level: [share, factors[int(level)] / factors[OWN]]
            for level, (share, _) in network.linked.items()
        }
        return network.linear_share, factors[OWN], shift, linked

    @cached_property
    def rows_by_level(self) -> dict[int, Tensor]:
        """A row speaks only for the answers that rest on the same inputs."""
        network, out = self.network, {}
        for level in sorted(set(network.levels)):
            rows = network.has_above(level - 1, self.rows) | (level == OWN)
            rows = (rows & ~network.has_above(level, self.rows)).nonzero()[:, 0]
            is_enough = len(rows) >= MIN_ROWS or not any(network.levels)
            out[level] = rows[: len(rows) * is_enough].cpu()
        return out

    def _blend(self) -> Tensor:
        """Sets the linear model's share at each level. Returns the scores."""
        network = self.network
        student = network.student(self.rows)[:, self.columns]
        scores, network.linked = student.clone(), {}
        for level, rows in self.rows_by_level.items():
            share = self.prior_share
            if network.linear is not None and len(rows) > 0:
                linear = self.linear_scores[rows]
                share = self._share(student[rows], linear, self.target[rows])
                scores[rows] = student[rows].lerp(linear, share)
            if level == OWN:
                network.linear_share = share
            else:
                network.linked[str(level)] = [share, 1.0]
        return scores

    def _share(self, student: Tensor, linear: Tensor, target: Tensor) -> float:
        """The posterior mean: a few nodes move it a little, many settle it."""
        shares = torch.tensor(SHARES)
        unexplained = 1 - torch.tensor(
            [skill(student.lerp(linear, x), target, self.task) for x in SHARES]
        )
        log_posterior = -0.5 * (
            len(student)
            * unexplained.nan_to_num(1e9, 1e9).clamp(min=1e-6).log()
            + ((shares - self.prior_share) / SHARE_SPREAD).square()
        )
        return float(log_posterior.softmax(0) @ shares)

    @cached_property
    def linear_scores(self) -> Tensor:
        return self.network.linear_scores(self.rows)[:, self.columns]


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
    if task.is_numeric:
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
