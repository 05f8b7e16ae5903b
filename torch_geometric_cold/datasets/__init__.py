"""Readers of public data, and a synthetic graph."""

from .catalog import load_dataset
from .multimodal import MultimodalDataset
from .multiplex import MultiplexDataset
from .relational import RelationalDataset
from .single_view import SingleViewDataset
from .synthetic import synthetic_graph
from .wordnet import WordNetDataset

__all__ = [
    'MultimodalDataset',
    'MultiplexDataset',
    'RelationalDataset',
    'SingleViewDataset',
    'WordNetDataset',
    'load_dataset',
    'synthetic_graph',
]
