import torch

from torch_geometric_cold.ops import BlockMatrix, SparseMatrix
from torch_geometric_cold.utils import dropout, hide_modalities


def test_sparse_matrix_follows_dense_maths(device):
    dense = (torch.randn(7, 5) * (torch.rand(7, 5) < 0.4)).to(device)
    matrix, rows = (
        SparseMatrix.from_tensor(dense),
        torch.tensor([6, 0, 6], device=device),
    )
    assert torch.equal(matrix[rows].to_dense(), dense[rows])
    assert torch.equal(matrix.t().to_dense(), dense.t())
    assert torch.equal(
        BlockMatrix([matrix, dense]).to_dense(), dense.repeat(1, 2)
    )

    weight = torch.randn(5, 3, device=device, requires_grad=True)
    grads = [
        torch.autograd.grad((x @ weight).square().sum(), weight)
        for x in (matrix, dense)
    ]
    torch.testing.assert_close(*grads)


def test_dropout_is_unbiased(device):
    out = dropout(torch.ones(400, 251, device=device), 0.3, None)
    assert abs((out == 0).float().mean() - 0.3) < 0.01
    assert abs(out.mean() - 1) < 0.01


def test_hiding_spares_one_modality():
    missing = torch.tensor([[False, False], [True, False], [True, True]])
    hidden = hide_modalities(missing.repeat(100, 1), 1.0, None)
    assert hidden.sum(1).tolist() == [1, 1, 2] * 100
    assert not hidden[1::3, 1].any()


def test_products_read_spaced_rows(device):
    dense = (torch.randn(7, 5) * (torch.rand(7, 5) < 0.4)).to(device)
    table = torch.randn(5, 3, 4, device=device)
    for x in (table[:, 2], table[:, 1, 2:], table[:, 0, :3], table[:, :, 0]):
        torch.testing.assert_close(
            SparseMatrix.from_tensor(dense) @ x, dense @ x
        )
