"""The arithmetic of every reduction on the CPU, apart from any schedule. `base` has the protocol."""
