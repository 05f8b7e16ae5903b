"""What the graph teaches: soft labels, consensus, trust."""
