"""The backward pass of the region-of-interest operators on a GPU."""
