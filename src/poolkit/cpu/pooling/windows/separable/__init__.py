"""Pooling one axis after the other, through a small band of scratch. `band` describes a tile."""
