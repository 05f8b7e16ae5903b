from collections.abc import Callable

import torch
from torch import Generator, Tensor

from .block_matrix import BlockMatrix


def principal_basis(
    x: BlockMatrix,
    size: int,
    generator: Generator,
    smooth: Callable[[Tensor], Tensor] | None = None,
    rounds: int = 2,
) -> Tensor:
    r"""Returns orthonormal columns that roughly span the leading eigenvectors
    of :math:`X^\top S X` for the centred :obj:`x`, where :obj:`smooth`
    applies :math:`S`. This is randomised subspace iteration.
    """
    basis = torch.randn(x.shape[1], size, generator=generator).to(x.device)
    for _ in range(rounds):
        image = x @ basis
        image = image - image.mean(0)
        if smooth is not None:
            image = smooth(image)
            image = image - image.mean(0)
        basis = orthonormalize(x.transposed_product(image))
    return basis


def orthonormalize(x: Tensor) -> Tensor:
    """Several times quicker than QR on a tall matrix. Directions that rounding
    alone would fill come out as zeros.
    """
    value, vector = torch.linalg.eigh((x.t() @ x).double())
    scale = torch.where(value > 1e-6 * value[-1], value.rsqrt(), 0.0)
    return x @ (vector * scale).flip(1).to(x.dtype)


def whitener(covariance: Tensor, damping: float) -> Tensor:
    """Returns a map that evens out the variances, each raised by a share of
    the largest so that noise is not blown up.
    """
    value, vector = torch.linalg.eigh(covariance.double())
    scale = (value.abs() + damping * value[-1] + 1e-12).rsqrt()
    return (vector * scale).to(covariance.dtype)
