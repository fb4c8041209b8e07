"""Typed scalars and vectors whose operators write LLVM IR.

The IR is written as text: building it through ``llvmlite.ir`` takes about as long as compiling it.
"""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import TypeAlias

from poolkit.cpu.codegen.listing import Listing


@dataclass(frozen=True)
class Type:
    """The type of one lane: kind ``i`` (signed), ``u`` (unsigned) or ``f``."""

    kind: str
    bits: int

    @property
    def size(self) -> int:
        return self.bits // 8

    @property
    def lowest(self) -> int:
        return -(1 << self.bits - 1) if self.kind == "i" else 0

    @property
    def highest(self) -> int:
        return (1 << self.bits - (self.kind == "i")) - 1

    def spell(self, lanes: int) -> str:
        lane = {16: "half", 32: "float", 64: "double"}[self.bits] if self.kind == "f" else f"i{self.bits}"
        return lane if lanes == 1 else f"<{lanes} x {lane}>"

    def mangle(self, lanes: int) -> str:
        """As in the name of an intrinsic."""
        return f"{'' if lanes == 1 else f'v{lanes}'}{'f' if self.kind == 'f' else 'i'}{self.bits}"

    def literal(self, number: float) -> str:
        if self.kind != "f":
            return str((int(number) + (1 << self.bits - 1)) % (1 << self.bits) - (1 << self.bits - 1))
        if self.bits == 32:
            (number,) = struct.unpack("f", struct.pack("f", number))
        return "0x" + struct.pack(">d", number).hex()


BOOL = Type("u", 1)
U8, U16, U32, U64 = (Type("u", bits) for bits in (8, 16, 32, 64))
I8, I16, I32, I64 = (Type("i", bits) for bits in (8, 16, 32, 64))
F16, F32, F64 = (Type("f", bits) for bits in (16, 32, 64))

Operand: TypeAlias = "Value | float"


class Code(Listing):
    """The instructions of one function."""

    def __init__(self) -> None:
        super().__init__()
        self.declarations: set[str] = set()

    def constant(self, type_: Type, number: float, lanes: int = 1) -> "Value":
        return Value(self, type_.literal(number), type_).splat(lanes)

    def vector(self, type_: Type, numbers: Sequence[float]) -> "Value":
        if len(numbers) == 1:
            return self.constant(type_, numbers[0])
        lanes = ", ".join(f"{type_.spell(1)} {type_.literal(number)}" for number in numbers)
        return Value(self, f"<{lanes}>", type_, len(numbers))

    def builtin(self, name: str, type_: Type, lanes: int, *arguments: "Value") -> "Value":
        """Call an intrinsic by its full name."""
        callee = f"{type_.spell(lanes)} @llvm.{name}"
        self.declarations.add(f"declare {callee}({', '.join(a.spelling for a in arguments)})")
        return Value(
            self, self.compute(f"call {callee}({', '.join(a.typed for a in arguments)})"), type_, lanes
        )

    def intrinsic(self, name: str, *arguments: "Value") -> "Value":
        """Call an overloaded intrinsic whose result has the type of its first argument."""
        type_, lanes = arguments[0].type, arguments[0].lanes
        return self.builtin(f"{name}.{type_.mangle(lanes)}", type_, lanes, *arguments)


class Value:
    """A scalar or a vector. Scalars and Python numbers spread to the lanes of the other operand."""

    def __init__(self, code: Code, name: str, type_: Type, lanes: int = 1) -> None:
        self.code, self._name, self.type, self.lanes = code, name, type_, lanes

    @property
    def name(self) -> str:
        return self._name

    @property
    def spelling(self) -> str:
        return self.type.spell(self.lanes)

    @property
    def typed(self) -> str:
        return f"{self.spelling} {self.name}"

    def derive(self, instruction: str, type_: Type | None = None, lanes: int | None = None) -> "Value":
        return Value(self.code, self.code.compute(instruction), type_ or self.type, lanes or self.lanes)

    def align(self, other: Operand) -> tuple["Value", "Value"]:
        if not isinstance(other, Value):
            other = self.code.constant(self.type, other)
        assert other.type == self.type, (self.type, other.type)
        lanes = max(self.lanes, other.lanes)
        return self.splat(lanes), other.splat(lanes)

    def _binary(self, other: Operand, signed: str, unsigned: str = "", floating: str = "") -> "Value":
        a, b = self.align(other)
        operation = {"i": signed, "u": unsigned or signed, "f": floating}[self.type.kind]
        assert operation, (signed, self.type)
        x, y = a.name, b.name
        if operation in ("add", "sub") and a.spelling == "i64":
            x, y = self.code.term("i64", x, y), self.code.term("i64", y, x)
        return a.derive(f"{operation} {a.spelling} {x}, {y}", BOOL if "cmp" in operation else None)

    def __add__(self, other: Operand) -> "Value":
        return self._binary(other, "add", floating="fadd")

    def __sub__(self, other: Operand) -> "Value":
        return self._binary(other, "sub", floating="fsub")

    def __rsub__(self, other: float) -> "Value":
        return self.align(other)[1] - self

    def __mul__(self, other: Operand) -> "Value":
        return self._binary(other, "mul", floating="fmul")

    def __truediv__(self, other: Operand) -> "Value":
        return self._binary(other, "", floating="fdiv")

    def __floordiv__(self, other: Operand) -> "Value":
        """Unsigned: both operands must be non-negative."""
        return self._binary(other, "udiv")

    def __mod__(self, other: Operand) -> "Value":
        """Unsigned: both operands must be non-negative."""
        return self._binary(other, "urem")

    def __and__(self, other: Operand) -> "Value":
        return self._binary(other, "and")

    def __or__(self, other: Operand) -> "Value":
        return self._binary(other, "or")

    def __xor__(self, other: Operand) -> "Value":
        return self._binary(other, "xor")

    def __lshift__(self, other: Operand) -> "Value":
        return self._binary(other, "shl")

    def __rshift__(self, other: Operand) -> "Value":
        return self._binary(other, "ashr", "lshr")

    def __lt__(self, other: Operand) -> "Value":
        return self._binary(other, "icmp slt", "icmp ult", "fcmp olt")

    def __le__(self, other: Operand) -> "Value":
        return self._binary(other, "icmp sle", "icmp ule", "fcmp ole")

    def __gt__(self, other: Operand) -> "Value":
        return self._binary(other, "icmp sgt", "icmp ugt", "fcmp ogt")

    def __ge__(self, other: Operand) -> "Value":
        return self._binary(other, "icmp sge", "icmp uge", "fcmp oge")

    def eq(self, other: Operand) -> "Value":
        return self._binary(other, "icmp eq", floating="fcmp oeq")

    def ne(self, other: Operand) -> "Value":
        return self._binary(other, "icmp ne", floating="fcmp une")

    def ordered(self, other: "Value") -> "Value":
        """Whether neither is NaN."""
        return self._binary(other, "", floating="fcmp ord")

    def __invert__(self) -> "Value":
        return self ^ -1

    def __neg__(self) -> "Value":
        return self.derive(f"fneg {self.typed}") if self.type.kind == "f" else 0 - self

    def __abs__(self) -> "Value":
        if self.type.kind == "f":
            return self.code.intrinsic("fabs", self)
        return self.code.intrinsic("abs", self, self.code.constant(BOOL, 0))

    def __bool__(self) -> bool:
        raise TypeError("a generated value has no truth in Python; use Builder.when or Value.select")

    def max(self, other: Operand) -> "Value":
        """For floats, ``other`` if either is NaN."""
        if self.type.kind == "f":
            return (self > other).select(self, other)
        return self.code.intrinsic("smax" if self.type.kind == "i" else "umax", *self.align(other))

    def min(self, other: Operand) -> "Value":
        """For floats, ``other`` if either is NaN."""
        if self.type.kind == "f":
            return (self < other).select(self, other)
        return self.code.intrinsic("smin" if self.type.kind == "i" else "umin", *self.align(other))

    def clamp(self, low: Operand, high: Operand) -> "Value":
        """NaN becomes ``low``."""
        return self.max(low).min(high)

    def within(self, count: Operand) -> "Value":
        """Whether ``0 <= self < count``."""
        return self._binary(count, "icmp ult")

    def sqrt(self) -> "Value":
        return self.code.intrinsic("sqrt", self)

    def floor(self) -> "Value":
        return self.code.intrinsic("floor", self)

    def ceil(self) -> "Value":
        return self.code.intrinsic("ceil", self)

    def nearest(self) -> "Value":
        """The nearest int32, halves to even, of floats that are within its range."""
        name = f"lrint.{I32.mangle(self.lanes)}.{self.type.mangle(self.lanes)}"
        return self.code.builtin(name, I32, self.lanes, self)

    def mul_add(self, factor: Operand, addend: Operand) -> "Value":
        """Fused where the processor can, so only for results that need not match across devices."""
        a, b = self.align(factor)
        a, c = a.align(addend)
        return self.code.intrinsic("fmuladd", a, b.splat(a.lanes), c)

    def select(self, if_true: Operand, if_false: Operand) -> "Value":
        if isinstance(if_true, Value):
            a, b = if_true.align(if_false)
        else:
            assert isinstance(if_false, Value)
            b, a = if_false.align(if_true)
        lanes = max(self.lanes, a.lanes)
        a, b = a.splat(lanes), b.splat(lanes)
        return a.derive(f"select {self.typed}, {a.typed}, {b.typed}")

    def any(self) -> "Value":
        return self.view(Type("u", self.lanes)).ne(0)

    def to(self, type_: Type) -> "Value":
        """Convert each lane. Floats truncate, and must be in the range of an integer type."""
        old, new = self.type, type_
        if old.kind == "f" and new.kind == "f":
            operation = "fpext" if new.bits > old.bits else "fptrunc" if new.bits < old.bits else ""
        elif old.kind == "f":
            operation = "fptosi" if new.kind == "i" else "fptoui"
        elif new.kind == "f":
            operation = "sitofp" if old.kind == "i" else "uitofp"
        elif new.bits > old.bits:
            operation = "sext" if old.kind == "i" else "zext"
        else:
            operation = "trunc" if new.bits < old.bits else ""
        if not operation:
            return Value(self.code, self.name, new, self.lanes)
        return self.derive(f"{operation} {self.typed} to {new.spell(self.lanes)}", new)

    def view(self, type_: Type) -> "Value":
        """The same bits as another type."""
        lanes = self.lanes * self.type.bits // type_.bits
        return self.derive(f"bitcast {self.typed} to {type_.spell(lanes)}", type_, lanes)

    def splat(self, lanes: int) -> "Value":
        if lanes == self.lanes:
            return self
        assert self.lanes == 1, (self.lanes, lanes)
        if not self.name.startswith("%"):
            return Value(self.code, f"splat ({self.typed})", self.type, lanes)
        vector = self.type.spell(lanes)
        # LLVM takes a vector of an odd length apart to move it between blocks, so that is made in place.
        define = self.code.emit if lanes & lanes - 1 else self.code.compute
        first = define(f"insertelement {vector} poison, {self.typed}, i32 0")
        spread = f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        return self.derive(spread, lanes=lanes)

    def lane(self, index: "Value | int") -> "Value":
        if self.lanes == 1:
            return self
        position = index.typed if isinstance(index, Value) else f"i32 {index}"
        return self.derive(f"extractelement {self.typed}, {position}", lanes=1)

    def with_lane(self, index: "Value | int", value: "Value") -> "Value":
        if self.lanes == 1:
            return value
        position = index.typed if isinstance(index, Value) else f"i32 {index}"
        return self.derive(f"insertelement {self.typed}, {value.typed}, {position}")

    def pinned(self) -> "Value":
        """For a mask of AVX-512. LLVM would repeat its comparison at each use, even in a loop."""
        return self.derive(f"freeze {self.typed}")

    def pick(self, lanes: Sequence[int], other: "Value | None" = None) -> "Value":
        """The given lanes of this vector followed by ``other``."""
        if len(lanes) == 1:
            return (
                self.lane(lanes[0])
                if other is None or lanes[0] < self.lanes
                else other.lane(lanes[0] - self.lanes)
            )
        if self.lanes == 1:
            return join([self if other is None or lane == 0 else other for lane in lanes])
        second = f"{self.spelling} poison" if other is None else other.typed
        mask = self.code.vector(I32, lanes).typed
        return self.derive(f"shufflevector {self.typed}, {second}, {mask}", lanes=len(lanes))


def join(parts: Sequence[Value]) -> Value:
    """Concatenate scalars, or equal vectors."""
    if len(parts) == 1:
        return parts[0]
    if parts[0].lanes == 1:
        result = Value(parts[0].code, "poison", parts[0].type, len(parts))
        for index, part in enumerate(parts):
            result = result.with_lane(index, part)
        return result
    lanes = len(parts) * parts[0].lanes
    while len(parts) > 1:
        parts = [a.pick(range(2 * a.lanes), b) for a, b in zip_longest(parts[::2], parts[1::2])]
    return parts[0] if parts[0].lanes == lanes else parts[0].pick(range(lanes))


def transpose(rows: Sequence[Value]) -> list[Value]:
    """Transpose a square of vectors: interleave within 16 bytes, which is cheap, then swap such blocks."""
    size, rows = len(rows), list(rows)
    block = min(max(16 // rows[0].type.size, 1), size)
    starts = range(0, size, block)
    for _ in range(block.bit_length() - 1):
        halves = [
            [s + first + i // 2 + i % 2 * size for s in starts for i in range(block)]
            for first in (0, block // 2)
        ]
        rows = [
            rows[s + i].pick(half, rows[s + i + block // 2])
            for s in starts
            for i in range(block // 2)
            for half in halves
        ]
    while block < size:
        for upper in (i for i in range(size) if not i & block):
            a, b = rows[upper], rows[upper + block]
            rows[upper] = a.pick([size + j - block if j & block else j for j in range(size)], b)
            rows[upper + block] = a.pick([size + j if j & block else j + block for j in range(size)], b)
        block *= 2
    return rows
