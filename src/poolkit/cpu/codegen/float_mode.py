"""The processor's floating-point mode and flags, and the instructions that depend on them."""

from collections.abc import Iterator
from contextlib import contextmanager

from poolkit.core.integers import floor_power_of_two
from poolkit.cpu.codegen.builder import Builder
from poolkit.cpu.codegen.values import F32, I32, I64, Value, join

_DEFAULT_MXCSR = 0x1F80
_INVALID_FLAG = 1


def _read(b: Builder) -> Value:
    if b.target.name == "neon":
        b.declarations.add("declare i64 @llvm.aarch64.get.fpcr()")
        return Value(b, b.emit("call i64 @llvm.aarch64.get.fpcr()"), I64)
    word = b.variable(b.constant(I32, 0))
    b.declarations.add("declare void @llvm.x86.sse.stmxcsr(ptr)")
    b.lines.append(f"call void @llvm.x86.sse.stmxcsr(ptr {word.slot})")
    return word.get()


def _write(b: Builder, mode: Value) -> None:
    callee, kind, argument = "aarch64.set.fpcr", "i64", mode.name
    if b.target.name != "neon":
        callee, kind, argument = "x86.sse.ldmxcsr", "ptr", b.variable(mode).slot
    b.declarations.add(f"declare void @llvm.{callee}({kind})")
    b.lines.append(f"call void @llvm.{callee}({kind} {argument})")


@contextmanager
def standard(b: Builder) -> Iterator[None]:
    """Round to nearest and keep subnormals, whatever the thread was told, and then restore its mode."""
    found = _read(b)
    _write(b, b.constant(found.type, 0 if b.target.name == "neon" else _DEFAULT_MXCSR))
    yield
    _write(b, found)


def x86_maximum(b: Builder, x: Value, y: Value) -> Value:
    """One instruction for float32. It may lose a NaN, which `saw_nan` reports, or pick -0 over +0."""
    width = min(max(floor_power_of_two(x.lanes), 4), b.target.vector_bytes // 4)
    name = {4: "sse.max.ps", 8: "avx.max.ps.256", 16: "avx512.max.ps.512"}[width]
    rounding, parts = [b.constant(I32, 4)] * (width == 16), []
    for first in range(0, x.lanes, width):
        operands = [v.pick([(first + i) % v.lanes for i in range(width)]) for v in (x, y)]
        parts.append(b.builtin(f"x86.{name}", F32, width, *operands, *rounding))
    return join(parts).pick(range(x.lanes))


def saw_nan(b: Builder) -> Value:
    """Whether `x86_maximum` met a NaN since `standard`. True on an emulator that keeps no flags."""
    raised, probe = _read(b) & _INVALID_FLAG, b.variable(b.constant(F32, float("nan")))
    nan = Value(b, b.emit(f"load volatile float, ptr {probe.slot}"), F32)
    b.lines.append(f"store volatile {x86_maximum(b, nan, b.constant(F32, 0)).typed}, ptr {probe.slot}")
    return raised.ne(0) | (_read(b) & _INVALID_FLAG).eq(0)
