"""The classifier's guide: class probabilities for every warm node.

Ridge models on each token and labels spread over each view are blended by one
weight apiece, fitted on out-of-fold predictions. A source that teaches nothing
gets no weight, and the probabilities come out calibrated.
"""

from collections.abc import Callable, Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from torch_geometric_cold.utils import (
    View,
    blocks,
    require_memory,
    sample_rows,
)

FOLDS = 5
DEPTH = 3
PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
BLEND_PENALTY = 3.0
#: The most labels that the linear models are fitted on.
MAX_LABELS = 30_000

TokenReader = Callable[[Tensor], list[Tensor]]


def soft_labels(
    read: TokenReader,
    views: Sequence[View],
    y: Tensor,
    num_classes: int,
    generator: Generator,
) -> Tensor:
    """Returns probabilities :obj:`[N, C]`, one-hot where :obj:`y` is known.

    Args:
        read: Gives some nodes' tokens, as one matrix for each source.
        y: Each node's class, or -1.
    """
    require_memory(
        4 * (FOLDS + 12) * len(y) * num_classes,
        f"Soft labels for {num_classes:,} classes",
        "Merge rare classes, or pass recipe='paper'",
    )
    known = (y >= 0).nonzero()[:, 0]
    fitted = sample_rows(known, MAX_LABELS, generator)
    # Dealing the labels out class by class keeps the folds balanced.
    order = torch.randperm(len(fitted), generator=generator).to(y.device)
    fitted = fitted[order[y[fitted[order]].argsort(stable=True)]]
    fold = torch.arange(len(fitted), device=y.device) % FOLDS
    truth = F.one_hot(y.clamp(min=0), num_classes).float()
    prior = truth[known].mean(0)

    # Model k < FOLDS never sees the labels of fold k. The last sees all.
    ridges = [_ridge(x, truth[fitted] - prior, fold) for x in read(fitted)]
    weight, bias = _blend(
        torch.stack([held for _, _, held in ridges]), y[fitted], prior
    )
    scores = truth.new_zeros(FOLDS + 1, *truth.shape)
    nodes = torch.arange(len(y), device=y.device)
    for part in blocks(len(y), 2**11):
        for x, (mean, coef, _), w in zip(
            read(nodes[part]), ridges, weight, strict=True
        ):
            scores[:, part] += w * torch.einsum('nd,kdc->knc', x - mean, coef)

    def evidence(k: int) -> Iterator[Tensor]:
        seen = y >= 0
        seen[fitted[fold == k]] = False
        guess = (scores[k] + bias).softmax(1)
        label = torch.where(seen.unsqueeze(1), truth, guess)
        yield scores[k]
        for view in views:
            state = torch.cat(
                [label - prior, label - guess, torch.ones_like(guess[:, :1])],
                dim=1,
            )
            for _ in range(DEPTH):
                state = view @ state
                yield from (state[:, :-1] / (state[:, -1:] + 1e-12)).chunk(2, 1)

    held = torch.cat(
        [
            torch.stack([source[fitted[fold == k]] for source in evidence(k)])
            for k in range(FOLDS)
        ],
        dim=1,
    )
    weight, bias = _blend(held, y[fitted[fold.argsort(stable=True)]], prior)
    for w, source in zip(weight, evidence(FOLDS), strict=True):
        bias = bias + w * source
    return torch.where((y >= 0).unsqueeze(1), truth, bias.softmax(1))


def _ridge(
    x: Tensor, target: Tensor, fold: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the mean of :obj:`x`, each model's coefficients, and the
    out-of-fold predictions, at the penalty that makes those best.
    """
    mean = x.mean(0)
    x = x - mean
    parts = [(x[fold == k], target[fold == k]) for k in range(FOLDS + 1)]
    gram = torch.stack([rows.t() @ rows for rows, _ in parts])
    moment = torch.stack([rows.t() @ goal for rows, goal in parts])
    gram, moment = gram.sum(0) - gram, moment.sum(0) - moment
    unit = torch.eye(x.size(1), device=x.device) * (
        gram[-1].trace() / len(x) + 1e-6
    )

    best = None
    for penalty in reversed(PENALTIES):
        factor, failed = torch.linalg.cholesky_ex(gram + penalty * unit)
        coef = torch.cholesky_solve(moment, factor)
        held = torch.empty_like(target)
        for k, (rows, _) in enumerate(parts):
            held[fold == k] = rows @ coef[k]
        error = float((held - target).square().sum())
        if best is not None and (bool(failed.any()) or error > best[0]):
            break
        best = error, coef, held
    assert best is not None
    return mean, best[1], best[2]


def _blend(sources: Tensor, y: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
    """Fits a softmax with one weight for each source of scores, given as
    :obj:`[S, n, C]`, and a bias for each class.
    """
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
        loss = F.cross_entropy(sources @ weight + bias + prior.log(), y)
        loss = loss + BLEND_PENALTY * penalty / max(len(y), 100)
        loss.backward()
        return loss.detach()

    optimizer.step(closure)
    return weight.detach() * scale, bias.detach() + prior.log()
