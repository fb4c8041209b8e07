"""The region-of-interest operators on a GPU."""
