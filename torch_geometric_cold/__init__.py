"""Embeds, classifies and links nodes that have no edges yet."""

from .estimators import (
    CoCoMGRecipe,
    ColdStartClassifier,
    ColdStartEmbedder,
    ColdStartLinkPredictor,
    ColdStartRegressor,
    LinkRecipe,
    NTSFormerRecipe,
)
from .training.recipe import Recipe

__version__ = '0.3.0'

__all__ = [
    'CoCoMGRecipe',
    'ColdStartClassifier',
    'ColdStartEmbedder',
    'ColdStartLinkPredictor',
    'ColdStartRegressor',
    'LinkRecipe',
    'NTSFormerRecipe',
    'Recipe',
    '__version__',
]
