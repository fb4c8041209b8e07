"""Image gradients, and their magnitude and phase, on a GPU."""
