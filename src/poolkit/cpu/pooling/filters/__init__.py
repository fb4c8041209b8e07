"""Sliding statistics: windows one cell apart, along any axes, with cells to skip."""
