"""Arithmetic on sizes that takes no branch.

A planner runs once for a whole class of sizes, on traced numbers (see `poolkit.core.tracing.record`). Each
branch on a size splits the class, and `min` and `max` are branches. These functions are not. Operators,
`abs`, `divmod`, `math.floor`, `math.ceil`, `round` and `bit_length` are traced as they are.
"""

import math
import struct
from collections.abc import Callable
from functools import reduce, wraps
from typing import Any, TypeVar, cast

from poolkit.core.tracing.record import Traced, apply

N = TypeVar("N", int, float)
F = TypeVar("F", bound=Callable[..., Any])


def least(*numbers: N) -> N:
    return cast(N, _fold("least", numbers)) if Traced in map(type, numbers) else min(numbers)


def most(*numbers: N) -> N:
    return cast(N, _fold("most", numbers)) if Traced in map(type, numbers) else max(numbers)


def _fold(operation: Any, numbers: tuple[Any, ...]) -> Any:
    return reduce(lambda a, b: apply(operation, (a, b)), numbers)


def clamp(number: N, lowest: N, highest: N) -> N:
    """``lowest`` wins if the two cross."""
    return most(least(number, highest), lowest)


def where(condition: Any, a: N, b: N) -> N:
    """``a if condition else b``. Join conditions with ``&`` and ``|``, since ``and`` and ``or`` branch."""
    if type(condition) is Traced:
        return cast(N, apply("where", (condition, a, b)))
    return a if condition else b


def gcd(*numbers: int) -> int:
    return cast(int, _fold(math.gcd, numbers)) if Traced in map(type, numbers) else math.gcd(*numbers)


def operation(function: F) -> F:
    """Makes a pure function from numbers to a number one traced operation, whatever it does inside.

    An export with run-time sizes can use only those that it knows how to write as machine code.
    """

    @wraps(function)
    def traced(*numbers: Any) -> Any:
        return apply(function, numbers) if Traced in map(type, numbers) else function(*numbers)

    return cast(F, traced)


isqrt = operation(math.isqrt)


@operation
def float32(number: float) -> float:
    """The nearest float32."""
    return cast(float, struct.unpack("f", struct.pack("f", number))[0])
