import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from .sparse import Edges, SparseMatrix

MAX_ENTRIES = 300_000_000
MAX_WORK = 10**11
BLOCK_ENTRIES = 2**22
# Measured: a sparse product costs this many dense ones for each term.
SPARSE_PENALTY = 24


def proximity(
    edges: Edges,
    order: int,
    normalize: bool,
    add_self_loops: bool,
    top_k: int | None,
) -> Edges:
    r"""Returns :math:`A A^\top A \cdots` with :obj:`order` factors, made a
    block of rows at a time on the CPU.
    """
    adj = _adjacency(edges, normalize, add_self_loops)
    pair = adj, adj.T.tocsr()
    factors = [pair[i % 2] for i in range(order)]
    num_nodes = edges.size[0]

    # The number of paths from a node bounds the entries in its row.
    paths = np.ones(num_nodes)
    for factor in reversed(factors):
        paths = (
            sp.csr_array(
                (np.ones(factor.nnz), factor.indices, factor.indptr),
                factor.shape,
            )
            @ paths
        )
    entries = np.minimum(paths, num_nodes)
    dense_cost = (order - 1) * adj.nnz / SPARSE_PENALTY + num_nodes / 4
    _check_size(factors, entries, np.minimum(paths, dense_cost).sum(), top_k)

    parts = []
    cuts = np.flatnonzero(np.diff(entries.cumsum() // BLOCK_ENTRIES)) + 1
    for start, end in zip([0, *cuts], [*cuts, num_nodes], strict=True):
        dense = paths[start:end].sum() > (end - start) * dense_cost
        multiply = _dense_rows if dense else _sparse_rows
        row, col, value = multiply(factors, slice(start, end), top_k)
        parts.append((row.add_(start), col, value))
    device = edges.source.device
    row, col, value = (
        torch.cat(part).to(device) for part in zip(*parts, strict=True)
    )
    if not (len(value) == 0 or bool(value.max().isfinite())):
        raise ValueError(
            f"The proximity of order {order} overflows "
            f"{value.dtype}. Pass 'normalize=True'"
        )
    return Edges(row, col.long(), value, edges.size)


def _adjacency(
    edges: Edges, normalize: bool, add_self_loops: bool
) -> sp.csr_array:
    row, col = (end.int().cpu().numpy() for end in edges[:2])
    value = edges.weight_or_ones().detach().cpu().numpy()
    adj = sp.csr_array((value, (row, col)), shape=edges.size)
    if add_self_loops:
        adj = adj + sp.diags_array((adj.diagonal() == 0).astype(adj.dtype))
    adj.eliminate_zeros()
    if normalize:
        adj.data /= np.sqrt(
            np.repeat(adj.sum(1), np.diff(adj.indptr))
            * adj.sum(0)[adj.indices].astype(float)
        )
    return adj


def _check_size(
    factors: list[sp.csr_array],
    entries: np.ndarray,
    work: float,
    top_k: int | None,
) -> None:
    size = np.minimum(entries, top_k or np.inf).sum()
    if size > MAX_ENTRIES and top_k is None:
        # Clustered graphs stay far below the bound, so multiply a few rows
        # and see by how much.
        marks = np.linspace(0, size, 34)[1:-1]
        rows = np.searchsorted(entries.cumsum(), marks)
        found = np.bincount(_sparse_rows(factors, rows, None)[0], minlength=32)
        size *= (found / entries[rows]).mean()
    if size > MAX_ENTRIES:
        raise ValueError(
            f"The proximity would hold about {size:,.0f} entries, and the "
            f"limit is {MAX_ENTRIES:,}. Pass a small 'top_k' to keep each "
            f"row's heaviest"
        )
    if work > MAX_WORK:
        raise ValueError(
            f"The proximity would take about {work:,.0f} products even with "
            f"'top_k', and the limit is {MAX_WORK:,}. Pass the graph to an "
            f"estimator as it is: they never build the proximity"
        )


def _sparse_rows(
    factors: list[sp.csr_array], rows: slice | np.ndarray, top_k: int | None
) -> tuple[Tensor, Tensor, Tensor]:
    block = factors[0][rows]
    for factor in factors[1:]:
        block = block @ factor
    matrix = _wrap(block)
    row, col, value = matrix.row, matrix.col, matrix.value
    if top_k is None:
        return row, col, value
    order = value.argsort(descending=True, stable=True)
    order = order[row[order].argsort(stable=True)]
    kept = order[torch.arange(len(row)) - matrix.ptr[row] < top_k]
    return row[kept], col[kept], value[kept]


def _dense_rows(
    factors: list[sp.csr_array], rows: slice, top_k: int | None
) -> tuple[Tensor, Tensor, Tensor]:
    block = torch.from_numpy(factors[0][rows].T.toarray(order='C'))
    for transposed in factors[:-1]:  # Each factor transposes the next.
        block = _wrap(transposed) @ block
    block = block.t().contiguous()
    if top_k is None:
        row, col = block.nonzero(as_tuple=True)
        return row, col, block[row, col]
    value, col = block.topk(min(top_k, block.size(1)))
    row, rank = value.nonzero(as_tuple=True)
    return row, col[row, rank], value[row, rank]


def _wrap(matrix: sp.csr_array) -> SparseMatrix:
    return SparseMatrix(
        torch.from_numpy(matrix.indptr).long(),
        torch.from_numpy(matrix.indices).long(),
        torch.from_numpy(matrix.data),
        matrix.shape[1],
    )
