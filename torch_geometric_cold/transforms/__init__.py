"""Transforms on :class:`Data` and :class:`HeteroData` graphs."""

from .cold_start_split import ColdStartSplit
from .consensus_target import ConsensusTarget
from .edge_noise import EdgeNoise
from .encode_features import EncodeFeatures
from .hide_modalities import HideModalities
from .high_order_proximity import HighOrderProximity
from .multi_hop_tokens import MultiHopTokens
from .soft_labels import SoftLabels

__all__ = [
    'ColdStartSplit',
    'ConsensusTarget',
    'EdgeNoise',
    'EncodeFeatures',
    'HideModalities',
    'HighOrderProximity',
    'MultiHopTokens',
    'SoftLabels',
]
