"""Scores for embeddings and predictions, and the cold-start report."""

from .baseline import FeaturesOnlyClassifier, ScaledFeatures
from .report import ColdStartReport, cold_start_report
from .scores import (
    accuracy_by_missing,
    clustering_scores,
    linear_probe,
    neighbor_auc,
)

__all__ = [
    'ColdStartReport',
    'FeaturesOnlyClassifier',
    'ScaledFeatures',
    'accuracy_by_missing',
    'clustering_scores',
    'cold_start_report',
    'linear_probe',
    'neighbor_auc',
]
