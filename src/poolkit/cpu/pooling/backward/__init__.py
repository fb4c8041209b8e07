"""The backward passes of pooling."""
