"""Scores, baselines that use no graph, and the reports."""

from .baseline import FeaturesOnlyClassifier, FeaturesOnlyRegressor
from .features import ScaledFeatures
from .links import LinkReport, link_report, ranking_scores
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
    'FeaturesOnlyRegressor',
    'LinkReport',
    'ScaledFeatures',
    'accuracy_by_missing',
    'clustering_scores',
    'cold_start_report',
    'linear_probe',
    'link_report',
    'neighbor_auc',
    'ranking_scores',
]
