"""Chains of a batch norm, an activation and pooling."""
