from collections.abc import Callable

import torch
from torch import Generator, Tensor

from .sparse import Matrix


def principal_basis(
    x: Matrix,
    size: int,
    generator: Generator,
    smooth: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    r"""Returns orthonormal columns that roughly span the leading eigenvectors
    of :math:`X^\top S X`, where :obj:`smooth` applies :math:`S`.
    """
    transposed = x.t()
    basis = torch.randn(x.shape[1], size, generator=generator).to(x.device)
    for _ in range(2):
        image = x @ basis
        image = image if smooth is None else smooth(image)
        basis = torch.linalg.qr(transposed @ image).Q.contiguous()
    return basis


def whitener(covariance: Tensor) -> Tensor:
    """Returns a map that evens out the variances, damped by half the largest
    so that noise is not blown up.
    """
    value, vector = torch.linalg.eigh(covariance.double())
    scale = (value.abs() + 0.5 * value[-1] + 1e-12).rsqrt()
    return (vector * scale).to(covariance.dtype)
