"""Integer arithmetic that planning needs everywhere. It takes no branch, so it suits traced sizes."""

from poolkit.core.sizes import most


def ceil_div(a: int, b: int) -> int:
    """``b`` must be positive."""
    return (a + (b - 1)) // b


def round_up(number: int, multiple: int) -> int:
    return ceil_div(number, multiple) * multiple


def floor_power_of_two(number: int) -> int:
    return 1 << most(number, 1).bit_length() - 1
