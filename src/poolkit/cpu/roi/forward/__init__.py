"""The forward pass of the ROI operators on the CPU."""
