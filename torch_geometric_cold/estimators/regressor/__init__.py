"""The regressor."""
