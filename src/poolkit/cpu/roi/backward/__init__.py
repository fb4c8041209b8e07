"""The gradient of the ROI operators on the CPU."""
