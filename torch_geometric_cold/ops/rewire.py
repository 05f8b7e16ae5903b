import numpy as np
import torch
from torch import Tensor

from .sparse import Edges


def rewire(
    edges: Edges,
    ratio: float,
    eligible: Tensor,
    allow_removed: bool,
    rng: np.random.Generator,
) -> tuple[Edges, Tensor | None]:
    """Moves a share of the edges between distinct :obj:`eligible` nodes to
    random free pairs of such nodes, both directions together if the relation
    is symmetric. Runs on the CPU.

    Returns:
        The new edges, and for each the position of the edge that it stands
        for (:obj:`None` if that is its own position).
    """
    source, target, weight, origin = _coalesce(edges)
    nodes = np.flatnonzero(eligible.cpu().numpy())
    n, row, col = len(nodes), source, target
    movable = source != target
    if n < edges.size[0]:
        rank = np.full(edges.size[0], -1)
        rank[nodes] = np.arange(n)
        row, col = rank[source], rank[target]
        movable &= (row >= 0) & (col >= 0)

    # Number the pairs so that the edges, which are sorted, stay sorted.
    slots = np.flatnonzero(movable & (row > col))
    mirrors = np.flatnonzero(movable & (row < col))
    taken = _triangle(row[slots], col[slots])
    symmetric = len(slots) == len(mirrors)
    if symmetric:
        mirrored, order = _sort(_triangle(col[mirrors], row[mirrors]))
        symmetric = np.array_equal(taken, mirrored)
    if not symmetric:
        slots = np.flatnonzero(movable)
        row, col = row[slots], col[slots]
        taken = row * (n - 1) + col - (col > row)

    count = round(ratio * len(slots))
    moved = _distinct(len(slots), count, rng)
    if allow_removed:
        taken = np.delete(taken, moved)
    free = n * (n - 1) // (1 + symmetric) - len(taken)
    if count > free:
        raise ValueError(
            f"Cannot replace {count:,} edges: the view has only "
            f"{free:,} free pairs of nodes"
        )
    # The r-th free pair lies past as many pairs as are taken below it.
    pair = _distinct(free, count, rng)
    pair += np.searchsorted(taken - np.arange(len(taken)), pair, side='right')
    rng.shuffle(pair)

    if symmetric:
        row = ((1 + np.sqrt(1 + 8.0 * pair)) / 2).astype(np.int64)
        row -= _triangle(row, 0) > pair
        col = pair - _triangle(row, 0)
    else:
        row, col = np.divmod(pair, max(n - 1, 1))
        col += col >= row
    row, col = nodes[row], nodes[col]
    source[slots[moved]], target[slots[moved]] = row, col
    if symmetric:
        mirrors = mirrors[order[moved]]
        source[mirrors], target[mirrors] = col, row

    def restore(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(edges.source.device)

    return (
        Edges(
            restore(source),
            restore(target),
            None if weight is None else restore(weight),
            edges.size,
        ),
        None if origin is None else restore(origin),
    )


def _coalesce(
    edges: Edges,
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, np.ndarray | None]:
    """Returns fresh sorted ends without repeats, their summed weights, and
    their first positions.
    """
    source, target = edges.source.cpu().numpy(), edges.target.cpu().numpy()
    weight = None
    if edges.weight is not None:
        weight = edges.weight.detach().cpu().numpy()
    key = source * edges.size[0] + target
    if np.all(key[1:] > key[:-1]):
        return source.copy(), target.copy(), weight, None

    key, order = _sort(key)
    first = np.flatnonzero(np.diff(key, prepend=-1))
    if weight is not None:
        weight = np.add.reduceat(weight[order], first)
    elif len(first) < len(key):
        weight = np.diff(first, append=len(key)).astype(np.float32)
    source, target = np.divmod(key[first], edges.size[0])
    return source, target, weight, order[first]


def _sort(key: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A stable sort with its order. NumPy sorts values several times faster
    than indices, so positions ride in the keys' spare bits.
    """
    bits = len(key).bit_length()
    if int(key.max(initial=0)).bit_length() + bits > 64:
        order = np.argsort(key, kind='stable')
        return key[order], order
    packed = key.view(np.uint64) << bits
    packed |= np.arange(len(key), dtype=np.uint64)
    packed.sort()
    return (
        (packed >> bits).view(np.int64),
        (packed & (2**bits - 1)).view(np.int64),
    )


def _triangle(high: np.ndarray, low: np.ndarray | int) -> np.ndarray:
    return (high * (high - 1) >> 1) + low


def _distinct(total: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draws distinct integers below :obj:`total`, and sorts them."""
    if 2 * count > total:
        return np.delete(np.arange(total), _distinct(total, total - count, rng))
    if 16 * count > total:
        drawn = np.zeros(total, dtype=bool)
        while lacking := count - np.count_nonzero(drawn):
            drawn[rng.integers(total, size=lacking)] = True
        return np.flatnonzero(drawn)
    out = np.empty(0, dtype=np.int64)
    while len(out) < count:
        out = np.sort(np.r_[out, rng.integers(total, size=count - len(out))])
        out = out[np.diff(out, prepend=-1) > 0]
    return out
