"""The arithmetic of pooling on a GPU, apart from any schedule. ``lanes.cl`` states the protocol."""
