"""From a record to a Python function that makes the same launch for other sizes.

Planning ends in a few calls that bind numbers to a kernel or to an allocation. Those are marked `replayed`.
While a plan is traced they are only written down, and the function then makes them with each size's numbers.
"""

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import is_dataclass
from functools import partial, wraps
from operator import is_
from typing import Any, NamedTuple, ParamSpec, TypeVar, cast

from poolkit.core.tracing.record import OPERATIONS, Guard, Record, Traced

P = ParamSpec("P")
T = TypeVar("T")

_TEMPLATES = {
    "least": "{0} if {0} < {1} else {1}",
    "most": "{0} if {0} > {1} else {1}",
    "where": "{1} if {0} else {2}",
}

_record: ContextVar[Record | None] = ContextVar("record", default=None)


class _Call(NamedTuple):
    """Stands for the result of a `replayed` function. It can only be passed on to another."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


#: Among the arguments of a `_Call`, it stands for the numbers that the replay was given.
_INPUTS = object()


def replayed(function: Callable[P, T]) -> Callable[P, T]:
    """Marks a function that needs plain numbers. Its arguments hold traced ones only in tuples and lists."""

    @wraps(function, updated=())
    def call_or_record(*arguments: Any) -> Any:
        return function(*arguments) if _record.get() is None else _Call(function, arguments)  # type: ignore[call-arg]

    return cast(Callable[P, T], call_or_record)


def deferred(value: T) -> Callable[[], T]:
    """For a `replayed` function, a way to get a whole problem or plan that costs nothing until it is used."""
    if (record := _record.get()) is None:
        return lambda: value
    return cast(Callable[[], T], _Call(partial(_rebuilder, record, value), (_INPUTS,)))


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
    return _Writer().function(record, result)


class _Writer:
    def __init__(self) -> None:
        self._objects: dict[str, Any] = {}
        self._used: list[Traced] = []

    def function(self, record: Record, result: Any) -> Callable[..., Any]:
        last = f"return {self._expression(result)}"
        lines = [f"{self._expression([*record.inputs])} = inputs"]
        for entry in record.needed_by(self._used):
            if isinstance(entry, Guard):
                lines.append(f"if {'not ' * entry.holds}{self._expression(entry.condition)}: return None")
            elif entry.operation is not None:
                lines.append(f"v{entry.index} = {self._operation(entry)}")
        source = "\n ".join(["def replay(inputs):", *lines, last])
        exec(compile(source, "<poolkit plan>", "exec"), self._objects)
        return cast(Callable[..., Any], self._objects.pop("replay"))

    def _operation(self, traced: Traced) -> str:
        operation, operands = traced.operation, [*map(self._expression, traced.operands)]
        if not isinstance(operation, str):
            return f"{self._expression(operation)}({', '.join(operands)})"
        return _TEMPLATES.get(operation, f"{{}} {operation} {{}}").format(*operands)

    def _expression(self, value: Any) -> str:
        kind = type(value)
        if kind is Traced:
            self._used.append(value)
            return f"v{value.index}"
        if kind is _Call:
            return self._expression(value.function) + self._expression(value.arguments)
        if kind in (tuple, list):
            return f"({''.join(f'{self._expression(item)}, ' for item in value)})"
        if value is _INPUTS:
            return "inputs"
        if kind in (int, bool) or (kind is float and math.isfinite(value)):
            return f"({value!r})"
        name = f"object{len(self._objects)}"
        self._objects[name] = value
        return name
