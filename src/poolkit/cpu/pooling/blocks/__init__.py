"""Block reduction on the CPU: windows that lie side by side along any axes."""
