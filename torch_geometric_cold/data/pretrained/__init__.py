"""Runs pretrained text and image models, and keeps their results on disk."""
