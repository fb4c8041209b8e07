"""Image gradients, and their magnitude and phase: parameters, validation and the reference."""
