"""What runs on each node, and the orders that it takes."""
