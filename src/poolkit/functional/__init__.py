"""Arrays in, arrays out: normalise the arguments, look up a configured kernel, run it."""
