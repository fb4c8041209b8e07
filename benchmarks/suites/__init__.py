"""Each suite is a function from the command line's options to results, which it yields as they come."""
