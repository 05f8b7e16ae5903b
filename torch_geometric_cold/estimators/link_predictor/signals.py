"""Shortlists a view's candidates by the votes of a query's look-alikes, and
describes each by named signals.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from torch_geometric_cold.ops import SparseMatrix

from .history import History, row_means, squash

#: A look-alike's vote weighs its similarity to these powers.
POWERS = {'broad': 1.0, 'narrow': 4.0, 'nearest': 12.0}
#: Less than one look-alike's votes, so it orders the candidates that have none.
PROFILE_VOTE = 0.01
#: More than all votes together.
BARRED = 1000


class LookAlikes(NamedTuple):
    """The most similar warm nodes in one space, ``[n, K]`` each."""

    similarity: Tensor
    nodes: Tensor


class Queries(NamedTuple):
    embeddings: Tensor
    #: By ``features``, ``embedding``, and perhaps ``relations`` or ``links``.
    spaces: dict[str, LookAlikes]
    #: The links that they are known to have, and all that they may not get.
    known: SparseMatrix
    barred: SparseMatrix
    #: Candidates that are shortlisted whatever their votes, ``[n, R]``.
    drawn: Tensor

    def part(self, rows: slice | Tensor) -> 'Queries':
        spaces = {
            name: LookAlikes(similarity[rows], nodes[rows])
            for name, (similarity, nodes) in self.spaces.items()
        }
        rest: Any = self.known, self.barred, self.drawn
        return Queries(self.embeddings[rows], spaces, *(x[rows] for x in rest))


class Shortlist(NamedTuple):
    #: In the order of their votes, ``[n, k]``.
    candidates: Tensor
    #: False for those that may not be given, which come last.
    valid: Tensor
    #: For the first ones, ``[n, S]`` each.
    signals: dict[str, Tensor]


class Votes:
    """The links of the look-alikes in one space, and each voter's weights."""

    def __init__(self, history: History, space: LookAlikes) -> None:
        self.history, self.space = history, space
        self.similarity = space.similarity.clamp(min=0)
        relative = self.similarity / self.similarity[:, :1].clamp(min=1e-6)
        self.weights = {
            name: F.normalize(relative**power, 1)
            for name, power in POWERS.items()
        }
        links = history.links
        if history.age is not None:
            links = links.with_value(history.age)
        self.links = links[space.nodes.flatten()]
        self.counts = self.links.ptr.diff().view_as(space.nodes)
        self.weights['shared'] = (
            self.weights['narrow'] * (self.counts + 1).rsqrt()
        )
        query = self.links.row // space.nodes.size(1)
        #: Each link's place in a table of queries by candidates.
        self.pairs = query * len(history) + self.links.col

    def add_to(self, pooled: Tensor) -> None:
        weight = torch.stack(list(self.weights.values())).sum(0).flatten()
        votes = weight.double().index_select(0, self.links.row)
        pooled.view(-1).index_add_(0, self.pairs, votes)
        if self.history.is_direct:  # A look-alike is a candidate itself.
            pooled.scatter_add_(1, self.space.nodes, self.similarity.double())

    def taste(self) -> Tensor:
        """The mean profile of the candidates that the voters link to."""
        tastes = self.history.tastes[self.space.nodes]
        return (self.weights['broad'][:, None] @ tastes)[:, 0]

    def signals(
        self, slots: Tensor, shape: torch.Size, known: SparseMatrix | None
    ) -> dict[str, Tensor]:
        """Takes each pair's place in the shortlists, or -1."""
        history, (similarity, nodes) = self.history, self.space
        slot = slots.view(-1).index_select(0, self.pairs)
        listed = (slot >= 0).nonzero()[:, 0]
        slot, voter = (
            x.index_select(0, listed) for x in (slot, self.links.row)
        )
        slot, broad = slot.long(), self.weights['broad']

        def count(weight: Tensor, factor: Tensor | None = None) -> Tensor:
            votes = weight.flatten().index_select(0, voter)
            votes = votes if factor is None else votes * factor
            total = votes.new_zeros(shape.numel()).index_add_(0, slot, votes)
            return squash(total.view(shape))

        out = {f'{name} vote': count(x) for name, x in self.weights.items()}
        out['best similarity'] = similarity[:, :1]
        out['degree'] = (broad * self.counts.log1p()).sum(1, True) / 2
        if history.is_direct:
            own = broad.new_zeros(shape.numel() + 1)  # With a place for -1.
            own[slots.gather(1, nodes)] = self.similarity
            out['similarity'] = own[:-1].view(shape)
        if history.age is None:
            return out
        age = self.links.value
        # Voters that are all old get little say.
        recency = (broad * history.recency[nodes]).sum(1, True) + 0.01
        out['recent vote'] = count(broad / recency, history.decay(age[listed]))
        if known is not None:  # What voters did after the links in common.
            shared = known.to_dense().view(-1).index_select(0, self.pairs)
            then = self.links.sum_rows(shared * age) / self.links.sum_rows(
                shared
            )
            out['next vote'] = count(broad, age[listed] < then[voter])
        return out


def shortlist(
    history: History,
    queries: Queries,
    size: int,
    k: int,
    allowed: Tensor | None,
) -> Shortlist:
    """Picks at least :obj:`k` of the :obj:`allowed` candidates, and describes
    the first :obj:`size`. Those depend neither on :obj:`k` nor on the other
    queries, and a candidate's signals not on the other candidates.
    """
    known, profiles = queries.known, history.profiles
    votes = {name: Votes(history, x) for name, x in queries.spaces.items()}
    pooled = history.head_start.repeat(len(known), 1)
    for vote in votes.values():
        vote.add_to(pooled)
    if profiles is not None:
        tastes = {f'{name}: profile': x.taste() for name, x in votes.items()}
        tastes['known profile'] = row_means(known, profiles)
        taste = torch.stack(list(tastes.values())).sum(0)
        pooled += PROFILE_VOTE * taste @ profiles.t()
    pooled.scatter_(1, queries.drawn, BARRED / 4)
    pooled[queries.barred.row, queries.barred.col] -= BARRED
    if allowed is not None:
        pooled.masked_fill_(~allowed, -torch.inf)
    total, ranked = pooled.topk(min(max(size, k), len(history)))
    listed = ranked[:, :size]
    slots = torch.full_like(pooled, -1, dtype=torch.int32)
    places = torch.arange(listed.numel(), device=slots.device)
    slots.scatter_(1, listed, places.int().view_as(listed))

    out = {name: x[listed] for name, x in history.traits.items()}
    out['known links'] = known.ptr.diff()[:, None].log1p() / 2
    query = queries.embeddings
    out['linker similarity'] = _dot(query, history.linker_means, listed)
    if history.is_direct:
        out['own similarity'] = _dot(query, history.embeddings, listed)
    if profiles is not None:
        # Beside votes a profile may get any weight, even a negative one. That
        # must not apply to a candidate that has nothing else.
        linked = history.degree[listed] > 0
        out |= {
            k: _dot(x, profiles, listed) * linked for k, x in tastes.items()
        }
        out['unlinked profile'] = _dot(taste, profiles, listed) * ~linked
    for name, vote in votes.items():
        shared = known if name == 'links' else None
        found = vote.signals(slots, listed.shape, shared)
        out |= {f'{name}: {key}': x for key, x in found.items()}
    if 'relations' in votes:
        # A value that all look-alikes share, such as a country, gives no lead.
        least = votes['relations'].similarity[:, -1:]
        out['relations: lead'] = (out['relations: similarity'] - least).relu()
    signals = {name: x.expand_as(listed) for name, x in out.items()}
    return Shortlist(ranked, total > -BARRED / 2, signals)


def _dot(queries: Tensor, keys: Tensor, listed: Tensor) -> Tensor:
    return (F.embedding(listed, keys) @ queries[:, :, None])[..., 0]
