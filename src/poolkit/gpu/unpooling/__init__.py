"""Max unpooling on a GPU."""
