"""Means over the far ends of weighted links, in time linear in their values."""

import torch
from torch import Tensor

from torch_geometric_cold.utils import scramble, uneven_blocks

from .sparse import Matrix, SparseMatrix, map_values, stack_rows, stored_values

#: A sparse product is expanded to about this many entries at a time.
PRODUCT_ENTRIES = 2**22


def summed_entries(
    row: Tensor, col: Tensor, value: Tensor, shape: tuple[int, int]
) -> SparseMatrix:
    """Returns a matrix in which repeated entries have been added up."""
    width = max(shape[1], 1)
    keys, place = (row * width + col).unique(return_inverse=True)
    value = value.new_zeros(len(keys)).index_add(0, place, value)
    return SparseMatrix.from_entries(keys // width, keys % width, value, shape)


def strongest(links: SparseMatrix, count: int) -> SparseMatrix:
    """Keeps each row's largest entries, and no zeros. Every row breaks ties in
    the same random order of the columns, so similar rows stay similar.
    """
    dropped = links.value == 0
    if bool((links.ptr.diff() > count).any()):
        order = scramble(links.col + 1).argsort()
        for key in (-links.value.detach(), links.row):
            order = order[key[order].argsort(stable=True)]
        place = torch.arange(len(order), device=order.device)
        dropped[order] |= place - links.ptr[links.row] >= count
    return links.select_columns(links.col.masked_fill(dropped, -1), links.width)


def link_means(links: SparseMatrix, x: Matrix) -> Matrix:
    """Returns the weighted mean of the rows of :obj:`x` that each row of
    :obj:`links` names. NaN cells are left out, unless a column has no other.
    """
    links = links.with_value(links.value.to(stored_values(x).dtype))
    links = links.scale_rows(1 / links.sum_rows(links.value).clamp(min=1e-30))
    if not bool(stored_values(x).isnan().any()):
        return _product(links, x)
    total = _product(links, map_values(x, Tensor.nan_to_num))
    gaps = _product(links, map_values(x, lambda v: v.isnan().to(v.dtype)))
    known = 1 - stored_values(gaps)
    return map_values(
        total,
        lambda v: (v / known.clamp(min=1e-5)).where(known > 1e-5, torch.nan),
    )


def _product(links: SparseMatrix, x: Matrix) -> Matrix:
    if isinstance(x, Tensor):
        return links @ x

    def expand(part: SparseMatrix) -> SparseMatrix:
        found = x[part.col]
        value = found.value * part.value[found.row]
        return summed_entries(
            part.row[found.row], found.col, value, (len(part), x.width)
        )

    sizes = links.sum_rows(x.ptr.diff()[links.col])
    parts = uneven_blocks(sizes, PRODUCT_ENTRIES) or [slice(0, 0)]
    return stack_rows([expand(links[part]) for part in parts])
