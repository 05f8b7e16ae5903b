"""The one path from raw columns to the input of a model."""
