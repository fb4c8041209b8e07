"""The processor's floating-point mode and flags, and the instructions that depend on them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from poolkit.core.integers import floor_power_of_two
from poolkit.cpu.codegen.builder import Builder
from poolkit.cpu.codegen.values import F32, I32, I64, Type, Value, join

_DEFAULT_MXCSR = 0x1F80
_INVALID_FLAG = 1
_LOOP_TAIL_BITS = 7 << 16  # Helium would take zeros here as an order to mask the lanes of its vectors.
_OVERFLOW_FLAG = 8
_AS_SET = 4  # The rounding of a 512-bit instruction.
_OWN_SIGN = 4  # A range instruction's result keeps the sign of the operand that it is.


def _arm_register(b: Builder) -> tuple[str, Type]:
    """The intrinsics of the control register, with a gap for "get" or "set", and its type."""
    return ("llvm.arm.{}.fpscr", I32) if b.target.is_32_bit else ("llvm.aarch64.{}.fpcr", I64)


def _read(b: Builder) -> Value:
    if not b.target.is_x86:
        name, type_ = _arm_register(b)
        callee = f"{type_.spell(1)} @{name.format('get')}()"
        b.declarations.add(f"declare {callee}")
        return Value(b, b.emit(f"call {callee}"), type_)
    word = b.variable(b.constant(I32, 0))
    b.declarations.add("declare void @llvm.x86.sse.stmxcsr(ptr)")
    b.lines.append(f"call void @llvm.x86.sse.stmxcsr(ptr {word.slot})")
    return word.get()


def _write(b: Builder, mode: Value) -> None:
    if b.target.is_x86:
        callee, kind, argument = "llvm.x86.sse.ldmxcsr", "ptr", b.variable(mode).slot
    else:
        callee, kind, argument = _arm_register(b)[0].format("set"), mode.spelling, mode.name
    b.declarations.add(f"declare void @{callee}({kind})")
    b.lines.append(f"call void @{callee}({kind} {argument})")


@contextmanager
def standard(b: Builder) -> Iterator[None]:
    """Round to nearest and keep subnormals, whatever the thread was told, and then restore its mode."""
    found = _read(b)
    if b.target.is_32_bit:
        _write(b, found & _LOOP_TAIL_BITS)
    else:
        _write(b, b.constant(found.type, _DEFAULT_MXCSR if b.target.is_x86 else 0))
    yield
    _write(b, found)


def _in_registers(b: Builder, x: Value, y: Value, operation: Callable[[Value, Value], Value]) -> Value:
    """Apply an operation on whole x86 registers to vectors of any length."""
    width = min(max(floor_power_of_two(x.lanes), 16 // x.type.size), b.target.vector_bytes // x.type.size)
    parts = [
        operation(*(v.pick([(first + i) % v.lanes for i in range(width)]) for v in (x, y)))
        for first in range(0, x.lanes, width)
    ]
    return join(parts).pick(range(x.lanes))


def x86_maximum(b: Builder, x: Value, y: Value) -> Value:
    """One instruction for float32. It gives ``y`` for two zeros, and for a NaN, which `saw_nan` reports."""

    def maximum(x: Value, y: Value) -> Value:
        name = {4: "sse.max.ps", 8: "avx.max.ps.256", 16: "avx512.max.ps.512"}[x.lanes]
        return b.builtin(f"x86.{name}", F32, x.lanes, x, y, *[b.constant(I32, _AS_SET)] * (x.lanes == 16))

    return _in_registers(b, x, y, maximum)


def x86_extreme(b: Builder, x: Value, y: Value, highest: bool) -> Value:
    """Two instructions of AVX-512, in which -0 is under +0, and any NaN gives the one with all bits set."""

    def extreme(x: Value, y: Value) -> Value:
        bits, integer = x.lanes * x.type.bits, Type("i", x.type.bits)
        name = f"x86.avx512.mask.range.p{'s' if x.type == F32 else 'd'}.{bits}"
        mode = b.constant(I32, _OWN_SIGN | highest)
        nan = b.constant(integer, integer.highest, x.lanes).view(x.type)
        numbers = x.ordered(y).view(Type("u", x.lanes)).to(Type("u", max(x.lanes, 8)))
        return b.builtin(
            name, x.type, x.lanes, x, y, mode, nan, numbers, *[b.constant(I32, _AS_SET)] * (bits == 512)
        )

    return _in_registers(b, x, y, extreme)


def _saw(b: Builder, flag: int, number: float, raising: Callable[[Value], Value]) -> Value:
    """Whether an x86 flag is up. True on an emulator that keeps none, as ``raising`` the number shows."""
    raised = _read(b) & flag
    probe = b.variable(b.constant(F32, number))
    operand = Value(b, b.emit(f"load volatile float, ptr {probe.slot}"), F32)
    b.lines.append(f"store volatile {raising(operand).typed}, ptr {probe.slot}")
    return raised.ne(0) | (_read(b) & flag).eq(0)


def saw_nan(b: Builder) -> Value:
    """Whether `x86_maximum` met a NaN since `standard`."""
    return _saw(b, _INVALID_FLAG, float("nan"), lambda nan: x86_maximum(b, nan, b.constant(F32, 0)))


def saw_overflow(b: Builder) -> Value:
    """Whether a result on x86 was too large for its type since `standard`."""
    return _saw(b, _OVERFLOW_FLAG, 3e38, lambda large: large + large)
