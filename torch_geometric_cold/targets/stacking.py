"""Small cross-validated models, and a blend of their scores."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

FOLDS = 5
#: In units of a row's mean squared length.
PENALTIES = (30.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 0.01)
#: Keeps a source that is right by chance on a few labels from being trusted.
BLEND_PENALTY = 3.0


class Ridge(NamedTuple):
    """Model k < FOLDS has never seen fold k. The last has seen every row."""

    mean: Tensor
    coef: Tensor
    out_of_fold: Tensor

    @classmethod
    def fit(cls, x: Tensor, target: Tensor, fold: Tensor) -> 'Ridge':
        """Lowers the penalty for as long as the out-of-fold error falls."""
        mean = x.mean(0)
        x, target = x - mean, target - target.mean(0)
        parts = [(x[fold == k], target[fold == k]) for k in range(FOLDS + 1)]
        gram = torch.stack([rows.t() @ rows for rows, _ in parts])
        moment = torch.stack([rows.t() @ goal for rows, goal in parts])
        gram, moment = gram.sum(0) - gram, moment.sum(0) - moment
        unit = torch.eye(x.size(1), device=x.device) * (
            gram[-1].trace() / len(x) + 1e-6
        )

        best = cls(mean, torch.zeros_like(moment), torch.zeros_like(target))
        least = torch.inf
        for penalty in PENALTIES:
            factor, failed = torch.linalg.cholesky_ex(gram + penalty * unit)
            coef = torch.cholesky_solve(moment, factor)
            held = torch.empty_like(target)
            for k, (rows, _) in enumerate(parts):
                held[fold == k] = rows @ coef[k]
            error = float((held - target).square().sum())
            if bool(failed.any()) or not error < least:
                break
            best, least = cls(mean, coef, held), error
        return best

    def __call__(self, x: Tensor) -> Tensor:
        """Returns each model's scores, :obj:`[FOLDS + 1, N, C]`."""
        return torch.einsum('nd,kdc->knc', x - self.mean, self.coef)


def kernel_map(landmarks: Tensor) -> Callable[[Tensor], Tensor]:
    """Nyström features of a Gaussian kernel, on which a ridge model finds
    classes that no plane separates.
    """
    distance = torch.cdist(landmarks, landmarks).square()
    width = distance.mean() / 2 + 1e-12
    value, vector = torch.linalg.eigh((-distance / width).exp())
    whiten = vector * (value.abs() + 1e-3).rsqrt()
    return lambda x: (
        (-torch.cdist(x, landmarks).square() / width).exp() @ whiten
    )


def blend(sources: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Fits a softmax to probabilities :obj:`[n, C]`, with a weight for each
    source of scores, :obj:`[S, n, C]`, and a bias for each class.
    """
    prior = (target.mean(0) + 1e-6).log()
    scale = 1 / (sources.square().mean((1, 2)).sqrt() + 1e-4)
    sources = (sources * scale.view(-1, 1, 1)).permute(1, 2, 0).contiguous()
    weight = torch.zeros_like(scale, requires_grad=True)
    bias = torch.zeros_like(prior, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=40, line_search_fn='strong_wolfe'
    )

    def closure() -> Tensor:
        optimizer.zero_grad()
        penalty = weight.square().sum() + 0.1 * bias.square().sum()
        loss = F.cross_entropy(sources @ weight + bias + prior, target)
        loss = loss + BLEND_PENALTY * penalty / max(len(target), 100)
        loss.backward()
        return loss.detach()

    optimizer.step(closure)
    return weight.detach() * scale, bias.detach() + prior
