"""Traced arithmetic on sizes as generated code, which all the traces of an export share.

The code has no branches and cannot trap, even for sizes that the guards of its trace would have refused.
"""

import inspect
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from poolkit.core import sizes
from poolkit.core.tracing.record import OPERATIONS, Guard, Record, Traced
from poolkit.cpu.codegen.builder import Builder
from poolkit.cpu.codegen.values import BOOL, F32, F64, I64, Value

#: A `Value` or a plain number.
Formula: TypeAlias = Any
#: Conditions in the order that a trace asked about them, and whether each holds.
Answers: TypeAlias = Sequence[tuple[Value, bool]]

_FLOAT32 = inspect.unwrap(sizes.float32)
_WRITABLE = (*OPERATIONS, int.bit_length, math.floor, math.ceil, _FLOAT32)
_METHODS = {"==": Value.eq, "!=": Value.ne, "least": Value.min, "most": Value.max}
#: Python's integers have no limit, and generated ones do.
_LARGEST = 2**62


class Trace(Record):
    """A record that draws no conclusions from its guards, so its formulas hold whichever way those went."""

    def guard(self, condition: Traced) -> bool:
        holds = bool(condition.value)
        self.entries.append(Guard(condition, holds))
        condition.bounds = holds, holds
        return holds


class SizeClass(NamedTuple):
    """All the sizes that answer a trace's guards alike, and the formulas of its results."""

    answers: Answers
    results: Sequence[Formula]


class Formulas:
    """Writes each formula once, so that equal ones are the same object."""

    def __init__(self, b: Builder, inputs: Sequence[Value]) -> None:
        self.b = b
        self._inputs = inputs
        self._applied = lru_cache(maxsize=None, typed=True)(self._apply)

    def of(self, trace: Trace, results: Sequence[Any]) -> SizeClass:
        """An operation that cannot be written is a constant, for these values of its operands alone."""
        known = {traced.index: value for traced, value in zip(trace.inputs, self._inputs, strict=True)}
        answers = []

        def formula(number: Any) -> Formula:
            return known[number.index] if type(number) is Traced else number

        for entry in trace.needed_by(results):
            if isinstance(entry, Guard):
                answers.append((formula(entry.condition), entry.holds))
            elif entry.operation in _WRITABLE and (entry.type is float or abs(entry.value) <= _LARGEST):
                known[entry.index] = self._applied(entry.operation, *map(formula, entry.operands))
            elif entry.operation is not None:
                traced = [operand for operand in entry.operands if type(operand) is Traced]
                answers += [(self._applied("==", formula(x), x.value), True) for x in traced]
                known[entry.index] = entry.value
        return SizeClass(tuple(answers), tuple(map(formula, results)))

    def merged(self, classes: Sequence[SizeClass]) -> tuple[Formula, list[Formula]]:
        """Whether the sizes are of any of these classes, and then each result as one formula."""
        shared = set(classes[0].answers).intersection(*(each.answers for each in classes))
        own = [[answer for answer in each.answers if answer not in shared] for each in classes]
        condition = self._chosen([(answers, True) for answers in own], otherwise=False)
        for question, holds in classes[0].answers:
            if (question, holds) in shared:
                condition = self.where(question, *((condition, False) if holds else (False, condition)))
        columns = zip(*(each.results for each in classes), strict=True)
        return condition, [self._chosen([*zip(own, column, strict=True)]) for column in columns]

    def where(self, condition: Formula, a: Formula, b: Formula) -> Formula:
        return a if type(a) is type(b) and a == b else self._applied("where", condition, a, b)

    def _chosen(self, cases: Sequence[tuple[Answers, Formula]], otherwise: Formula = None) -> Formula:
        """The formula of the class that the sizes are of. Without ``otherwise``, they must be of one.

        Traces ask the same questions until their answers part. One that changes nothing drops out.
        """
        if not cases:
            return otherwise
        answers, formula = cases[0]
        if not answers or (otherwise is None and all(other == formula for _, other in cases)):
            return formula
        question = answers[0][0]
        sides: dict[bool, list[Any]] = {True: [], False: []}
        for answers, formula in cases:
            if answers and answers[0][0] is question:
                sides[answers[0][1]].append((answers[1:], formula))
            else:  # It pinned the same number to another value.
                sides[False].append((answers, formula))
        yes, no = (self._chosen(side, otherwise) for side in sides.values())
        return no if yes is None else yes if no is None else self.where(question, yes, no)

    def _apply(self, operation: Any, *operands: Formula) -> Value:
        values = [value_of(self.b, operand) for operand in operands]
        types = {value.type for value in values[-2:]}
        common = F64 if operation == "/" or F64 in types else I64
        if types == {BOOL} and operation in ("&", "|", "^", "where"):
            common = BOOL
        x = values[-2:][0].to(common)
        y = values[-1].to(common)
        if operation == "where":
            return values[0].ne(0).select(x, y)
        if operation is _FLOAT32:
            return x.to(F32).to(F64)
        if operation is int.bit_length:
            return 64 - self.b.intrinsic("ctlz", abs(x), self.b.constant(BOOL, 0))
        if operation in (math.floor, math.ceil):
            return _floor(x) if operation is math.floor else -_floor(-x)
        if operation in ("//", "%"):
            quotient = _floor(x / y).to(F64) if common == F64 else _floor_quotient(x, y)
            return quotient if operation == "//" else x - quotient * y
        if operation in ("<<", ">>"):
            y &= 63
        result: Value = (_METHODS.get(operation) or OPERATIONS[operation])(x, y)
        return result


def value_of(b: Builder, formula: Formula) -> Value:
    if isinstance(formula, Value):
        return formula
    return b.constant({bool: BOOL, float: F64}.get(type(formula), I64), formula)


def _floor(x: Value) -> Value:
    """As an integer, and without the maths library."""
    x = x.clamp(-_LARGEST, _LARGEST)
    truncated = x.to(I64)
    return truncated - (truncated.to(x.type) > x).to(I64)


def _floor_quotient(x: Value, y: Value) -> Value:
    """The floor of a negative quotient is the complement of that of the complement."""
    x = (y < 0).select(-x, x)
    sign = x >> 63
    return (x ^ sign) // (abs(y) | y.eq(0).to(I64)) ^ sign
