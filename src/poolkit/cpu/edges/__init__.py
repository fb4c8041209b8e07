"""Image gradients, and their magnitude and phase, on the CPU."""
