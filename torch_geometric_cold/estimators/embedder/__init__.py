"""The embedder: its recipes, network and objective."""
