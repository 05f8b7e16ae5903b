"""Graph maths on tensors, for the package's own use."""

from .checks import (
    cpu_by_default,
    require_at_least,
    require_choice,
    require_share,
)
from .dense import CPU_HAS_BFLOAT16, grouped_linear, linear
from .linalg import principal_basis, whitener
from .memory import allocate, blocks, gather, require_memory, true_positions
from .proximity import proximity
from .rewire import rewire
from .sampling import dropout, hide_modalities, make_generator, sample_rows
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
    'allocate',
    'as_matrix',
    'blocks',
    'concat',
    'count_nonzero',
    'cpu_by_default',
    'dropout',
    'gather',
    'grouped_linear',
    'hide_modalities',
    'hop_mass',
    'hop_means',
    'linear',
    'make_generator',
    'mean_over',
    'principal_basis',
    'proximity',
    'require_at_least',
    'require_choice',
    'require_memory',
    'require_share',
    'rewire',
    'sample_rows',
    'stack_rows',
    'to_dense',
    'true_positions',
    'whitener',
]
