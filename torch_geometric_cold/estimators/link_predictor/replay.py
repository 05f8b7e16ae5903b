"""Replays a log, so that the ranker learns from what could have been known."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Generator, Tensor
from torch_geometric.utils import index_to_mask

from torch_geometric_cold.ops import SparseMatrix

from .log import Log

#: A log with times is cut after these shares of its links.
CUTS = 0.6, 0.7, 0.8, 0.9
#: Otherwise the held-out nodes leave the graph in this many turns.
FOLDS = 3
#: The share of the nodes that is held out to train the ranker. With times it is
#: larger, since only those with a link after a cut give an example.
HOLD_OUT, HOLD_OUT_TIMED = 0.15, 0.5
#: The half-lives that are tried, as shares of the links.
HALF_LIVES = [2.0**-i for i in range(-2, 10)]
#: The most known links that an example has. Few are likelier than many.
MAX_KNOWN = 64


class Episode(NamedTuple):
    """Some held-out nodes, and the graph before they made their next links."""

    past: Log
    nodes: Tensor
    #: The mask of the candidates that were there.
    present: Tensor
    #: The nodes' own links, with the first time of each.
    links: SparseMatrix
    cut: int = 0

    def draw(
        self, most_known: int, generator: Generator
    ) -> tuple[SparseMatrix, SparseMatrix, SparseMatrix]:
        """Returns the links that are known, all that are past, and the rest.
        Known links are the last before the cut, or else the very first.
        """
        links = self.links
        order = torch.randperm(len(links.col), generator=generator)
        for key in (links.value, links.row):
            order = order[key[order].argsort(stable=True)]
        place = order.argsort() - links.ptr[links.row]
        most = (links.ptr.diff() - 1).clamp(0, most_known)
        chance = torch.rand(len(links), generator=generator)
        count = ((most + 1) ** chance).long().minimum(most)[links.row]
        end = links.sum_rows((links.value < self.cut).long())[links.row]
        end = end.maximum(count)

        def part(mask: Tensor) -> SparseMatrix:
            ones = links.with_value(torch.ones(len(mask)))
            return ones.select_columns(links.col.where(mask, -1), links.width)

        there, past = self.present[links.col], place < end
        known = there & past & (place >= end - count)
        return part(known), part(past), part(there & ~past)


def hold_out(
    logs: Iterable[Log], count: int, limit: int, generator: Generator
) -> Tensor:
    """Draws the nodes that the query network may not see, in a random order.
    With times they come from the last to get a link.
    """
    order = torch.randperm(count, generator=generator)
    arrival = torch.full((count,), torch.inf)
    for log in logs:
        if log.time is not None:
            share = log.time / len(log.time)
            arrival.scatter_reduce_(0, log.source, share, 'amin')
    timed = order[arrival[order].isfinite()]
    if len(timed) == 0:
        return order[: min(int(HOLD_OUT * count), limit)]
    newest = arrival[timed].argsort(descending=True, stable=True)
    newest = newest[: int(HOLD_OUT_TIMED * len(timed))]
    return timed[newest.sort().values[:limit]]


def cut_episodes(log: Log, held: Tensor, limit: int) -> Iterator[Episode]:
    """Together they ask about some :obj:`limit` nodes at most."""
    if log.time is None:
        return
    first = log.matrix('amin')  # A repeat is no new link to foretell.
    own = first[held]
    for cut in _cuts(first.value):
        past = log.select(log.time < cut)
        present = index_to_mask(past.target, log.size[1])
        active = own.row[(own.value >= cut) & present[own.col]].unique()
        active = active[: limit // len(CUTS) + 1]
        yield Episode(past, held[active], present, own[active], cut)


def fold_episodes(log: Log, held: Tensor) -> Iterator[Episode]:
    """In each, some of the nodes have left the graph."""
    count, width = log.size
    own = log.select(index_to_mask(held, count)[log.source]).matrix('amin')
    for nodes in held.tensor_split(FOLDS):
        present = ~index_to_mask(nodes, count)
        past = log.select(present[log.source])
        if log.node_type is None:
            past = past.select(present[past.target])
        else:
            present = index_to_mask(past.target, width)
        yield Episode(past, nodes, present, own[nodes])


def choose_half_life(target: Tensor, time: Tensor) -> float:
    """Returns the one under which the candidates' popularity before each cut
    makes the links after it likeliest. Popularity over all time counts half,
    since the ranker has that too.
    """
    fits, width = torch.zeros(len(HALF_LIVES)), int(target.max()) + 1
    for cut in _cuts(time):
        past, then = target[time < cut], time[time < cut]
        age = (then.max() - then) / len(time)
        ever = past.bincount(minlength=width) / len(past)
        later = target[time >= cut].bincount(minlength=width)
        for i, half_life in enumerate(HALF_LIVES):
            recent = past.bincount((-age / half_life).exp2(), width)
            chance = (recent / recent.sum() + ever) / 2
            fits[i] += (later * chance.log())[ever > 0].sum()
    return HALF_LIVES[fits.argmax()] * len(time)


def _cuts(time: Tensor) -> list[int]:
    """Returns times that have links before them, and links from them on."""
    time = time.sort().values
    later = time[time > time[0]][:1].tolist()
    at = (int(time[int(share * len(time))]) for share in CUTS)
    return sorted({max(cut, second) for cut in at for second in later})
