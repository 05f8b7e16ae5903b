"""Checks, memory, random streams and files: nothing about graphs."""

from .checks import (
    cpu_by_default,
    require_at_least,
    require_choice,
    require_share,
)
from .memory import (
    allocate,
    blocks,
    gather,
    move,
    move_all,
    nonzero_positions,
    require_memory,
    uneven_blocks,
)
from .sampling import (
    SAMPLE_SIZE,
    dropout,
    fork_generator,
    hide_modalities,
    make_generator,
    sample_rows,
    scramble,
)

__all__ = [
    'SAMPLE_SIZE',
    'scramble',
    'move',
    'uneven_blocks',
    'move_all',
    'allocate',
    'fork_generator',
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
    'nonzero_positions',
]
