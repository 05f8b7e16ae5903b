"""Ridge models on several sources of features, blended."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torch_geometric_cold.features.prepare import Tokens
from torch_geometric_cold.features.rows import read_rows
from torch_geometric_cold.nn.tasks import Task
from torch_geometric_cold.ops import BlockMatrix
from torch_geometric_cold.utils import blocks

from .ridge import FOLDS, Ridge
from .stacking import blend, blend_rows

#: Scores end in a softmax or a sigmoid, so ridge models are fitted to the
#: scores of targets that are smoothed by this much.
SMOOTHING = 0.1

Sources = Callable[[Tensor], list[BlockMatrix]]


class Stack(NamedTuple):
    """Ridge models, each already weighted, and their common bias."""

    ridges: list[Ridge]
    bias: Tensor

    @classmethod
    def fit(
        cls,
        sources: list[BlockMatrix],
        target: Tensor,
        fold: Tensor,
        task: Task,
        start: Tensor | None = None,
    ) -> 'Stack':
        goal = task.scores(target, SMOOTHING)
        if start is not None:  # A step of gradient boosting.
            goal = target - task.predict(start)
        ridges = [Ridge.fit(x, goal, fold) for x in sources]
        if task.name == 'regression' and len(sources) > 1:
            # Effects on a number add up, and a source finds its own far better
            # once the others' are taken out. This is one round of backfitting.
            held = torch.stack([ridge.out_of_fold for ridge in ridges])
            held *= blend(held, target, task, start)[0].view(-1, 1, 1)
            for i, x in enumerate(sources):
                ridges[i] = Ridge.fit(x, goal - held.sum(0) + held[i], fold)
                held[i] = ridges[i].out_of_fold
        rows = blend_rows(*target.shape)
        held = torch.stack([ridge.out_of_fold[rows] for ridge in ridges])
        start = None if start is None else start[rows]
        weights, bias = blend(held, target[rows], task, start)
        return cls(
            [
                Ridge(*(part.mul_(weight) for part in ridge))
                for ridge, weight in zip(ridges, weights, strict=True)
            ],
            bias,
        )

    def scores(
        self, sources: Sources, nodes: Tensor, start: Tensor | None
    ) -> Tensor:
        """Each fold's scores without the bias, ``[FOLDS + 1, N, C]``."""
        out = self.bias.new_zeros(FOLDS + 1, len(nodes), len(self.bias))
        for part in blocks(len(nodes), max(2**10, FOLDS * len(self.bias))):
            pairs = zip(self.ridges, sources(nodes[part]), strict=True)
            found = sum((ridge(x) for ridge, x in pairs), out.new_zeros(()))
            out[:, part] = found.transpose(0, 1)
        return out if start is None else out.add_(start)


def own_sources(tokens: Tokens, nodes: Tensor) -> list[BlockMatrix]:
    """Each block of columns alone, since each needs its own penalty, and then
    each projection, which favours the directions that neighbours share.
    """
    rows = read_rows(tokens.modalities, nodes)
    sources = list(rows.joined().blocks)
    for x, tokenizer in zip(rows.features, tokens.tokenizers, strict=True):
        # Through an earlier fit's projection, absent words would change too.
        if tokenizer.basis is not None and tokens.start is None:
            sources.append(x @ tokenizer.basis.to(x.device))
    return [BlockMatrix([x]) for x in sources]


def hop_sources(tokens: Tokens, nodes: Tensor) -> list[BlockMatrix]:
    return [
        BlockMatrix([x[:, : tokenizer.hop_width]])
        for table, tokenizer in zip(tokens.hops, tokens.tokenizers, strict=True)
        if tokenizer.hop_width > 0
        for x in tokenizer.finish(table.index_select(0, nodes)).unbind(1)
    ]
