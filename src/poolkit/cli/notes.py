"""Telling the user what a command that succeeds could not keep, or left out."""

import sys


def note(text: str) -> None:
    print(f"poolkit: note: {text}", file=sys.stderr)
