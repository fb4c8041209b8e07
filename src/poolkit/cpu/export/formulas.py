"""Traced arithmetic on sizes as formulas that several traces share, and the formulas as generated code."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from poolkit.core import sizes
from poolkit.core.tracing.record import OPERATIONS, Guard, Record, Traced
from poolkit.cpu.codegen.builder import Builder
from poolkit.cpu.codegen.values import BOOL, F32, F64, I64, Value

_TYPES = {bool: BOOL, int: I64, float: F64}
_FLOAT32 = sizes.float32.__wrapped__  # type: ignore[attr-defined]
_FUNCTIONS = (int.bit_length, math.floor, math.ceil, _FLOAT32)
#: Python's integers have no limit, and generated ones do.
_LARGEST = 2**62


@dataclass(frozen=True, eq=False)
class Term:
    """An operation of a record, or an input, whose operation is None and whose one operand is its key."""

    operation: Any
    operands: tuple[Any, ...]
    type: type
    number: int
    """Higher than those of its operands."""


#: A term or a plain number.
Formula: TypeAlias = Any
#: A condition, and whether it holds.
Answer: TypeAlias = tuple[Term, bool]


class Formulas:
    """Makes each term once, so that equal formulas are the same object."""

    def __init__(self) -> None:
        self._terms: dict[tuple[Any, ...], Term] = {}

    def term(self, operation: Any, operands: Sequence[Any], type_: type) -> Term:
        key = operation, *[(type(operand), operand) for operand in operands]
        if key not in self._terms:
            self._terms[key] = Term(operation, tuple(operands), type_, len(self._terms))
        return self._terms[key]

    def where(self, condition: Formula, a: Formula, b: Formula) -> Formula:
        if type(condition) is not Term:
            return a if condition else b
        if type(a) is type(b) and a == b:
            return a
        widest = max(_type_of(a), _type_of(b), key=[*_TYPES].index)
        return self.term("where", (condition, a, b), widest)

    def both(self, a: Formula, b: Formula) -> Formula:
        return a if b is True else self.where(a, b, False)

    def any_of(self, classes: Sequence[Sequence[Answer]]) -> Formula:
        """Whether sizes are of one of these classes, each of which is the answers of one trace in order."""
        shared = set(classes[0]).intersection(*classes)
        own = [[answer for answer in answers if answer not in shared] for answers in classes]
        result = self.chosen([(answers, True) for answers in own], otherwise=False)
        for question, holds in reversed(classes[0]):
            if (question, holds) in shared:
                result = self.where(question, result, False) if holds else self.where(question, False, result)
        return result

    def chosen(self, cases: Sequence[tuple[Sequence[Answer], Formula]], otherwise: Formula = None) -> Formula:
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
        yes, no = (self.chosen(side, otherwise) for side in sides.values())
        return no if yes is None else yes if no is None else self.where(question, yes, no)


class Trace(Record):
    """A record that can be written as generated code, in formulas that hold whichever way its guards went."""

    def __init__(self, formulas: Formulas) -> None:
        super().__init__()
        self._formulas = formulas
        self._terms: dict[int, Term] = {}
        self.answers: list[Answer] = []

    def named_input(self, key: Hashable, value: float) -> Any:
        traced = self.input(value)
        self._terms[traced.index] = self._formulas.term(None, [key], type(value))
        return traced

    def formula(self, number: Any) -> Formula:
        if type(number) is Traced:
            return self._terms[number.index]
        return number.item() if isinstance(number, np.generic) else number

    def guard(self, condition: Traced) -> bool:
        """Unlike a plain record, it draws no conclusions about the operands."""
        holds = bool(condition.value)
        self.entries.append(Guard(condition, holds))
        self.answers.append((self.formula(condition), holds))
        condition.bounds = holds, holds
        return holds

    def operation(self, operation: Any, operands: Sequence[Any]) -> Any:
        """What cannot be written pins its operands."""
        result = super().operation(operation, operands)
        if type(result) is not Traced or result.index in self._terms:
            return result
        numbers = [x.value if type(x) is Traced else x for x in (result, *operands)]
        if (operation not in OPERATIONS and operation not in _FUNCTIONS) or any(
            type(number) is int and abs(number) > _LARGEST for number in numbers
        ):
            for operand in operands:
                if type(operand) is Traced:
                    operand.pin()
            return result.value
        self._terms[result.index] = self._formulas.term(
            operation, [*map(self.formula, operands)], result.type
        )
        return result


def _type_of(formula: Formula) -> type:
    return formula.type if type(formula) is Term else type(formula)


def written(b: Builder, formula: Formula, inputs: Mapping[Any, Value]) -> Value:
    """Code for a formula. It cannot trap, even for sizes that the guards of its trace would have refused."""
    needed, waiting = set(), [formula]
    while waiting:
        if type(term := waiting.pop()) is Term and term not in needed:
            needed.add(term)
            waiting += term.operands
    values: dict[Term, Value] = {}

    def value(x: Formula) -> Value:
        return values[x] if type(x) is Term else b.constant(_TYPES[type(x)], x)

    for term in sorted(needed, key=lambda term: term.number):
        if term.operation is None:
            values[term] = inputs[term.operands[0]]
        else:
            values[term] = _applied(b, term, [*map(value, term.operands)]).to(_TYPES[term.type])
    return value(formula)


def _applied(b: Builder, term: Term, operands: list[Value]) -> Value:
    operation = term.operation
    if operation == "where":
        condition = operands[0] if operands[0].type == BOOL else operands[0].ne(0)
        return condition.select(*(operand.to(_TYPES[term.type]) for operand in operands[1:]))
    is_real = operation == "/" or any(operand.type == F64 for operand in operands)
    common = F64 if is_real else BOOL if term.type is bool and operation in ("&", "|", "^") else I64
    x, y = operands[0].to(common), operands[-1].to(common)
    if operation is _FLOAT32:
        return x.to(F32).to(F64)
    if operation is int.bit_length:
        return 64 - b.intrinsic("ctlz", abs(x), b.constant(BOOL, 0))
    if operation in (math.floor, math.ceil):
        return x if not is_real else _floor(b, x) if operation is math.floor else -_floor(b, -x)
    if operation in ("//", "%"):
        quotient = _floor(b, x / y).to(F64) if is_real else _floor_quotient(x, y, term.operands[1])
        return quotient if operation == "//" else x - quotient * y
    if operation in ("<<", ">>"):
        y = y & 63
    method = {"==": Value.eq, "!=": Value.ne, "least": Value.min, "most": Value.max}.get(operation)
    result: Value = (method or OPERATIONS[operation])(x, y)
    return result


def _floor(b: Builder, x: Value) -> Value:
    """As an integer, and without the maths library."""
    x = x.clamp(-_LARGEST, _LARGEST)
    truncated = x.to(I64)
    return truncated - (truncated.to(F64) > x).to(I64)


def _floor_quotient(x: Value, y: Value, divisor: Formula) -> Value:
    if type(divisor) is int and divisor > 0:
        if divisor.bit_count() == 1:
            return x >> divisor.bit_length() - 1
    else:
        x = (y < 0).select(-x, x)
        y = y.eq(0).select(1, (y < 0).select(-y, y))
    sign = x >> 63  # The floor of a negative quotient is the complement of that of the complement.
    return (x ^ sign) // y ^ sign
