"""What the graph teaches: soft labels, and a consensus without labels."""
