"""A linear model on every column, taught by the soft labels."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Generator, Tensor

from torch_geometric_cold.features.prepare import Tokens
from torch_geometric_cold.nn.tasks import Task
from torch_geometric_cold.ops import View

from .ridge import FOLDS
from .spreading import out_of_fold_means
from .stack import Stack, hop_sources, own_sources
from .stacking import blend, blend_rows, stratified_folds

#: The teacher gets its full share once neighbours cut the loss by this share.
CLEAR_GAIN = 0.08


class LinearStudent:
    """Fits itself to the targets of some nodes.

    Args:
        families: A number for each node. Nodes that share one share a fold.
    """

    def __init__(
        self,
        tokens: Tokens,
        target: Tensor,
        nodes: Tensor,
        task: Task,
        generator: Generator,
        families: Tensor | None = None,
    ) -> None:
        self.tokens, self.target, self.task = tokens, target, task
        self.fitted, self.fold = stratified_folds(nodes, target, generator)
        if families is not None:
            self.fold = families.to(nodes.device)[self.fitted] % FOLDS
        sources = partial(own_sources, tokens)
        self.stack = Stack.fit(
            sources(self.fitted),
            target[self.fitted],
            self.fold,
            task,
            tokens.start_at(self.fitted),
        )
        self.stack.refit_words(tokens, sources, nodes, target, task)
        everyone = torch.arange(len(target), device=target.device)
        #: Each fold's model on every node, ``[FOLDS + 1, N, C]``.
        self.scores = self.stack.scores(sources, everyone, tokens.start)
        self.scores += self.stack.bias

    def predictions(self) -> Tensor:
        return self.task.predict(self.scores[FOLDS])

    def weights(self) -> Tensor:
        """For the encoded columns, with the bias as a last row."""
        ridges = self.stack.ridges
        coefs = iter(ridge.coef[:, FOLDS] for ridge in ridges)
        weights = [
            torch.cat([next(coefs) for _ in m.encoder.part_widths])
            for m in self.tokens.modalities
        ]
        for weight, tokenizer in zip(
            weights, self.tokens.tokenizers, strict=True
        ):
            if tokenizer.basis is not None and self.tokens.start is None:
                weight += tokenizer.basis.to(weight.device) @ next(coefs)
        bias = self.stack.bias + sum(ridge.intercept[FOLDS] for ridge in ridges)
        return torch.cat([*weights, bias[None]])

    def edge_blend(
        self, views: Mapping[str, View], known: Tensor, depth: int
    ) -> dict[str, Any]:
        """Learns, on labelled nodes and out of fold, how much a node that has
        edges should listen to its neighbours' predictions and to the teacher.
        A graph that tells nothing leaves the cold answer.
        """
        task, labelled = self.task, known[self.fitted].nonzero()[:, 0]
        labelled = labelled[
            blend_rows(max(len(labelled), 1), self.target.size(1))
        ]
        nodes, fold = self.fitted[labelled], self.fold[labelled]
        truth, prior = self.target[nodes], self.target[known].mean(0)
        own = self.scores[fold, nodes][None]
        if len(nodes) < 2 * FOLDS:
            return {'views': {}, 'prior': prior, 'teacher': 0.0, 'own': 1.0}
        means = out_of_fold_means(
            list(views.values()),
            lambda k: task.difference(task.predict(self.scores[k]), prior),
            nodes,
            fold,
            depth,
        )
        ridges = Stack.fit(
            hop_sources(self.tokens, nodes), truth, fold, task
        ).ridges
        hops = sum(ridge.out_of_fold for ridge in ridges)[None]  # type: ignore[index]

        population = self.target[self.fitted[known[self.fitted]]]

        def fit(*sources: Tensor) -> tuple[Tensor, float]:
            stacked = torch.cat(sources)
            weights, bias = blend(stacked, truth, task, population=population)
            return weights, float(
                task.loss(torch.tensordot(weights, stacked, 1) + bias, truth)
            )

        (weights, spread_loss), alone = fit(own, means), fit(own)[1] + 1e-12
        gain = 1 - fit(own, means, hops)[1] / alone
        # The teacher gets half, and more of a gain that only its tokens give.
        unique = min(
            max(1 - (1 - spread_loss / alone) / max(gain, 1e-6), 0.0), 1.0
        )
        # Neighbours may stand in for a node's own scores, but never undo them.
        spread = weights[1:] / weights[0].clamp(min=0.25)
        return {
            'views': dict(
                zip(views, spread.view(-1, depth).tolist(), strict=True)
            ),
            'prior': prior,
            'teacher': (1 + unique) / 2 * min(max(gain / CLEAR_GAIN, 0.0), 1.0),
            'own': float(weights[0].clamp(0.25, 1)),
        }
