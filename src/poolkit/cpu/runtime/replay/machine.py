"""A built-in function that runs a **program**: a row of instructions, with no loop or branch.

Each instruction has a register for its result: a 64-bit integer, a double, or the address of a Python
object. Register 0 is the function's argument, and those before it hold the program's constants.
"""

import struct
from collections.abc import Callable
from enum import IntEnum
from functools import cache, partial
from typing import Any

from poolkit.core.tracing.record import OPERATIONS
from poolkit.cpu.codegen.builder import Builder, Variable
from poolkit.cpu.codegen.target import host_target
from poolkit.cpu.codegen.values import F32, F64, I16, I64, U32, Type, Value
from poolkit.cpu.runtime import native

#: The code, and the registers of four operands.
INSTRUCTION = struct.Struct("=5h")
#: A double holds every integer up to this.
EXACT = 2**53

_COMPARISONS = {"<": Value.__lt__, "<=": Value.__le__, "==": Value.eq, "!=": Value.ne}
_ON_INTEGERS = ("+", "-", "*", "//", "%", "<<", ">>", "&", "|", "^", "least", "most", *_COMPARISONS)
_ON_FLOATS = ("+", "-", "*", "/", "least", "most", *_COMPARISONS)
_I128 = Type("i", 128)
_RUNNING, _REFUSED, _RAISED = range(3)


class Code(IntEnum):
    """Those that call a C function have its address as their last operand."""

    SET_ITEM = 0  # Of a new tuple, at a place, to an object.
    WITHIN = 1  # A guard: the first operand lies between the other two, or on one.
    WHERE = 2
    TO_DOUBLE = 3
    TO_SINGLE = 4
    STORE_64 = 5  # At an address plus an offset, a value.
    STORE_32 = 6
    CALL = 7
    CALL_FOR_DOUBLE = 8
    # These two give a new reference, which the machine drops at the end, or raise an error.
    NEW = 9
    NEW_FROM_DOUBLE = 10


#: By an operation and whether its operands are doubles, the codes that follow those.
ARITHMETIC = {
    key: code
    for code, key in enumerate(
        [*((name, False) for name in _ON_INTEGERS), *((name, True) for name in _ON_FLOATS)], len(Code)
    )
}


def _build() -> Builder:
    """``(constants, instructions, anything that must outlive them, given)``. The first two are bytes."""
    b = Builder("poolkit_replay", host_target(), 3)
    python = partial(native.call, b)
    *texts, _, given = native.arguments(b, 4)
    constants, program = (b.pointer(python("PyBytes_AsString", text)) for text in texts)
    before, size = (python("PyBytes_Size", text) for text in texts)
    registers = b.on_stack(before + size + 8) + before
    for offset in b.range(0, before, 8):
        (registers + (-8 - offset)).store((constants + offset).load(I64))
    registers.store(given)

    def field(number: Value, place: int) -> Value:
        return (program + number * INSTRUCTION.size + 2 * place).load(I16).to(I64)

    done, state, result = b.variable(0), b.variable(_RUNNING), b.variable(0)
    with b.loop() as end:
        operands = [(registers + field(done.get(), place) * 8).load(I64) for place in (1, 2, 3, 4)]
        for case in b.cases(field(done.get(), 0), len(Code) + len(ARITHMETIC)):
            _execute(b, case, operands, result, state)
        b.leave(end, state.ne(_RUNNING))
        done.set(done + 1)
        (registers + done * 8).store(result.get())
        b.leave(end, done * INSTRUCTION.size >= size)
    with b.when(state.ne(_RAISED)):
        b.result.set(state.eq(_RUNNING).select(result.get(), native.symbol(b, "_Py_NoneStruct")))
        python("Py_IncRef", b.result.get())
    for number in b.range(0, done.get()):
        with b.when((field(number, 0) - Code.NEW).within(2)):
            python("Py_DecRef", (registers + number * 8 + 8).load(I64))
    return b


def _execute(b: Builder, code: int, operands: list[Value], result: Variable, state: Variable) -> None:
    x, y, z, function = operands

    def require(condition: Value, otherwise: int = _REFUSED) -> None:
        state.set(condition.select(state.get(), otherwise))

    match code:
        case Code.SET_ITEM:
            native.call(b, "Py_IncRef", z)
            native.call(b, "PyTuple_SetItem", x, y, z)
        case Code.WITHIN:
            require((y <= x) & (x <= z))
        case Code.WHERE:
            result.set(x.ne(0).select(y, z))
        case Code.TO_DOUBLE:
            require((x + EXACT).within(2 * EXACT + 1))
            result.set(x.to(F64).view(I64))
        case Code.TO_SINGLE:
            result.set(x.view(F64).to(F32).view(U32).to(I64))
        case Code.STORE_64 | Code.STORE_32:
            (b.pointer(x) + y).store(z.to(I64 if code == Code.STORE_64 else U32))
        case Code.CALL:
            result.set(b.call(function, x, y, z))
        case Code.CALL_FOR_DOUBLE:
            result.set(b.call(function, x, returns=F64).view(I64))
        case Code.NEW | Code.NEW_FROM_DOUBLE:
            result.set(b.call(function, *([x, y, z] if code == Code.NEW else [x.view(F64)])))
            require(result.ne(0), _RAISED)
        case _:
            name, is_float = [*ARITHMETIC][code - len(Code)]
            value = _arithmetic(name, *((x.view(F64), y.view(F64)) if is_float else (x, y)), require)
            result.set(value.view(I64) if value.type == F64 else value.to(I64))


def _arithmetic(name: str, x: Value, y: Value, require: Callable[[Value], None]) -> Value:
    """As Python's. Where 64 bits would give another answer, the run is refused."""
    if name in _COMPARISONS:
        return _COMPARISONS[name](x, y)
    if name in ("least", "most"):
        return x.min(y) if name == "least" else x.max(y)
    if name == "/":
        require(y.ne(0))
    if name in ("//", "%"):
        require(y > 0)
        sign = x >> 63  # The floor of a negative quotient is the complement of that of the complement.
        quotient = (x ^ sign) // y.max(1) ^ sign
        return quotient if name == "//" else x - quotient * y
    if name in ("<<", ">>"):
        require(y.within(64))
        y &= 63
    if x.type == F64:
        return OPERATIONS[name](x, y)  # type: ignore[no-any-return]
    exact: Value = OPERATIONS[name](x.to(_I128), y.to(_I128))
    require(exact.eq(exact.to(I64).to(_I128)))
    return exact


@cache
def machine() -> Callable[..., Any]:
    """It returns the last instruction's result, or None if the run is refused."""
    return native.builtin(_build, "replay")
