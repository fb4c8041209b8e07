"""The backward passes of pooling on a GPU."""
