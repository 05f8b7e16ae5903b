"""The estimators, and the recipes by which they train."""

from .classifier.estimator import ColdStartClassifier
from .embedder.estimator import ColdStartEmbedder
from .embedder.recipe import CoCoMGRecipe
from .link_predictor.estimator import ColdStartLinkPredictor
from .link_predictor.recipe import LinkRecipe
from .regressor.estimator import ColdStartRegressor
from .supervised.recipe import NTSFormerRecipe

__all__ = [
    'CoCoMGRecipe',
    'ColdStartClassifier',
    'ColdStartEmbedder',
    'ColdStartLinkPredictor',
    'ColdStartRegressor',
    'LinkRecipe',
    'NTSFormerRecipe',
]
