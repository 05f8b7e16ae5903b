"""Scores a shortlisted candidate from its signals, and learns to."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from torch_geometric_cold.nn.init import reset_layers
from torch_geometric_cold.nn.mlp import Linear
from torch_geometric_cold.training.loop import Batch, Objective

HIDDEN = 32
#: What the signals count before training, for warm nodes and for far ones.
DIRECT_PRIOR = {
    'features: similarity': 2.0,
    'relations: similarity': 2.0,
    'links: narrow vote': 1.0,
    'recent share': 1.0,
}
FAR_PRIOR = {
    'features: narrow vote': 1.0,
    'embedding: narrow vote': 1.0,
    'links: narrow vote': 1.0,
    'linker similarity': 4.0,
    'features: profile': 1.0,
    'known profile': 1.0,
    'recent share': 1.0,
    # No example has it, so it keeps this weight.
    'unlinked profile': 2.0,
}
#: The squared distance from the prior weighs as much as this many nodes' loss.
PRIOR_NODES = 1.5
#: A signal that hardly varies in the examples is not blown up.
LEAST_SCALE = 0.02


class Ranker(torch.nn.Module):
    """A linear model with a small MLP on top, which gives a link's log-odds.

    Args:
        signals: The names of its inputs.
        gives_shares: Whether it learned only to compare one query's candidates,
            as in format 2.
    """

    title = 'the ranker'
    mean: Tensor
    scale: Tensor

    def __init__(
        self,
        signals: Sequence[str],
        weights: dict[str, Tensor] | None = None,
        gives_shares: bool = False,
    ) -> None:
        super().__init__()
        self.signals, self.gives_shares = list(signals), gives_shares
        with torch.device('meta'):
            self.linear = Linear(len(signals), 1)
            self.mlp: Any = torch.nn.Sequential(
                Linear(len(signals), HIDDEN), torch.nn.GELU(), Linear(HIDDEN, 1)
            )
        self.to_empty(device='cpu')
        self.register_buffer('mean', torch.zeros(len(signals)))
        self.register_buffer('scale', torch.ones(len(signals)))
        if weights is not None:
            self.load_state_dict(weights)

    @classmethod
    @torch.no_grad()
    def starting_from(
        cls,
        prior: Mapping[str, float],
        more: Sequence[str],
        generator: Generator,
    ) -> 'Ranker':
        self = cls(sorted({*prior, *more}))
        reset_layers(self, generator)
        for weight in (self.linear.bias, *self.mlp[-1].parameters()):
            weight.zero_()
        weights = [prior.get(name, 0.0) for name in self.signals]
        self.linear.weight[0] = torch.tensor(weights)
        return self

    def config(self) -> dict[str, Any]:
        return {
            'signals': self.signals,
            'weights': dict(self.state_dict()),
            'gives_shares': self.gives_shares,
        }

    def stack(self, signals: Mapping[str, Tensor]) -> Tensor:
        """Returns its input. A signal that these queries lack is zero."""
        zeros = torch.zeros_like(signals['degree'])
        x = [signals.get(name, zeros) for name in self.signals]
        return torch.stack(x).permute(1, 2, 0)

    def score(self, signals: Mapping[str, Tensor]) -> Tensor:
        return self(self.stack(signals))

    def forward(self, x: Tensor) -> Tensor:
        x = (x - self.mean) / self.scale
        return (self.linear(x) + self.mlp(x))[..., 0].float()


class Examples(NamedTuple):
    """Shortlists of held-out nodes, and which of their links came true."""

    nodes: Tensor
    signals: dict[str, Tensor]
    valid: Tensor
    linked: Tensor


class RankerObjective(Objective):
    """A softmax over each shortlist teaches the order, and a logistic loss
    makes scores comparable between queries. It first fits the ranker's scaling
    and intercept.
    """

    @torch.no_grad()
    def __init__(self, ranker: Ranker, examples: Sequence[Examples]) -> None:
        super().__init__()
        nodes, signals, valid, linked = zip(*examples, strict=True)
        self.network, self.valid = ranker, torch.cat(valid)
        self.x = torch.cat([ranker.stack(part) for part in signals])
        self.linked = torch.cat(linked).float()
        self.nodes = torch.arange(len(self.x), device=self.x.device)
        counts = self.linked.sum(1)
        self.mean_links = counts.mean()
        # A node that is asked about again brings little that is new.
        self.penalty = PRIOR_NODES / len(torch.cat(nodes).unique())

        scale, mean = torch.std_mean(self.x[self.valid], 0, correction=0)
        ranker.mean = mean
        ranker.scale = (scale + LEAST_SCALE).where(scale > 0, 1.0)
        ranker.linear.weight *= ranker.scale
        rate = counts.sum() / (self.valid.sum() + 1)
        ranker.linear.bias.add_(rate.logit())
        self.prior = ranker.linear.weight.clone()

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        x, valid, linked = (
            x.index_select(0, batch.nodes)
            for x in (self.x, self.valid, self.linked)
        )
        ranker = self.network
        scores = ranker(x).masked_fill(~valid, -1e4)
        logistic = F.binary_cross_entropy_with_logits(
            scores, linked, reduction='sum'
        )
        moves = [x.weight.view(1, -1) for x in ranker.mlp[::2]]
        moves.append(ranker.linear.weight - self.prior)
        return {
            'ranking': F.cross_entropy(scores, F.normalize(linked, 1)),
            'chance': logistic / (len(x) * self.mean_links),
            'prior': self.penalty * torch.cat(moves, 1).square().sum(),
        }
