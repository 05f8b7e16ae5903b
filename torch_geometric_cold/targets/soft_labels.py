"""The classifier's guide: class probabilities for every warm node.

Ridge models on each token and labels spread over each view are blended by one
weight apiece, fitted on out-of-fold predictions. A source that teaches nothing
gets no weight, and the probabilities come out calibrated.
"""

from collections.abc import Callable, Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from torch_geometric_cold.ops import View
from torch_geometric_cold.utils import blocks, require_memory, sample_rows

from .stacking import FOLDS, Ridge, blend, kernel_map

#: Labels are spread over this many hops.
DEPTH = 3
#: The nodes on which the kernel is centred.
LANDMARKS = 384
#: This share of the student's target is smoothed, and less above `FEW_NODES`.
SMOOTHED = 0.5
FEW_NODES = 10_000

Sources = Callable[[Tensor], list[Tensor]]


def soft_labels(
    own: Sources,
    near: Sources,
    views: Sequence[View],
    y: Tensor,
    num_classes: int,
    generator: Generator,
) -> Tensor:
    """Returns the teacher's and the student's targets, :obj:`[N, 2, C]`.

    Args:
        own: Gives some nodes' own tokens, one matrix for each.
        near: The same for their neighbour tokens.
        y: Each node's class, or -1.
    """
    require_memory(
        4 * (FOLDS + 12) * len(y) * num_classes,
        f"Soft labels for {num_classes:,} classes",
        "Merge rare classes, or pass recipe='paper'",
    )
    landmarks = torch.randperm(len(y), generator=generator)[:LANDMARKS]
    kernel = kernel_map(torch.cat(own(landmarks.to(y.device)), dim=1))

    def alone(nodes: Tensor) -> list[Tensor]:
        tokens = own(nodes)
        return [*tokens, kernel(torch.cat(tokens, dim=1))]

    truth = F.one_hot(y.clamp(min=0), num_classes).float()
    folds = _deal((y >= 0).nonzero()[:, 0], y, generator)
    scores, bias = _regress(
        lambda nodes: alone(nodes) + near(nodes), truth, *folds
    )
    teacher = _spread(scores, bias, views, truth, y >= 0, *folds)

    # Part of a soft label comes from the neighbours and cannot be told from
    # the features. A Transformer would memorise that part; ridge models cannot.
    folds = _deal(
        torch.arange(len(y), device=y.device), teacher.argmax(1), generator
    )
    scores, bias = _regress(alone, teacher, *folds)
    share = SMOOTHED * min(FEW_NODES / len(y), 1)
    student = teacher.lerp((scores[-1] + bias).softmax(1), share)
    return torch.stack([teacher, student], dim=1)


def _deal(
    nodes: Tensor, y: Tensor, generator: Generator
) -> tuple[Tensor, Tensor]:
    """Returns a sample of nodes and their folds, each class dealt evenly."""
    nodes = sample_rows(nodes, generator)
    nodes = nodes[torch.randperm(len(nodes), generator=generator).to(y.device)]
    return nodes[y[nodes].argsort(stable=True)], torch.arange(
        len(nodes), device=y.device
    ) % FOLDS


def _regress(
    sources: Sources, target: Tensor, fitted: Tensor, fold: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns each fold's blended ridge scores, and their bias."""
    # Scores end in a softmax, so they are fitted to log-probabilities.
    goal = (target[fitted] + 0.1 / target.size(1)).log()
    ridges = [
        Ridge.fit(x, goal - goal.mean(1, keepdim=True), fold)
        for x in sources(fitted)
    ]
    weights, bias = blend(
        torch.stack([ridge.out_of_fold for ridge in ridges]), target[fitted]
    )
    scores = target.new_zeros(FOLDS + 1, *target.shape)
    nodes = torch.arange(len(target), device=target.device)
    for part in blocks(len(nodes), 2**11):
        for x, ridge, weight in zip(
            sources(nodes[part]), ridges, weights, strict=True
        ):
            scores[:, part] += weight * ridge(x)
    return scores, bias


def _spread(
    scores: Tensor,
    bias: Tensor,
    views: Sequence[View],
    truth: Tensor,
    known: Tensor,
    fitted: Tensor,
    fold: Tensor,
) -> Tensor:
    """Adds to the scores what the neighbours' labels, and the errors on them,
    have to say.
    """
    prior = truth[fitted].mean(0)

    def evidence(k: int) -> Iterator[Tensor]:
        seen = known.clone()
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
    weights, total = blend(held, truth[fitted[fold.argsort(stable=True)]])
    for weight, source in zip(weights, evidence(FOLDS), strict=True):
        total = total + weight * source
    return torch.where(known.unsqueeze(1), truth, total.softmax(1))
