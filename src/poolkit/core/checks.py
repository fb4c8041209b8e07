"""Argument checks whose errors name the argument, the value and the rule."""

import numbers
import operator
from collections.abc import Collection, Sequence
from typing import Any, TypeVar

import numpy as np

from poolkit.core import sizes
from poolkit.core.errors import BadTypeError, BadValueError

T = TypeVar("T")

#: The largest window, stride, dilation, padding or requested output size along one axis.
MAX_PARAMETER = 2**24

_FLOAT32 = np.finfo(np.float32)


def integer(name: str, value: Any, lowest: int, highest: int = MAX_PARAMETER) -> int:
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, numbers.Integral)):
        raise BadTypeError(f"{name}={value!r} must be an integer")
    number = value if isinstance(value, int) else operator.index(value)  # A traced size stays one.
    if not lowest <= number <= highest:
        raise BadValueError(f"{name}={number} must lie between {lowest} and {highest}")
    return number


def sequence(value: Any) -> tuple[Any, ...] | None:
    """The items of a list, tuple or 1-D array; None for anything else."""
    if isinstance(value, tuple | list):
        return tuple(value)
    if isinstance(value, np.ndarray) and value.ndim == 1:
        return tuple(value.tolist())
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return tuple(value)
    return None


def per_axis(name: str, value: Any, lowest: int, rank: int = 2) -> tuple[int, ...]:
    """An integer for each spatial axis, from one for all or one for each."""
    items = sequence(value)
    if items is None:
        return (integer(name, value, lowest),) * rank
    if len(items) not in (1, rank):
        each = ("a 1-tuple", "a (height, width) pair", "a (depth, height, width) triple")[rank - 1]
        raise BadValueError(f"{name}={value!r} must be an integer or {each}")
    return tuple(integer(f"{name}[{i}]", items[i % len(items)], lowest) for i in range(rank))


def positive_float32(name: str, value: Any) -> float:
    """A positive number, rounded to the float32 that every device will use."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise BadTypeError(f"{name}={value!r} must be a number")
    if value < float(_FLOAT32.tiny) or not value <= float(_FLOAT32.max):
        raise BadValueError(f"{name}={value!r} must be positive, finite and within the range of float32")
    return sizes.float32(value if isinstance(value, float) else float(value))


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_ | numbers.Integral) or value not in (0, 1):
        raise BadTypeError(f"{name}={value!r} must be True or False")
    return bool(value)


def choice(name: str, value: Any, options: Collection[str]) -> str:
    if isinstance(value, str) and value in options:
        return value
    error = BadValueError if isinstance(value, str) else BadTypeError
    raise error(f"{name}={value!r} must be one of {', '.join(map(repr, options))}")


def instance(name: str, value: Any, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise BadTypeError(f"{name} must be a {kind.__name__}, not {value!r:.80}")
    return value


def normalise(frozen: object, **fields: object) -> None:
    """Replace fields of a frozen dataclass, from its ``__post_init__``, by their checked forms."""
    for name, value in fields.items():
        object.__setattr__(frozen, name, value)
