"""Sparse products, propagation and linear algebra on tensors."""

from .dense import CPU_HAS_BFLOAT16, grouped_linear, linear
from .linalg import principal_basis, whitener
from .proximity import proximity
from .rewire import rewire
from .sparse import (
    Edges,
    Matrix,
    SparseMatrix,
    as_matrix,
    concat,
    count_nonzero,
    stack_rows,
    to_dense,
)
from .view import View, hop_mass, hop_means, mean_over

__all__ = [
    'CPU_HAS_BFLOAT16',
    'Edges',
    'Matrix',
    'SparseMatrix',
    'View',
    'as_matrix',
    'concat',
    'count_nonzero',
    'grouped_linear',
    'hop_mass',
    'hop_means',
    'linear',
    'mean_over',
    'principal_basis',
    'proximity',
    'rewire',
    'stack_rows',
    'to_dense',
    'whitener',
]
