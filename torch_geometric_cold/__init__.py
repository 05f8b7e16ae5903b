"""Embeds and classifies nodes that have no edges yet."""

from .estimators import ColdStartClassifier, ColdStartEmbedder

__version__ = '0.1.0'

__all__ = ['ColdStartClassifier', 'ColdStartEmbedder', '__version__']
