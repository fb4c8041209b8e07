"""The schedule that reduces a tile in local memory, one axis at a time."""
