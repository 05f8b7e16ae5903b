"""Turns tables into graphs, and new rows into a model's inputs."""
