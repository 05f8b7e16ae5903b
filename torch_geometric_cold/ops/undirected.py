"""Edges as the estimators read them: without a direction or a unit."""

from collections.abc import Sequence

import torch
from torch_geometric.utils import coalesce, to_undirected

from torch_geometric_cold.utils import blocks, scramble

from .sparse import Edges


def normalize_path(path: Sequence[Edges]) -> list[Edges]:
    """Gives each relation a mean weight of one, to match the self loop. A
    direct view becomes symmetric. In a longer one each node on the way shares
    out one unit, so that a placeholder on half the rows cannot swamp the rest.
    """
    if len(path) == 1:
        # PyG sorts edges by source, and a view needs them by target.
        return [_unit_mean(symmetrize(path[0])).reverse()]
    out = [_unit_mean(edges) for edges in path]
    for step, edges in enumerate(out[:-1]):
        weight = edges.weight_or_ones()
        total = weight.new_zeros(edges.size[1]).index_add_(
            0, edges.target, weight
        )
        out[step] = edges._replace(
            weight=weight / total.clamp(min=1e-30)[edges.target]
        )
    return out


def symmetrize(edges: Edges) -> Edges:
    """Gives each pair the larger of its two directions' weights."""
    if _is_symmetric(edges):
        return edges
    count = edges.size[0]
    index, weight = coalesce(edges.edge_index(), edges.weight_or_ones(), count)
    index, weight = to_undirected(index, weight, count, reduce='max')
    return Edges(index[0], index[1], weight, edges.size)


def _is_symmetric(edges: Edges) -> bool:
    """Compares checksums of the two directions, which needs no sort."""
    total = edges.source.new_zeros(())
    for part in blocks(len(edges.source), 1, 2**16 if total.is_cpu else 2**26):
        source, target = edges.source[part], edges.target[part]
        # The term changes sign with the direction, and overflow wraps.
        term = scramble(source * target + source + target).mul_(source - target)
        if edges.weight is not None:
            term *= edges.weight[part].detach().float().view(torch.int32)
        total += term.sum()
    return not bool(total)


def _unit_mean(edges: Edges) -> Edges:
    if edges.weight is None or not bool(edges.weight.any()):
        return edges
    mean = edges.weight.sum(dtype=torch.float64) / edges.weight.count_nonzero()
    # Through the unit, an explainer would find that every edge counts.
    return edges._replace(weight=(edges.weight / mean.detach()).float())
