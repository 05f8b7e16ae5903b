"""Paired comparisons of two models on the same nodes."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.stats import norm

RESAMPLES = 200
#: A larger test set is resampled at this size, and its interval scaled down.
RESAMPLE_SIZE = 3000

Metric = Callable[[np.ndarray, np.ndarray], float]


class Comparison(NamedTuple):
    """One score on one group of cold nodes."""

    nodes: int
    model: float
    features_only: float
    #: The 95% interval of the first less the second.
    low: float
    high: float


def compare_accuracy(model: np.ndarray, plain: np.ndarray) -> Comparison:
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


def compare(
    metric: Metric, y: np.ndarray, model: np.ndarray, plain: np.ndarray
) -> Comparison:
    """Bootstraps the difference, for scores that are no mean over nodes."""
    rng, size = np.random.default_rng(0), min(len(y), RESAMPLE_SIZE)
    with warnings.catch_warnings():  # A resample may lack a class.
        warnings.simplefilter('ignore')
        first, second = float(metric(y, model)), float(metric(y, plain))
        spread = np.nanstd(
            [
                metric(y[rows], model[rows]) - metric(y[rows], plain[rows])
                for rows in rng.integers(len(y), size=(RESAMPLES, size))
            ]
        )
    margin = float(norm.ppf(0.975) * spread * np.sqrt(size / len(y)))
    return Comparison(
        len(y), first, second, first - second - margin, first - second + margin
    )
