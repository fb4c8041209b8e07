"""Pooling and block reduction: parameters, validation, output shape and the reference."""
