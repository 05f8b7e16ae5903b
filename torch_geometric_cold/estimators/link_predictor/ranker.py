"""Ranks one view's candidates from the votes of a query's look-alikes."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_geometric_cold.data.tables.edges import IdLocator
from torch_geometric_cold.nn.mlp import Linear
from torch_geometric_cold.ops import SparseMatrix
from torch_geometric_cold.utils.buffers import Buffers

#: A look-alike's vote weighs its similarity to these powers, from a broad vote
#: to little more than the nearest node's.
POWERS = 1.0, 4.0, 12.0
#: The spaces: encoded features, learned embeddings, known relations.
SPACES = 3
#: For each space, its votes, one more that is shared out among a voter's links,
#: and the candidate's own similarity.
CHANNELS = len(POWERS) + 2
NUM_SIGNALS = SPACES * (CHANNELS + 1) + 3
HIDDEN = 32
#: What the features and the known relations count before training.
PRIOR = 2.0
#: And for a far node, beside its votes, the similarity of those that link to
#: it.
VOTERS_PRIOR = 4.0
#: A ranker of far nodes counts in full once it has seen this many true links.
ENOUGH_LINKS = 400


class LookAlikes(NamedTuple):
    """The most similar warm nodes in one space, ``[n, K]`` each."""

    similarity: Tensor
    nodes: Tensor


class Shortlist(NamedTuple):
    candidates: Tensor
    #: ``[n, S, NUM_SIGNALS]``.
    signals: Tensor
    valid: Tensor
    #: For queries that are warm nodes, which candidates they do link to.
    linked: Tensor

    @classmethod
    def join(cls, parts: Iterable['Shortlist']) -> 'Shortlist':
        return cls(*map(torch.cat, zip(*parts, strict=True)))


class Ranker(torch.nn.Module):
    """Holds a view's links, and a small MLP on each candidate's signals.

    Args:
        tensors: The links as CSR ``ptr`` and ``col``, the candidates'
            ``positions``, and the ``key_weights``.
        node_type: The candidates' type, unless they are the warm nodes.
        ids: Their ids, if they have any.
    """

    title = 'the ranker'

    def __init__(
        self,
        tensors: dict[str, Tensor],
        node_type: str | None,
        ids: list[Any] | None,
        weights: dict[str, Tensor] | None = None,
    ) -> None:
        super().__init__()
        self.data, self.node_type, self.ids = Buffers(**tensors), node_type, ids
        degree = self.data.col.bincount(
            minlength=len(self.data.positions)
        ).float()
        self.derived = Buffers(
            degree=degree, popular=degree.argsort(descending=True, stable=True)
        )
        with torch.device('meta'):
            self.mlp = torch.nn.Sequential(
                Linear(NUM_SIGNALS, HIDDEN), torch.nn.GELU(), Linear(HIDDEN, 1)
            )
        self.mlp.to_empty(device='cpu')
        if weights is not None:
            self.mlp.load_state_dict(weights)
        self._sums: Tensor | None = None
        self._voters: SparseMatrix | None = None
        self._locator: IdLocator | None = None

    def __len__(self) -> int:
        return len(self.data.positions)

    def config(self) -> dict[str, Any]:
        return {
            'tensors': self.data.tensors(),
            'node_type': self.node_type,
            'ids': self.ids,
            'weights': dict(self.mlp.state_dict()),
        }

    @property
    def links(self) -> SparseMatrix:
        col = self.data.col
        return SparseMatrix(
            self.data.ptr,
            col,
            col.new_ones((), dtype=torch.float32).expand(len(col)),
            len(self),
        )

    @property
    def voters(self) -> SparseMatrix:
        """For each candidate, the warm nodes that link to it."""
        if self._voters is None or self._voters.device != self.data.col.device:
            self._voters = self.links.t()
        return self._voters

    def locate(self, value: Any) -> int:
        """Returns the candidate that has an id, or -1."""
        self._locator = self._locator or IdLocator(self.ids or [])
        return self._locator(value)

    def neighbor_sums(self, embeddings: Tensor) -> Tensor:
        """For each candidate, the sum over the nodes that link to it."""
        if self._sums is None or self._sums.device != embeddings.device:
            self._sums = self.links.t() @ embeddings
        return self._sums

    def keys(self, embeddings: Tensor) -> Tensor:
        """Vectors whose inner product with ``[embedding, 1]`` is a score."""
        near, own, popularity = self.data.key_weights
        degree = self.derived.degree.unsqueeze(1)
        keys = near * self.neighbor_sums(embeddings) / degree.clamp(min=1)
        if self.node_type is None:
            keys += own * embeddings
        return torch.cat([keys, popularity * degree.log1p()], dim=1)

    def key_signals(
        self,
        query: Tensor,
        embeddings: Tensor,
        candidates: Tensor,
        linked: Tensor,
    ) -> Tensor:
        """The three terms of :meth:`keys`, without a warm query's own links."""
        degree = self.derived.degree[candidates] - linked.float()
        near = (self.neighbor_sums(embeddings)[candidates] @ query[:, :, None])[
            ..., 0
        ]
        near = (near - linked.float()) / degree.clamp(min=1)
        own = torch.zeros_like(near)
        if self.node_type is None:
            own = (embeddings[candidates] @ query[:, :, None])[..., 0]
        return torch.stack([near, own, degree.log1p()], dim=2)

    def shortlist(
        self,
        spaces: Sequence[LookAlikes],
        query: Tensor,
        embeddings: Tensor,
        size: int,
        selves: Tensor | None = None,
    ) -> Shortlist:
        """Picks the candidates with the most votes, in that order, and
        describes them.

        Args:
            selves: The queries' own numbers, if they are warm nodes.
        """
        count, size = len(query), min(size, len(self))
        rows = torch.arange(count, device=query.device)
        popular = (
            rows[:, None] * len(self) + self.derived.popular[:size]
        ).flatten()
        ballots = [self._ballots(space) for space in spaces]
        pairs, place = torch.cat(
            [*(key for key, _ in ballots), popular]
        ).unique(return_inverse=True)
        votes = query.new_zeros(SPACES, len(pairs), CHANNELS)
        for total, (_, weight), at in zip(
            votes,
            ballots,
            place.split([*(len(key) for key, _ in ballots), len(popular)]),
            strict=False,
        ):
            total.index_add_(0, at, weight)
        row, candidate = pairs // len(self), pairs % len(self)
        pooled = (
            votes.sum((0, 2)) + 1e-4 * self.derived.degree[candidate].log1p()
        )
        start = torch.searchsorted(row, rows)
        column = torch.arange(len(pairs), device=row.device) - start[row]
        # Ties go to the first candidate, whatever the size and the batch. The
        # bits of floats that are not negative sort as the floats do.
        table = column.new_full((count, int(column.max()) + 1), -(2**32))
        table[row, column] = (pooled.view(torch.int32).long() << 32) - column
        chosen = table.topk(size).indices + start[:, None]

        candidates, votes = candidate[chosen], votes.transpose(0, 1)[chosen]
        valid = torch.ones_like(chosen, dtype=torch.bool)
        linked = torch.zeros_like(valid)
        if selves is not None:
            true = self.links[selves]
            linked = torch.isin(pairs[chosen], true.row * len(self) + true.col)
            if self.node_type is None:
                valid = candidates != selves[:, None]
            else:  # What only the query links to would be unknown, were it new.
                valid = self.derived.degree[candidates] > linked
                linked &= valid
        best = query.new_zeros(count, SPACES)
        best[:, : len(spaces)] = torch.stack(
            [space.similarity[:, 0] for space in spaces], 1
        )
        signals = [
            votes[..., -1],
            (votes[..., :-1].flatten(2) / 0.002).log1p() / 2,
            best[:, None].expand(-1, size, -1),
            self.key_signals(query, embeddings, candidates, linked),
        ]
        return Shortlist(candidates, torch.cat(signals, dim=2), valid, linked)

    def forward(self, signals: Tensor) -> Tensor:
        prior = PRIOR * (signals[..., 0] + signals[..., 2])
        if self.node_type is not None:  # Which has no similarity of its own.
            votes = signals[..., SPACES + 1 : SPACES * CHANNELS : CHANNELS - 1]
            prior = votes.sum(-1) + VOTERS_PRIOR * signals[..., -3]
        return self.mlp(signals)[..., 0].float() + prior

    @torch.no_grad()
    def shrink(self, num_links: int) -> None:
        """Falls back towards the votes, since few links are overfitted."""
        if self.node_type is not None:
            for parameter in self.mlp[-1].parameters():
                parameter.mul_(min(num_links / ENOUGH_LINKS, 1))

    def _ballots(self, space: LookAlikes) -> tuple[Tensor, Tensor]:
        """Returns (query, candidate) pairs as one number, and their votes."""
        similarity, nodes = space.similarity.clamp(min=0), space.nodes
        relative = similarity / similarity[:, :1].clamp(min=1e-6)
        links = self.links[nodes.flatten()]
        weights = torch.stack(
            [F.normalize(relative**power, 1) for power in POWERS], dim=2
        ).flatten(0, 1)
        shared = weights[:, 1:2] * (links.ptr.diff()[:, None] + 1).rsqrt()
        weights = F.pad(torch.cat([weights, shared], dim=1), (0, 1))
        keys = links.row // nodes.size(1) * len(self) + links.col
        weights = weights.index_select(0, links.row)
        if self.node_type is None:  # A look-alike is a candidate itself.
            rows = torch.arange(len(nodes), device=nodes.device)
            keys = torch.cat(
                [keys, (rows[:, None] * len(self) + nodes).flatten()]
            )
            weights = torch.cat(
                [weights, F.pad(similarity.reshape(-1, 1), (CHANNELS - 1, 0))]
            )
        return keys, weights
