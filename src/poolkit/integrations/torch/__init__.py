"""What `poolkit.torch` is made of."""
