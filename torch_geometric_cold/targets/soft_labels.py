"""Soft labels: a prediction for every warm node, from features and graph.

Ridge models on a node's own and its neighbours' features, and labels spread
over each view, are blended by one weight apiece, fitted on out-of-fold
predictions. A source that teaches nothing gets no weight, and probabilities
come out calibrated.
"""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor

from torch_geometric_cold.features.prepare import Tokens
from torch_geometric_cold.features.rows import read_rows
from torch_geometric_cold.nn.tasks import Task
from torch_geometric_cold.ops import BlockMatrix, View
from torch_geometric_cold.utils import require_memory

from .ridge import FOLDS, kernel_map
from .spreading import neighbor_means, out_of_fold_means
from .stack import Stack, hop_sources, own_sources
from .stacking import blend, blend_rows, stratified_folds


def soft_labels(
    tokens: Tokens,
    views: Sequence[View],
    truth: Tensor,
    known: Tensor,
    task: Task,
    generator: Generator,
    depth: int = 3,
    landmarks: int = 256,
) -> Tensor:
    """Returns ``[N, C]``: the truth where it is known, and else a prediction.

    Args:
        truth: Targets ``[N, C]``, of which only the :obj:`known` are read.
        depth: The number of hops over which labels are spread.
        landmarks: The number of nodes on which the kernel is centred.
    """
    if bool(known.all()):
        return truth
    (count, width), (modalities, tokenizers, _, start) = truth.shape, tokens
    columns = sum(modality.encoder.out_width for modality in modalities)
    require_memory(
        4 * width * (3 * (FOLDS + 1) * (count + columns) + 10 * count),
        f"Soft labels for {width:,} classes",
        "Merge rare classes, or pass recipe='paper'",
        truth.device,
    )
    bases = [tokenizer.hop_basis(truth.device) for tokenizer in tokenizers]

    def projected(nodes: Tensor) -> Tensor:
        rows = read_rows(modalities, nodes).features
        return torch.cat(
            [
                tokenizer.finish(x.project(basis))
                for x, basis, tokenizer in zip(
                    rows, bases, tokenizers, strict=True
                )
            ],
            dim=1,
        )

    centers = torch.randperm(count, generator=generator)[:landmarks]
    kernel = kernel_map(projected(centers.to(truth.device)))

    def sources(nodes: Tensor) -> list[BlockMatrix]:
        nonlinear = BlockMatrix([kernel(projected(nodes))])
        return [
            *own_sources(tokens, nodes),
            nonlinear,
            *hop_sources(tokens, nodes),
        ]

    labelled = known.nonzero()[:, 0]
    fitted, fold = stratified_folds(labelled, truth, generator)
    stack = Stack.fit(
        sources(fitted), truth[fitted], fold, task, tokens.start_at(fitted)
    )
    stack.refit_words(tokens, sources, labelled, truth, task)
    scores = stack.scores(
        sources, torch.arange(count, device=truth.device), start
    )
    prior = truth[fitted].mean(0)

    def state(k: int) -> Tensor:
        """Each node's label and error, as known without fold k."""
        seen = known.index_fill(0, fitted[fold == k], False)
        guess = task.predict(scores[k] + stack.bias)
        label = torch.where(seen[:, None], truth, guess)
        return torch.cat(
            [task.difference(label, x) for x in (prior, guess)], dim=1
        )

    rows = blend_rows(len(fitted), width)
    nodes, held = fitted[rows], fold[rows]
    means = out_of_fold_means(views, state, nodes, held, depth)
    evidence = [
        scores[held, nodes],
        *(half for x in means for half in x.chunk(2, 1)),
    ]
    weights, bias = blend(
        torch.stack(evidence), truth[nodes], task, population=truth[fitted]
    )

    total = weights[0] * scores[FOLDS] + bias
    for mean, (of_labels, of_errors) in zip(
        neighbor_means(views, state(FOLDS), depth),
        weights[1:].view(-1, 2),
        strict=True,
    ):
        total += of_labels * mean[:, :width] + of_errors * mean[:, width:]
    return torch.where(known[:, None], truth, task.predict(total))
