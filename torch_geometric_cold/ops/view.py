from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, reduce

import torch
from torch import Generator, Tensor

from torch_geometric_cold.utils.memory import (
    blocks,
    empty,
    gather,
    nonzero_positions,
)

from .sparse import Edges, SparseMatrix, row_spacing

#: A block of rows of this many values stays in the cache.
CACHE_ELEMENTS = 2**18

RowReader = Callable[[Tensor], Tensor]


class View:
    r"""The operator :math:`\hat{A}` of :class:`GCNConv` for one view, whose
    adjacency is the product of the relations in :obj:`path` and is never
    built.

    Args:
        path: One relation for a direct view, several for a longer one.
        dtype: The type of the operator's entries.
        normalize: If false, the operator is the adjacency as it is.
    """

    def __init__(
        self,
        path: Sequence[Edges],
        dtype: torch.dtype = torch.float32,
        normalize: bool = True,
    ) -> None:
        self.num_nodes = path[0].size[0]
        values = [edges.weight_or_ones().to(dtype) for edges in path]

        # Path counts outgrow float32 on long paths through hubs.
        first, *rest = path
        weight = None if first.weight is None else first.weight.double()
        degree = _sum_by_target(first, weight)
        for edges, value in zip(rest, values[1:], strict=True):
            value = value * degree.index_select(0, edges.source)
            degree = _sum_by_target(edges, value)

        # A path that mirrors itself returns to every node that it leaves.
        added = degree == 0
        if len(path) == 1:
            source, target = path[0].source, path[0].target
            added = torch.ones_like(added)
            added[source[nonzero_positions(source == target)]] = False

        scale = (degree + added).rsqrt().nan_to_num(posinf=0.0).to(dtype)
        if not normalize:
            scale, added = torch.ones_like(scale), torch.zeros_like(added)
        values[0] = scale.index_select(0, path[0].source).mul_(values[0])
        values[-1] = scale.index_select(0, path[-1].target).mul_(values[-1])
        self.loop = (added * scale.square()).unsqueeze(1)
        self.factors = [
            SparseMatrix.from_entries(
                edges.target, edges.source, value, edges.size[::-1]
            )
            for edges, value in zip(path, values, strict=True)
        ]

    def __matmul__(self, x: Tensor) -> Tensor:
        if x.requires_grad or self.loop.requires_grad:  # Which `out=` refuses.
            return self.loop * x + reduce(lambda y, a: a @ y, self.factors, x)
        return self.multiply(x, empty(x.shape, x.dtype, x.device))

    def multiply(self, x: Tensor, out: Tensor) -> Tensor:
        r"""Writes :math:`\hat{A} X` to :obj:`out`, and returns that."""
        *first, last = self.factors
        inner = x = x if row_spacing(x) else x.contiguous()
        for factor in first:
            inner = factor @ inner
        in_blocks = x.is_cpu and x.numel() > 8 * CACHE_ELEMENTS
        budget = CACHE_ELEMENTS if in_blocks else x.numel()
        for rows in blocks(len(x), x.size(1), budget):
            torch.addcmul(
                last[rows] @ inner, self.loop[rows], x[rows], out=out[rows]
            )
        return out

    def to_dense(self) -> Tensor:
        out = self.factors[0].to_dense()
        for factor in self.factors[1:]:
            out = factor @ out
        out.diagonal().add_(self.loop[:, 0])
        return out

    @cached_property
    def has_neighbors(self) -> Tensor:
        """Whether any other node reaches each node."""
        own = torch.arange(self.num_nodes, device=self.loop.device)
        if len(self.factors) == 1:
            factor = self.factors[0]
            # Only a row that starts with its own node, or a zero, needs a look.
            out = factor.ptr.diff() > 0
            rows = out.nonzero()[:, 0]
            first = factor.ptr[rows]
            rows = rows[
                (factor.col[first] == rows) | (factor.value[first] == 0)
            ]
            block = factor[rows]
            out[rows] = (
                block.sum_rows(block.value * (block.col != rows[block.row])) > 0
            )
            return out
        out = torch.zeros_like(own, dtype=torch.bool)
        # Follow the highest id that reaches a node, and then the lowest.
        for ids in (own, own.flip(0)):
            top = ids
            for factor in self.factors:
                sent = top.index_select(0, factor.col).masked_fill_(
                    factor.value == 0, -1
                )
                top = own.new_full((len(factor),), -1).scatter_reduce_(
                    0, factor.row, sent, 'amax'
                )
            out |= top > ids
        return out

    def powers_at(
        self, nodes: Tensor, read: RowReader, hops: int
    ) -> list[Tensor]:
        r"""Gives some rows of :math:`\hat{A} X, \ldots, \hat{A}^k X`.
        Asks :obj:`read`, once, only for the rows of :math:`X` that reach them.
        """
        if 2 * len(nodes) > self.num_nodes:  # Quicker than cutting out so much.
            x, out = read(torch.arange(self.num_nodes, device=nodes.device)), []
            for _ in range(hops):
                x = self @ x
                out.append(x.index_select(0, nodes))
            return out
        steps, frontier = [], nodes
        for factor in reversed(self.factors):
            block = factor[frontier]
            frontier, col = _renumber(block.col, block.width)
            steps.append(
                SparseMatrix(block.ptr, col, block.value, len(frontier))
            )
        needed, where = torch.cat([nodes, frontier]).unique(return_inverse=True)
        own, near = where.split([len(nodes), len(frontier)])
        lower = [] if hops == 1 else self.powers_at(needed, read, hops - 1)
        x = lower[-1] if lower else read(needed)
        last = x[near]
        for step in reversed(steps):
            last = step @ last
        return [
            *(rows[own] for rows in lower),
            last.addcmul_(self.loop[nodes], x[own]),
        ]

    @cached_property
    def _walk_tables(self) -> tuple[list[Tensor], Tensor]:
        # An entry weighs as much as all the paths that continue from it.
        tables, mass = [], torch.ones_like(self.loop[:, 0]).double()
        for factor in self.factors:
            table = mass.new_zeros(len(factor.col) + 1)
            torch.index_select(mass, 0, factor.col, out=table[1:])
            for part in blocks(len(factor.col), 1, 2**20):  # Or a copy is made.
                table[1:][part] *= factor.value[part]
            tables.append(table.cumsum_(0))
            mass = tables[-1][factor.ptr].diff()
        return tables, mass

    def step(self, nodes: Tensor, generator: Generator) -> Tensor:
        r"""Moves each walker from :math:`i` to a node :math:`j`, with
        probability proportional to :math:`\hat{A}_{ij}`.
        """
        if any(len(factor.col) == 0 for factor in self.factors):
            return nodes
        tables, mass = self._walk_tables
        draws = torch.rand(
            len(tables) + 1,
            len(nodes),
            dtype=torch.float64,
            device=nodes.device,
            generator=generator,
        )
        at = nodes
        for factor, table, draw in zip(
            self.factors[::-1], tables[::-1], draws, strict=False
        ):
            point = table[factor.ptr[at]].lerp(table[factor.ptr[at + 1]], draw)
            entry = torch.searchsorted(table, point, right=True) - 1
            at = factor.col[entry.clamp_(max=len(factor.col) - 1)]
        moves = draws[-1] * (mass[nodes] + self.loop[nodes, 0]) < mass[nodes]
        return torch.where(moves, at, nodes)


def _sum_by_target(edges: Edges, weight: Tensor | None) -> Tensor:
    if weight is not None and weight.requires_grad:
        return weight.new_zeros(edges.size[1]).index_add(
            0, edges.target, weight
        )
    return edges.target.bincount(weight, edges.size[1]).double()


def _renumber(ids: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Returns the distinct ids in order, and each id's place among them."""
    if len(ids) < size:  # Sorting keeps the cost to the neighbourhood's.
        return ids.unique(return_inverse=True)
    used = ids.new_zeros(size, dtype=torch.bool).index_fill_(0, ids, True)
    return used.nonzero()[:, 0], gather(used.cumsum(0) - 1, ids)


def mean_over(terms: Iterable[Tensor]) -> Tensor:
    """The mean of tensors that are made, and dropped, one at a time."""
    iterator = iter(terms)
    total, count = next(iterator), 1
    for term in iterator:
        total, count = total + term, count + 1
    return total if count == 1 else total.div_(count)


def hop_means(
    views: Sequence[View], columns: Callable[[slice], Tensor], out: Tensor
) -> Tensor:
    r"""Fills :obj:`out[:, k - 1]` with the views' mean :math:`\hat{A}^k X`,
    reading :math:`X` a few :obj:`columns` at a time to bound the memory.
    """
    cost = len(out) * (len(views) + 1)
    for part in blocks(out.size(2), cost, max(2**27, 32 * cost)):
        states = [columns(part).to(views[0].loop.device)] * len(views)
        for hop in range(out.size(1)):
            token = out[:, hop, part]
            alike = (
                states[0].dtype == out.dtype and states[0].device == out.device
            )
            if len(views) == 1 and alike:
                states[0] = views[0].multiply(states[0], token)
            else:
                for i, view in enumerate(views):
                    states[i] = view @ states[i]
                token.copy_(mean_over(states))
    return out


def hop_mass(views: Sequence[View], missing: Tensor, num_hops: int) -> Tensor:
    """Returns the total weight of the present rows in each token, [N, K]."""
    present = (~missing).unsqueeze(1).to(views[0].loop)
    out = present.new_empty(len(missing), num_hops, 1)
    return hop_means(views, lambda _: present, out).squeeze(2)
