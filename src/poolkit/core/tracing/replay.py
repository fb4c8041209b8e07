"""Tracing a plan, so that a function can make the same launch for other sizes.

Planning ends in a few calls that bind numbers to a kernel or to an allocation. Those are marked `replayed`.
While a plan is traced they are only written down, and the function then makes them with each size's numbers.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import is_dataclass
from functools import partial, wraps
from operator import is_
from typing import Any, ParamSpec, TypeVar, cast

from poolkit.core.tracing.python import INPUTS, Call, as_function
from poolkit.core.tracing.record import OPERATIONS, Guard, Record, Traced

P = ParamSpec("P")
T = TypeVar("T")

_record: ContextVar[Record | None] = ContextVar("record", default=None)


def replayed(function: Callable[P, T]) -> Callable[P, T]:
    """Marks a function that needs plain numbers. Its arguments hold traced ones only in tuples and lists."""

    @wraps(function, updated=())
    def call_or_record(*arguments: Any) -> Any:
        return function(*arguments) if _record.get() is None else Call(function, arguments)  # type: ignore[call-arg]

    return cast(Callable[P, T], call_or_record)


def deferred(value: T) -> Callable[[], T]:
    """For a `replayed` function, a way to get a whole problem or plan that costs nothing until it is used."""
    if (record := _record.get()) is None:
        return lambda: value
    return cast(Callable[[], T], Call(partial(_rebuilder, record, value), (INPUTS,)))


def pinned(value: T) -> T:
    """A copy of what is to be compiled in, with plain numbers in place of any traced ones."""
    return value if _record.get() is None else cast(T, mapped(value, Traced.pin))


def mapped(value: Any, change: Callable[[Traced], Any]) -> Any:
    """Nested tuples, lists, dictionaries and dataclasses, copied wherever they hold a traced number."""
    kind = type(value)
    if kind is Traced:
        return change(value)
    if issubclass(kind, tuple | list):
        items = [mapped(item, change) for item in value]
        return value if all(map(is_, items, value)) else getattr(kind, "_make", kind)(items)
    if kind is dict:
        items = [mapped(item, change) for item in value.values()]
        return value if all(map(is_, items, value.values())) else dict(zip(value, items, strict=True))
    if is_dataclass(kind) and (fields := mapped(vars(value), change)) is not vars(value):
        copy = object.__new__(kind)  # Its fields have been checked, and its `__init__` may take others.
        vars(copy).update(fields)
        return copy
    return value


def _rebuilder(record: Record, value: Any, inputs: Sequence[float]) -> Callable[[], Any]:
    kept: list[Any] = []

    def rebuild() -> Any:
        if not kept:
            kept.append(_rebuilt(record, value, inputs))
        return kept[0]

    return rebuild


def _rebuilt(record: Record, value: Any, inputs: Sequence[float]) -> Any:
    known = {traced.index: number for traced, number in zip(record.inputs, inputs, strict=True)}
    for entry in record.entries:
        if not isinstance(entry, Guard) and entry.operation is not None:
            operands = [known[x.index] if type(x) is Traced else x for x in entry.operands]
            known[entry.index] = OPERATIONS.get(entry.operation, entry.operation)(*operands)
    return mapped(value, lambda traced: known[traced.index])


def trace(plan: Callable[[list[Any]], T], inputs: Sequence[float]) -> Callable[[Sequence[float]], T | None]:
    """A function that gives what ``plan`` would for other inputs, or None if it would go another way."""
    record = Record()
    token = _record.set(record)
    try:
        result = plan([*map(record.input, inputs)])
    finally:
        _record.reset(token)
        record.close()
    return as_function(record, result)
