"""Sparse products, propagation and linear algebra on tensors."""

from .block_matrix import BlockMatrix
from .dense import grouped_linear, linear
from .linalg import orthonormalize, principal_basis, whitener
from .pooling import link_means, strongest, summed_entries
from .proximity import proximity
from .rewire import rewire
from .sparse import (
    Edges,
    Matrix,
    SparseMatrix,
    as_matrix,
    map_values,
    stored_values,
    take_rows,
    to_dense,
)
from .undirected import normalize_path, symmetrize
from .view import View, hop_mass, hop_means, mean_over

__all__ = [
    'BlockMatrix',
    'Edges',
    'Matrix',
    'SparseMatrix',
    'View',
    'as_matrix',
    'grouped_linear',
    'hop_mass',
    'hop_means',
    'linear',
    'link_means',
    'map_values',
    'mean_over',
    'normalize_path',
    'orthonormalize',
    'principal_basis',
    'proximity',
    'rewire',
    'stored_values',
    'strongest',
    'summed_entries',
    'symmetrize',
    'take_rows',
    'to_dense',
    'whitener',
]
