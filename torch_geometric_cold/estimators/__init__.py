"""The estimators, which own the package's only training code."""

from torch_geometric_cold.estimators.classifier.estimator import (
    ColdStartClassifier,
)
from torch_geometric_cold.estimators.embedder.estimator import ColdStartEmbedder

__all__ = ['ColdStartClassifier', 'ColdStartEmbedder']
