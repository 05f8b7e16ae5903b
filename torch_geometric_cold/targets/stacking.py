"""Blends several models' out-of-fold scores, with one weight apiece."""

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Generator, Tensor

from torch_geometric_cold.nn.tasks import Task
from torch_geometric_cold.utils import sample_rows

from .ridge import FOLDS

#: Keeps a source that is right by chance on a few labels from being trusted.
BLEND_PENALTY = 3.0
#: A few weights are settled by this many scores of each source.
BLEND_SCORES = 2**15


def stratified_folds(
    nodes: Tensor, target: Tensor, generator: Generator
) -> tuple[Tensor, Tensor]:
    """Returns a sample of nodes and their folds. Dealing them out in the order
    of their targets stratifies classes of any size, tags and numbers alike,
    which scikit-learn's splitters do not.
    """
    nodes = sample_rows(nodes, generator)
    nodes = nodes[
        torch.randperm(len(nodes), generator=generator).to(nodes.device)
    ]
    rows = target[nodes]
    key = rows[:, 0] if rows.size(1) == 1 else rows.argmax(1)
    fold = torch.arange(len(nodes), device=nodes.device) % FOLDS
    return nodes[key.argsort(stable=True)], fold


def blend_rows(count: int, width: int) -> slice:
    """Evenly spaced rows, enough to fit a blend on."""
    return slice(None, None, -(-count // max(BLEND_SCORES // width, 1000)))


def blend(
    sources: Tensor,
    target: Tensor,
    task: Task,
    start: Tensor | None = None,
    population: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Fits a weight for each source of scores, ``[S, n, C]``, and a bias for
    each of the C targets, on top of any :obj:`start` scores. If the rows are
    a sample, which may miss a class, pass all targets as :obj:`population`.
    """
    population = target if population is None else population
    count, (size, width) = len(sources), population.shape
    prior = task.scores(population.mean(0), 1 / size)
    if start is not None:
        prior = torch.zeros_like(prior)
    base = prior if start is None else start
    scale = 1 / (sources.square().mean((1, 2)).sqrt() + 1e-4)
    flat = sources.flatten(1) * scale[:, None]
    penalty = BLEND_PENALTY * torch.cat(
        [
            torch.full_like(scale, 1 / max(size, 100)),
            torch.full_like(prior, 0.1 / max(len(target), 100)),
        ]
    )

    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        params = torch.tensor(values, dtype=flat.dtype, device=flat.device)
        with torch.enable_grad():
            weight, bias = params.requires_grad_().split([count, width])
            scores = (weight @ flat).view_as(target) + bias + base
            loss = task.loss(scores, target) + penalty @ params.square()
            (slope,) = torch.autograd.grad(loss, params)
        return float(loss.detach()), slope.cpu().double().numpy()

    best = minimize(
        objective,
        np.zeros(count + width),
        method='L-BFGS-B',
        jac=True,
        options={'maxiter': 50, 'ftol': 1e-6},
    )
    weight, bias = torch.tensor(best.x).to(flat).split([count, width])
    return weight * scale, bias + prior
