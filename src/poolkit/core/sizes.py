"""Arithmetic on sizes that does not branch."""

from typing import TypeVar

Number = TypeVar("Number", int, float)


def least(*numbers: Number) -> Number:
    return min(numbers)


def most(*numbers: Number) -> Number:
    return max(numbers)


def where(condition: bool, if_true: Number, if_false: Number) -> Number:
    return if_true if condition else if_false
