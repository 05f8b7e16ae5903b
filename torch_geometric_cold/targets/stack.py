"""Ridge models on several sources of features, blended."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from torch_geometric_cold.features.prepare import Tokens
from torch_geometric_cold.features.rows import read_rows
from torch_geometric_cold.nn.tasks import SMOOTHING, Task
from torch_geometric_cold.ops import BlockMatrix, Matrix
from torch_geometric_cold.utils import blocks

from .ridge import FOLDS, Ridge
from .stacking import blend, blend_rows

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
        goal = _goal(target, task, start)
        ridges = [Ridge.fit(x, goal, fold) for x in sources]
        if task.is_numeric and len(sources) > 1:
            # Effects on a number add up, and a source finds its own far better
            # once the others' are taken out. This is one round of backfitting.
            held = torch.stack([ridge.out_of_fold for ridge in ridges])
            held *= blend(held, target, task, start)[0].view(-1, 1, 1)
            for i, x in enumerate(sources):
                ridges[i] = Ridge.fit(x, goal - held.sum(0) + held[i], fold)
                held[i] = ridges[i].out_of_fold
        rows = blend_rows(*target.shape)
        held = torch.stack([ridge.out_of_fold[rows] for ridge in ridges])
        if task.name != 'multiclass' or start is not None:
            start = None if start is None else start[rows]
            weights, bias = blend(held, target[rows], task, start, target)
            return cls(list(map(Ridge.times, ridges, weights)), bias)

        # Regression masks rare classes, and those that lie between others.
        # Rescaled and shifted it is discriminant analysis, which does not
        # (Hastie et al. 2009, sections 4.2 and 4.3). The blend gets both.
        share = target.mean(0) + 1 / len(target)
        shift = torch.stack([(r.out_of_fold * target).mean(0) for r in ridges])
        shift /= -2 * share.square()
        both = torch.cat([held, held / share + shift[:, None]])
        weights, bias = blend(both, target[rows], task, population=target)
        plain, rescaled = weights.chunk(2)
        weights = plain[:, None] + rescaled[:, None] / share
        return cls(
            list(map(Ridge.times, ridges, weights)), bias + rescaled @ shift
        )

    def refit_words(
        self,
        tokens: Tokens,
        sources: Sources,
        nodes: Tensor,
        target: Tensor,
        task: Task,
    ) -> None:
        """Lets the last model of each bag of words learn from all :obj:`nodes`,
        if they are more than the folds' sample. Dense columns have enough in a
        sample, but it misses most of the rare words.
        """
        if len(nodes) == len(self.ridges[0].out_of_fold):
            return
        first, goal = 0, _goal(target[nodes], task, tokens.start_at(nodes))
        for modality in tokens.modalities:
            first += len(modality.encoder.part_widths)
            if 'bag' not in modality.encoder.blocks:
                continue
            ridge, bag, rest = self.ridges[first - 1], modality.bag(nodes), goal
            if task.is_numeric:
                own = bag @ ridge.coef[:, FOLDS].contiguous()
                rest = goal + own - self.scores(sources, nodes, None)[FOLDS]
            ridge.refit(bag, rest)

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


def _goal(target: Tensor, task: Task, start: Tensor | None) -> Tensor:
    if start is None:
        return task.scores(target, SMOOTHING)
    # A step of gradient boosting.
    return task.difference(target, task.predict(start))


def own_sources(tokens: Tokens, nodes: Tensor) -> list[BlockMatrix]:
    """Each block of columns alone, since each needs its own penalty, and then
    each projection, which favours the directions that neighbours share.
    """
    rows = read_rows(tokens.modalities, nodes)
    sources: list[Matrix] = []
    for x, modality in zip(rows.features, tokens.modalities, strict=True):
        sources += modality.encoder.split(x)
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
