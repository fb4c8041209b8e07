"""A batch norm, an activation and pooling, run as one."""
