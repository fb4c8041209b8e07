"""The range of values that an operation on integers can give, from the ranges of its operands.

A comparison whose answer follows from the ranges needs no guard. That removes most of the checks which
validation and planning make again and again.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

#: The lowest and the highest value, both included.
Bounds: TypeAlias = tuple[Any, Any]

UNKNOWN: Bounds = -math.inf, math.inf
_TRUE, _FALSE, _EITHER = (1, 1), (0, 0), (0, 1)


def of(operation: Any, operands: Sequence[Bounds]) -> Bounds:
    if operation == "where":
        _, (low, high), (other_low, other_high) = operands
        return min(low, other_low), max(high, other_high)
    if not isinstance(operation, str):
        return UNKNOWN
    (low, high), (other_low, other_high) = operands
    match operation:
        case "+":
            return low + other_low, high + other_high
        case "-":
            return low - other_high, high - other_low
        case "*":
            corners = [a and b and a * b for a in (low, high) for b in (other_low, other_high)]
            return min(corners), max(corners)
        case "//" if other_low > 0:
            corners = [_quotient(a, b) for a in (low, high) for b in (other_low, other_high)]
            return min(corners), max(corners)
        case "%" if other_low > 0:
            return 0, other_high - 1
        case "&" | "|" | "^" if min(low, other_low) >= 0:
            return 0, min(high, other_high) if operation == "&" else high + other_high
        case ">>" | "<<" if low >= 0:
            return (0, high) if operation == ">>" else (low, math.inf)
        case "least":
            return min(low, other_low), min(high, other_high)
        case "most":
            return max(low, other_low), max(high, other_high)
        case "<":
            return _TRUE if high < other_low else _FALSE if low >= other_high else _EITHER
        case "<=":
            return _TRUE if high <= other_low else _FALSE if low > other_high else _EITHER
        case "==" | "!=":
            are_equal = low == high == other_low == other_high
            if are_equal or high < other_low or other_high < low:
                return _TRUE if are_equal == (operation == "==") else _FALSE
            return _EITHER
    return UNKNOWN


def _quotient(dividend: Any, divisor: Any) -> Any:
    """The floor, or its limit if either is unbounded."""
    if abs(dividend) == math.inf:
        return dividend
    return -(dividend < 0) if divisor == math.inf else dividend // divisor


def given(comparison: str, holds: bool, a: Bounds, b: Bounds) -> tuple[Bounds, Bounds]:
    """The ranges of two integers, once it is known whether a comparison between them holds."""
    if comparison in ("==", "!="):
        if holds == (comparison == "=="):
            both = max(a[0], b[0]), min(a[1], b[1])
            return both, both
        return _without(a, b), _without(b, a)
    if not holds:
        b, a = given("<=" if comparison == "<" else "<", True, b, a)
        return a, b
    gap = int(comparison == "<")
    return (a[0], min(a[1], b[1] - gap)), (max(b[0], a[0] + gap), b[1])


def _without(bounds: Bounds, excluded: Bounds) -> Bounds:
    low, high = bounds
    return low + (excluded == (low, low)), high - (excluded == (high, high))
