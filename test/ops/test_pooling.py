import pytest
import torch

from torch_geometric_cold.ops import (
    SparseMatrix,
    link_means,
    pooling,
    strongest,
    summed_entries,
    to_dense,
)

sparse = SparseMatrix.from_tensor


@pytest.mark.parametrize('layout', [sparse, torch.clone])
def test_means_leave_out_empty_cells(layout):
    nan = torch.nan
    links = sparse(torch.tensor([[1.0, 3, 0], [0, 0, 0], [0, 0, 2]]))
    x = torch.tensor([[4.0, nan], [0, 2], [1, nan]])
    expected = torch.tensor([[1.0, 2], [0, 0], [1, nan]])
    found = to_dense(link_means(links, layout(x)))
    torch.testing.assert_close(found, expected, equal_nan=True)


@pytest.mark.parametrize('seed', range(5))
def test_means_equal_the_dense_product(seed, monkeypatch):
    monkeypatch.setattr(pooling, 'PRODUCT_ENTRIES', 16)
    torch.manual_seed(seed)
    links, x = (torch.randn(size).relu() for size in ((20, 9), (9, 7)))
    expected = (links / links.sum(1, keepdim=True)).nan_to_num() @ x
    found = link_means(sparse(links), sparse(x)).to_dense()
    torch.testing.assert_close(found, expected)


def test_repeats_add_up_and_the_strongest_stay():
    row, col = torch.tensor([[1, 0, 0, 0, 0, 1], [2, 0, 1, 2, 0, 1]])
    value = torch.tensor([1.0, 2, 3, 1, 2, 0])
    found = strongest(summed_entries(row, col, value, (2, 3)), 2)
    assert found.to_dense().tolist() == [[4, 3, 0], [0, 0, 1]]
    assert found.ptr.tolist() == [0, 2, 3]
