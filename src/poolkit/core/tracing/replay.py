"""Tracing a plan, so that its record can make the same launch for other sizes.

Planning ends in a few calls that bind numbers to a kernel or to an allocation. While a plan is traced those
are only written down, and a replay then makes them with each size's numbers. An unseen size finds the
processor's caches cold, where each Python function costs microseconds. So the usual launches are built from
`bound` and `packed` alone, which run no Python.
"""

import struct
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import is_dataclass
from functools import partial, wraps
from operator import is_
from typing import Any, NamedTuple, ParamSpec, TypeAlias, TypeVar, cast

from poolkit.core.tracing.record import OPERATIONS, Guard, Record, Traced

P = ParamSpec("P")
T = TypeVar("T")

#: Values with their formats for `struct`.
Fields: TypeAlias = Sequence[tuple[str, Any]]

_record: ContextVar[Record | None] = ContextVar("record", default=None)


class Call(NamedTuple):
    """Stands for the result of a call that a replay is to make. It can only be passed on to another."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class Packed(NamedTuple):
    """Stands for the result of `packed`."""

    fields: Fields


def replayed(function: Callable[P, T]) -> Callable[P, T]:
    """Marks a function that needs plain numbers. Its arguments hold traced ones only in tuples and lists."""

    @wraps(function, updated=())
    def call_or_record(*arguments: Any) -> Any:
        return function(*arguments) if _record.get() is None else Call(function, arguments)  # type: ignore[call-arg]

    return cast(Callable[P, T], call_or_record)


def bound(function: Callable[..., T], *arguments: Any) -> Callable[..., T]:
    """A `replayed` partial function."""
    return _partial(function, *arguments)


_partial: Callable[..., Callable[..., Any]] = replayed(partial)
#: A list of a launch's own, in which it can remember things from call to call.
memory: Callable[..., list[Any]] = replayed(list)


def packed(fields: Fields) -> bytearray:
    """The values with no padding. A traced one is a ``q``, ``i``, ``I``, ``d`` or ``f``.

    A ``q`` may also be given without its sign.
    """
    return pack(fields) if _record.get() is None else cast(bytearray, Packed(fields))


def pack(fields: Fields) -> bytearray:
    values = [value - 2**64 if code == "q" and value >= 2**63 else value for code, value in fields]
    return bytearray(struct.pack("=" + "".join(code for code, _ in fields), *values))


def deferred(value: T) -> Callable[[], T]:
    """For a `replayed` function, a way to get a whole problem or plan that costs nothing until it is used."""
    if (record := _record.get()) is None:
        return lambda: value
    return bound(partial(_rebuilt, record, value), record.inputs, memory())


def _rebuilt(record: Record, value: Any, inputs: Sequence[float], kept: list[Any]) -> Any:
    if not kept:
        known = {traced.index: number for traced, number in zip(record.inputs, inputs, strict=True)}
        for entry in record.entries:
            if not isinstance(entry, Guard) and entry.operation is not None:
                operands = [known[x.index] if type(x) is Traced else x for x in entry.operands]
                known[entry.index] = OPERATIONS.get(entry.operation, entry.operation)(*operands)
        kept.append(mapped(value, lambda traced: known[traced.index]))
    return kept[0]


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


def trace(plan: Callable[[list[Any]], Any], inputs: Sequence[float]) -> tuple[Record, Any]:
    """The record of a plan, and its result, in which calls and numbers stand for those of any replay."""
    record = Record()
    token = _record.set(record)
    try:
        return record, plan([*map(record.input, inputs)])
    finally:
        _record.reset(token)
        record.close()
