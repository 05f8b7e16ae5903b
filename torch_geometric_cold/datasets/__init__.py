"""Readers of public data, and a synthetic graph."""

from .multimodal import MultimodalDataset
from .multiplex import MultiplexDataset
from .synthetic import synthetic_graph

__all__ = ['MultimodalDataset', 'MultiplexDataset', 'synthetic_graph']
