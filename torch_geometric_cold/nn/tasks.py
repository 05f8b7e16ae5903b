"""What differs between one class a node, several tags, and a number."""

from abc import ABC, abstractmethod

import torch.nn.functional as F
from torch import Tensor

#: Keeps the scores of a target finite where it is certain, or zero.
SMOOTHING = 0.1


class Task(ABC):
    """Relates a model's scores to targets, both of shape ``[N, C]``."""

    name: str
    is_numeric = False

    @abstractmethod
    def predict(self, scores: Tensor) -> Tensor:
        """Turns scores into probabilities or values."""

    @abstractmethod
    def scores(self, target: Tensor, smoothing: float) -> Tensor:
        """Inverts :meth:`predict`, kept finite by :obj:`smoothing`."""

    @abstractmethod
    def loss(self, scores: Tensor, target: Tensor) -> Tensor:
        """The mean negative log-likelihood of a row."""

    def difference(self, first: Tensor, second: Tensor) -> Tensor:
        """How two targets differ, in a form that can be added to scores."""
        return first - second


class Multiclass(Task):
    name = 'multiclass'

    def predict(self, scores: Tensor) -> Tensor:
        return scores.softmax(-1)

    def scores(self, target: Tensor, smoothing: float) -> Tensor:
        scores = (target + smoothing / target.size(-1)).log()
        return scores - scores.mean(-1, keepdim=True)

    def loss(self, scores: Tensor, target: Tensor) -> Tensor:
        return F.cross_entropy(scores, target)


class Multilabel(Task):
    name = 'multilabel'

    def predict(self, scores: Tensor) -> Tensor:
        return scores.sigmoid()

    def scores(self, target: Tensor, smoothing: float) -> Tensor:
        return ((target + smoothing / 2) / (1 - target + smoothing / 2)).log()

    def loss(self, scores: Tensor, target: Tensor) -> Tensor:
        total = F.binary_cross_entropy_with_logits(
            scores, target, reduction='sum'
        )
        return total / len(scores)


class Regression(Task):
    """Its targets are standardised."""

    name, is_numeric = 'regression', True

    def predict(self, scores: Tensor) -> Tensor:
        return scores

    def scores(self, target: Tensor, smoothing: float) -> Tensor:
        return target

    def loss(self, scores: Tensor, target: Tensor) -> Tensor:
        return F.mse_loss(scores, target, reduction='sum') / len(scores)


class Poisson(Task):
    """Counts and amounts, in units of their mean, through a log link."""

    name, is_numeric = 'poisson', True

    def predict(self, scores: Tensor) -> Tensor:
        return scores.exp()

    def scores(self, target: Tensor, smoothing: float) -> Tensor:
        return (target + smoothing).log()

    def loss(self, scores: Tensor, target: Tensor) -> Tensor:
        mean = scores.clamp(max=30).exp()  # A line search may overshoot.
        deviance = mean - target * (scores + 1) + target.xlogy(target)
        return 2 * deviance.sum() / len(scores)

    def difference(self, first: Tensor, second: Tensor) -> Tensor:
        return self.scores(first, SMOOTHING) - self.scores(second, SMOOTHING)


TASKS = {
    task.name: task
    for task in (Multiclass(), Multilabel(), Regression(), Poisson())
}
