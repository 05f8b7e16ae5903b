"""Checks, memory, random streams and files: nothing about graphs."""

from .checks import (
    cpu_by_default,
    require_at_least,
    require_choice,
    require_share,
)
from .memory import allocate, blocks, gather, require_memory, true_positions
from .sampling import dropout, hide_modalities, make_generator, sample_rows

__all__ = [
    'allocate',
    'blocks',
    'cpu_by_default',
    'dropout',
    'gather',
    'hide_modalities',
    'make_generator',
    'require_at_least',
    'require_choice',
    'require_memory',
    'require_share',
    'sample_rows',
    'true_positions',
]
