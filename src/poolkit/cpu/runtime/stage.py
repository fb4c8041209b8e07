"""One of the kernels of an operator that runs several, one after the other."""

from typing import NamedTuple

from poolkit.cpu.runtime.job import Plan


class Stage(NamedTuple):
    plans: list[Plan]
    """As those of an operator that is one kernel."""
    arrays: tuple[int, ...]
    """By their places among the problem's inputs, its outputs, and a workspace that all its stages share."""
    workspace: int = 0
    """The bytes of that which it writes."""
