"""Transforms on :class:`Data` and :class:`HeteroData` graphs."""

from .cold_start_split import ColdStartSplit
from .edge_noise import EdgeNoise
from .hide_modalities import HideModalities
from .high_order_proximity import HighOrderProximity
from .multi_hop_tokens import MultiHopTokens

__all__ = [
    'ColdStartSplit',
    'EdgeNoise',
    'HideModalities',
    'HighOrderProximity',
    'MultiHopTokens',
]
