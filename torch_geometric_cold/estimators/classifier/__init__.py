"""The classifier: its recipes, network and objective."""
