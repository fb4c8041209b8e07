"""The region-of-interest operators on the CPU."""
