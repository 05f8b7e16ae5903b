"""The training loop, its runtime and its checkpoints."""
