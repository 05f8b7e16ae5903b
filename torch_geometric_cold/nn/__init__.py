"""The two models and their losses: tensors in, tensors out."""

from .cocomg import CoCoMG
from .losses import correlation_loss, local_structure_loss, teaching_loss
from .ntsformer import NTSFormer, NTSFormerOutput

__all__ = [
    'CoCoMG',
    'NTSFormer',
    'NTSFormerOutput',
    'correlation_loss',
    'local_structure_loss',
    'teaching_loss',
]
