"""What the coordinator asks of all nodes, and how it judges their answers."""
