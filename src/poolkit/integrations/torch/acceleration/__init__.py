"""`accelerate`, which sends the pooling calls of a model to poolkit and leaves all else as it was."""
