"""``python -m poolkit``."""

from poolkit.cli import main

main()
