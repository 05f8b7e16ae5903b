"""One view's links up to some time, and what the signals need of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from torch_geometric_cold.ops import SparseMatrix

#: Among newcomers a node weighs half once this share of the nodes is newer.
NEWCOMER_HALF_LIFE = 0.1
#: What recent popularity counts for the shortlist: as the votes of one space.
RECENT_VOTES = 4


@dataclass(eq=False)
class History:
    """Each derived part is made on first use."""

    #: From the warm nodes to the candidates, with values of one.
    links: SparseMatrix
    #: The mask of the warm nodes that may be look-alikes.
    voting: Tensor
    #: The warm nodes'.
    embeddings: Tensor
    #: Whether the candidates are the warm nodes.
    is_direct: bool
    #: Far candidates' features as unit rows, if they have any.
    profiles: Tensor | None
    #: With times, the number of links that came after each.
    age: Tensor | None
    half_life: Tensor | None

    @classmethod
    def of(
        cls, tensors: Mapping[str, Tensor], embeddings: Tensor, is_direct: bool
    ) -> 'History':
        ptr, col = tensors['ptr'], tensors['col']
        ones = embeddings.new_ones(()).expand(len(col))
        return cls(
            SparseMatrix(ptr, col, ones, len(tensors['positions'])),
            tensors['voting'].bool(),
            embeddings,
            is_direct,
            *map(tensors.get, ('profiles', 'age', 'half_life')),
        )

    def __len__(self) -> int:
        return self.links.width

    @cached_property
    def linkers(self) -> SparseMatrix:
        """For each candidate, the warm nodes that link to it."""
        return self.links.t()

    @cached_property
    def degree(self) -> Tensor:
        return self.links.col.bincount(minlength=len(self)).float()

    @cached_property
    def linker_means(self) -> Tensor:
        """For each candidate, the mean embedding of those that link to it."""
        sums = self.linkers @ self.embeddings
        return sums / self.degree.clamp(min=1)[:, None]

    @cached_property
    def tastes(self) -> Tensor:
        """For each warm node, the mean profile of those that it links to."""
        assert self.profiles is not None
        return row_means(self.links, self.profiles)

    @cached_property
    def recency(self) -> Tensor:
        """For each warm node, the mean weight of its links."""
        assert self.age is not None
        return self._mean_by_node(self.decay(self.age))

    @cached_property
    def traits(self) -> dict[str, Tensor]:
        """The signals that a candidate has whatever the query."""
        out = {'degree': self.degree.log1p()}
        if self.age is None:
            return out
        row, col = self.links.row, self.links.col
        idle = torch.ones_like(self.degree).scatter_reduce_(
            0, col, self.age / self.age.max().clamp(min=1), 'amin'
        )
        arrival = torch.full_like(self.recency, torch.inf).scatter_reduce_(
            0, row, self.age, 'amax', include_self=False
        )
        newer = torch.searchsorted(arrival.sort().values, arrival)
        newness = 0.5 ** (newer / self.voting.sum() / NEWCOMER_HALF_LIFE)
        return out | {
            'idle time': (idle + 0.01).log() / 2,
            'recent share': squash(self._share(self.decay(self.age))),
            'newcomer share': squash(self._share(newness[row])),
        }

    @cached_property
    def head_start(self) -> Tensor:
        """What each candidate has before the votes. No two have the same, so
        that ties fall alike for any length of list.
        """
        order = torch.arange(len(self), device=self.degree.device).double()
        out = 1e-4 * self.degree.double().log1p() - 1e-14 * order
        if self.age is not None:
            out += RECENT_VOTES * self._share(self.decay(self.age))
        return out

    def decay(self, age: Tensor) -> Tensor:
        assert self.half_life is not None
        return (-age / self.half_life).exp2()

    def _mean_by_node(self, weight: Tensor) -> Tensor:
        return self.links.sum_rows(weight) / self.links.ptr.diff().clamp(min=1)

    def _share(self, weight: Tensor) -> Tensor:
        """For each candidate, the weighted share of nodes that link to it."""
        total = torch.zeros_like(self.degree)
        total.index_add_(0, self.links.col, weight)
        return total / self._mean_by_node(weight).sum()


def row_means(links: SparseMatrix, x: Tensor) -> Tensor:
    return links @ x / links.ptr.diff().clamp(min=1)[:, None]


def squash(share: Tensor) -> Tensor:
    """A logarithm that flattens below one voter in 500."""
    return (share / 0.002).log1p() / 2
