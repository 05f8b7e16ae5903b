import math

import torch.nn.functional as F
from scipy.optimize import minimize_scalar
from torch import Tensor

#: Accuracy alone is a noisy guide on a few hundred nodes, so it counts this
#: much beside the calibrated Brier score.
ACCURACY_WEIGHT = 0.25


def fit_temperature(log_prob: Tensor, y: Tensor) -> float:
    # Platt's smoothing keeps a few easy nodes from claiming certainty.
    smoothing = 1 / (len(y) + 2)

    def loss(log_temperature: float) -> float:
        scores = log_prob / math.exp(log_temperature)
        return float(F.cross_entropy(scores, y, label_smoothing=smoothing))

    best = minimize_scalar(loss, bounds=(-2, 3), options={'xatol': 1e-3})
    return math.exp(best.x)


def validation_scores(
    log_prob: Tensor, y: Tensor, brier: bool
) -> dict[str, float]:
    """Returns an epoch's scores, the one to raise first."""
    accuracy = float((log_prob.argmax(1) == y).float().mean())
    if not brier:
        return {'val_accuracy': accuracy}
    proba = (log_prob / fit_temperature(log_prob, y)).softmax(1)
    error = (proba - F.one_hot(y, proba.size(1))).square().sum(1).mean()
    return {
        'val_score': ACCURACY_WEIGHT * accuracy - float(error),
        'val_accuracy': accuracy,
    }
