"""The one path from a matrix of raw values to the input of a model."""

from .encoder import FeatureEncoder

__all__ = ['FeatureEncoder']
