"""A record as a Python function without loops or branches, but for the guards that leave it."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from poolkit.core.tracing.record import Guard, Record, Traced

_TEMPLATES = {
    "least": "({0} if {0} < {1} else {1})",
    "most": "({0} if {0} > {1} else {1})",
    "where": "({1} if {0} else {2})",
}
#: A longer expression gets a line of its own, since Python limits how deep brackets may go.
_LONGEST_INLINED = 200

#: Among the arguments of a `Call`, it stands for all the numbers that the function was given.
INPUTS = object()


class Call(NamedTuple):
    """Stands for the result of a call that the function is to make. It can only be passed on to another."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]


def as_function(record: Record, result: Any) -> Callable[..., Any]:
    """From a sequence of inputs to ``result``, or to None if a guard fails."""
    writer = _Writer()
    source = "\n ".join(["def replay(inputs):", *writer.lines(record, result)])
    exec(compile(source, "<poolkit plan>", "exec"), writer.objects)
    function: Callable[..., Any] = writer.objects.pop("replay")
    return function


def _leaves(value: Any) -> Iterator[Traced]:
    if type(value) is Traced:
        yield value
    elif type(value) in (tuple, list, Call):
        for item in value:
            yield from _leaves(item)


class _Writer:
    def __init__(self) -> None:
        self.objects: dict[str, Any] = {}
        self._inlined: dict[int, str] = {}

    def lines(self, record: Record, result: Any) -> Iterator[str]:
        """All the guards that compare one number with constants become one test, right where it is made."""
        leaves = [*_leaves(result)]
        entries = record.needed_by(leaves)
        uses = Counter(leaf.index for leaf in leaves)
        limited = set()
        for entry in reversed(entries):
            if isinstance(entry, Guard):
                if (number := entry.limits) is not None:
                    limited.add(number.index)
                    uses[number.index] += 2
                else:
                    uses[entry.condition.index] += 1
            elif uses[entry.index]:
                for operand in _leaves(entry.operands):
                    uses[operand.index] += 2 if entry.operation in ("least", "most") else 1

        yield f"{self._expression(record.inputs)} = inputs"
        for entry in entries:
            if isinstance(entry, Guard):
                if entry.limits is None:
                    yield f"if {'not ' * entry.holds}{self._expression(entry.condition)}: return None"
                continue
            if entry.operation is not None and uses[entry.index]:
                text = self._operation(entry)
                if uses[entry.index] == 1 and len(text) <= _LONGEST_INLINED:
                    self._inlined[entry.index] = text
                else:
                    yield f"v{entry.index} = {text}"
            if entry.index in limited:
                terms = entry.bounds[0], entry, entry.bounds[1]
                finite = [term for term in terms if type(term) is not float]
                yield f"if not {' <= '.join(map(self._expression, finite))}: return None"
        yield f"return {self._expression(result)}"

    def _operation(self, traced: Traced) -> str:
        operation, operands = traced.operation, [*map(self._expression, traced.operands)]
        if not isinstance(operation, str):
            return f"{self._expression(operation)}({', '.join(operands)})"
        return _TEMPLATES.get(operation, f"({{}} {operation} {{}})").format(*operands)

    def _expression(self, value: Any) -> str:
        kind = type(value)
        if kind is Traced:
            return self._inlined.get(value.index) or f"v{value.index}"
        if kind is Call:
            return self._expression(value.function) + self._expression(value.arguments)
        if kind in (tuple, list):
            return f"({''.join(f'{self._expression(item)}, ' for item in value)})"
        if value is INPUTS:
            return "inputs"
        if value is None or kind in (int, bool) or (kind is float and math.isfinite(value)):
            return repr(value)
        name = f"object{len(self.objects)}"
        self.objects[name] = value
        return name
