"""Integer arithmetic that planning needs everywhere."""


def floor_power_of_two(number: int) -> int:
    return 1 << max(number, 1).bit_length() - 1


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)
