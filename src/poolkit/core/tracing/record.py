"""Numbers that record the arithmetic done with them.

Code that was written for plain numbers runs on traced ones unchanged. The record then holds all that the code
did with them, so it gives the same results for any other inputs that pass its guards:

- Arithmetic adds an **operation**.
- A branch on a traced number adds a **guard**, which says which way the branch went.
- Any other use, such as `range`, an index, a hash or NumPy, **pins** the number: a guard demands this value.

So careless code is still right. It only gets a record that fits fewer sizes.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from poolkit.core.tracing import bounds
from poolkit.core.tracing.bounds import UNKNOWN, Bounds

#: The operations that have a name. Any other is a function of numbers.
OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    "least": min,
    "most": max,
    "where": lambda condition, a, b: a if condition else b,
}
_COMPARISONS = ("<", "<=", "==", "!=")
_SYMMETRIC = ("+", "*", "&", "|", "^", "==", "!=")
#: The second operand that leaves an integer as it is.
_NEUTRAL = {"+": 0, "-": 0, "*": 1, "//": 1, "<<": 0, ">>": 0}


def _binary(operation: Any, swapped: bool = False) -> Callable[["Traced", Any], Any]:
    def method(self: "Traced", other: Any) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        return apply(operation, (other, self) if swapped else (self, other))

    return method


class Traced:
    """An input of a record if ``operation`` is None, and otherwise the result of one operation."""

    __slots__ = "bounds", "index", "operands", "operation", "record", "type", "value"

    def __init__(self, record: "Record", value: Any, operation: Any, operands: Sequence[Any]) -> None:
        self.record = record
        self.value = value
        self.type: type = type(value)
        self.operation = operation
        self.operands = operands
        self.bounds: Bounds = (0, 1) if self.type is bool else UNKNOWN
        self.index = len(record.entries)
        record.entries.append(self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance` answer as it would for the plain number."""
        return self.type

    __add__, __radd__ = _binary("+"), _binary("+", swapped=True)
    __sub__, __rsub__ = _binary("-"), _binary("-", swapped=True)
    __mul__, __rmul__ = _binary("*"), _binary("*", swapped=True)
    __truediv__, __rtruediv__ = _binary("/"), _binary("/", swapped=True)
    __floordiv__, __rfloordiv__ = _binary("//"), _binary("//", swapped=True)
    __mod__, __rmod__ = _binary("%"), _binary("%", swapped=True)
    __pow__, __rpow__ = _binary(pow), _binary(pow, swapped=True)
    __lshift__, __rlshift__ = _binary("<<"), _binary("<<", swapped=True)
    __rshift__, __rrshift__ = _binary(">>"), _binary(">>", swapped=True)
    __and__ = __rand__ = _binary("&")
    __or__ = __ror__ = _binary("|")
    __xor__ = __rxor__ = _binary("^")
    __lt__, __gt__ = _binary("<"), _binary("<", swapped=True)
    __le__, __ge__ = _binary("<="), _binary("<=", swapped=True)
    __eq__, __ne__ = _binary("=="), _binary("!=")

    def __neg__(self) -> Any:
        return self * -1

    def __invert__(self) -> Any:
        return -1 - self

    def __abs__(self) -> Any:
        return apply("most", (self, -self))

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __floor__(self) -> Any:
        return apply(math.floor, (self,))

    def __ceil__(self) -> Any:
        return apply(math.ceil, (self,))

    def __round__(self) -> Any:
        return apply(round, (self,))

    def bit_length(self) -> Any:
        return apply(int.bit_length, (self,))

    def __bool__(self) -> bool:
        condition: Any = _settled(self if self.type is bool else self != 0)
        return bool(condition.record.guard(condition) if type(condition) is Traced else condition)

    def pin(self) -> Any:
        """The plain value, which the record demands from now on."""
        if self == self.value:
            self.bounds = self.value, self.value
        return self.value

    def __getattr__(self, name: str) -> Any:
        """The plain number's other methods, such as ``is_integer``."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.pin(), name)

    def __index__(self) -> int:
        return operator.index(self.pin())

    def __int__(self) -> int:
        return int(self.pin())

    def __float__(self) -> float:
        return float(self.pin())

    def __hash__(self) -> int:
        return hash(self.pin())

    def __repr__(self) -> str:
        return repr(self.pin())

    def __format__(self, spec: str) -> str:
        return format(self.pin(), spec)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.asarray(self.pin(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*(x.pin() if type(x) is Traced else x for x in operands), **options)


class Guard(NamedTuple):
    condition: Traced
    holds: bool

    @property
    def limits(self) -> Traced | None:
        """The integer that it compares with a constant, if that integer's bounds now say all that it does."""
        operation, operands = self.condition.operation, self.condition.operands
        traced = [operand for operand in operands if type(operand) is Traced]
        if operation not in _COMPARISONS or len(traced) > 1 or not all(map(_is_integer, operands)):
            return None
        answers = bounds.of(operation, [*map(_bounds_of, operands)])
        return traced[0] if answers == (self.holds, self.holds) else None


class Record:
    """The inputs, operations and guards of one run, in order. An entry counts on the guards before it."""

    def __init__(self) -> None:
        self.entries: list[Traced | Guard] = []
        self.inputs: list[Traced] = []
        self.is_closed = False
        self._known: dict[tuple[Any, ...], Traced] = {}

    def input(self, value: float) -> Any:
        self.inputs.append(Traced(self, value, None, ()))
        return self.inputs[-1]

    def guard(self, condition: Traced) -> bool:
        holds = bool(condition.value)
        self.entries.append(Guard(condition, holds))
        condition.bounds = holds, holds
        if condition.operation in _COMPARISONS and all(map(_is_integer, condition.operands)):
            narrowed = bounds.given(condition.operation, holds, *map(_bounds_of, condition.operands))
            for operand, within in zip(condition.operands, narrowed, strict=True):
                if type(operand) is Traced:
                    operand.bounds = within
        return holds

    def operation(self, operation: Any, operands: Sequence[Any]) -> Any:
        """The result: an earlier one if there is one, and a plain number if it can have only one value."""
        key = operation, *[x.index if type(x) is Traced else (type(x), x) for x in operands]
        if (known := self._known.get(key)) is not None:
            return _settled(known)
        value = OPERATIONS.get(operation, operation)(*map(_value_of, operands))
        is_integral = all(map(_is_integer, operands))
        within = bounds.of(operation, [*map(_bounds_of, operands)]) if is_integral else UNKNOWN
        if within[0] == within[1]:
            return value
        if operation in ("least", "most", "where"):
            # At another size the other operand may be chosen, so the result has the wider of their types.
            value = max(map(_type_of, operands[-2:]), key=(bool, int, float).index)(value)
        result = self._known[key] = Traced(self, value, operation, operands)
        if result.type is int:
            result.bounds = within
        return result

    def close(self) -> None:
        """After this, a traced number that was kept somewhere raises an error in place of a stale value."""
        self.is_closed = True
        self._known.clear()

    def needed_by(self, results: Sequence[Any]) -> list[Traced | Guard]:
        """The guards, and the operations that they or the results depend on."""
        needed = {x.index for x in results if type(x) is Traced}
        kept = []
        for entry in reversed(self.entries):
            if isinstance(entry, Guard):
                needed.add(entry.condition.index)
            elif entry.index in needed:
                needed.update(x.index for x in entry.operands if type(x) is Traced)
            else:
                continue
            kept.append(entry)
        return kept[::-1]


def apply(operation: Any, operands: Sequence[Any]) -> Any:
    """The result of one of `OPERATIONS`, or of a pure function, on numbers of which any may be traced."""
    operands = [x.item() if isinstance(x, np.generic) else _settled(x) for x in operands]
    if operation in _SYMMETRIC and type(operands[0]) is not Traced:
        operands.reverse()
    for operand in operands:
        if type(operand) is Traced:
            shortcut = _shortcut(operation, operands)
            return operand.record.operation(operation, operands) if shortcut is None else shortcut
    return OPERATIONS.get(operation, operation)(*operands)


def _shortcut(operation: Any, operands: Sequence[Any]) -> Any:
    """The result if it takes no operation, and otherwise None."""
    a, b = operands[0], operands[-1]
    if operation == "where":
        if type(a) is not Traced:
            return operands[1] if a else b
        return b if operands[1] is b else None
    if not (isinstance(operation, str) and _type_of(a) is int and _type_of(b) is int):
        return None
    if type(b) is int and _NEUTRAL.get(operation) == b:
        return a
    if a is b and operation in ("-", "least", "most", *_COMPARISONS):
        return a if operation in ("least", "most") else OPERATIONS[operation](0, 0)
    if operation in ("least", "most"):
        for lower, higher in (a, b), (b, a):
            if _bounds_of(lower)[1] <= _bounds_of(higher)[0]:
                return lower if operation == "least" else higher
    return None


def _settled(number: Any) -> Any:
    """A plain number in place of a traced one that the guards so far leave only one value."""
    if type(number) is not Traced:
        return number
    if number.bounds[0] == number.bounds[1]:
        return number.value
    assert not number.record.is_closed, "a traced size was kept after its plan was made"
    return number


def _value_of(number: Any) -> Any:
    return number.value if type(number) is Traced else number


def _type_of(number: Any) -> type:
    return number.type if type(number) is Traced else type(number)


def _is_integer(number: Any) -> bool:
    return _type_of(number) in (int, bool)


def _bounds_of(number: Any) -> Bounds:
    return number.bounds if type(number) is Traced else (number, number)
