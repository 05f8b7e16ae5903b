"""The estimators, which own the package's only training code."""

from .classifier import ColdStartClassifier
from .embedder import ColdStartEmbedder

__all__ = ['ColdStartClassifier', 'ColdStartEmbedder']
