"""The link predictor: look-alikes vote, and a small model ranks."""
