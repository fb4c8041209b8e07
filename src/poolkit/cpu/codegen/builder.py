"""Functions, loops, variables and memory for generated code."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import TypeAlias

from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import BOOL, F32, F64, I32, I64, Code, Operand, Type, Value, join

Index: TypeAlias = Value | int
#: Where the lanes of a load lie: side by side, so many bytes apart, or at these offsets in elements.
Step: TypeAlias = Value | tuple[int, ...] | None


def product(*factors: Index) -> Index:
    """A Python number if all the factors are."""
    number = math.prod(factor for factor in factors if not isinstance(factor, Value))
    values = [factor for factor in factors if isinstance(factor, Value)]
    if not values:
        return number
    result = reduce(Value.__mul__, values)
    return result if number == 1 else result * number


class Variable(Value):
    """A value that can be set again. Each use reads what it holds at that point."""

    @property
    def slot(self) -> str:
        return self._name

    def set(self, value: Operand) -> None:
        held = Value(self.code, "poison", self.type, self.lanes)
        self.code.lines.append(f"store {held.align(value)[1].typed}, ptr {self._name}")

    def get(self) -> Value:
        """What it holds now, unaffected by a later ``set``."""
        return Value(self.code, self.name, self.type, self.lanes)

    @property
    def name(self) -> str:
        return self.code.emit(f"load {self.spelling}, ptr {self._name}")


class Pointer:
    """An address. Offsets are in bytes, and nothing is assumed to be aligned."""

    def __init__(self, code: Code, name: str) -> None:
        self.code, self.name = code, name

    def __add__(self, offset: Index) -> "Pointer":
        code, amount = self.code, offset.name if isinstance(offset, Value) else str(offset)
        base, amount = code.term("ptr", self.name, amount), code.term("i64", amount, self.name)
        return Pointer(code, code.compute(f"getelementptr i8, ptr {base}, i64 {amount}"))

    def load(self, type_: Type, lanes: int = 1, step: Step = None, mask: Value | None = None) -> Value:
        """A ``mask`` is for adjacent lanes, and leaves zeros."""
        if isinstance(step, tuple):
            return self._picked(type_, step)
        if step is not None and lanes > 1:
            return join([(self + step * lane).load(type_) for lane in range(lanes)])
        vector = type_.spell(lanes)
        if mask is None:
            return Value(self.code, self.code.emit(f"load {vector}, ptr {self.name}, align 1"), type_, lanes)
        mask = mask.pinned()
        callee = f"{vector} @llvm.masked.load.{type_.mangle(lanes)}.p0"
        self.code.declarations.add(f"declare {callee}(ptr, i32, {mask.spelling}, {vector})")
        name = self.code.emit(
            f"call {callee}(ptr {self.name}, i32 1, {mask.typed}, {vector} zeroinitializer)"
        )
        return Value(self.code, name, type_, lanes)

    def _picked(self, type_: Type, offsets: tuple[int, ...]) -> Value:
        """By shuffling whole vectors, which lie between the first and the last element that is wanted."""
        low = min(offsets)
        high = max(offsets) + 1
        lanes = len(offsets)
        starts = [min(start, high - lanes) for start in range(low, high, lanes)]
        vectors = join([(self + start * type_.size).load(type_, lanes) for start in starts])
        homes = [(offset - low) // lanes for offset in offsets]
        return vectors.pick(
            [home * lanes + at - starts[home] for home, at in zip(homes, offsets, strict=True)]
        )

    def store(self, value: Value, step: Value | None = None, mask: Value | None = None) -> None:
        if step is not None and value.lanes > 1:
            for lane in range(value.lanes):
                (self + step * lane).store(value.lane(lane))
        elif mask is None:
            self.code.lines.append(f"store {value.typed}, ptr {self.name}, align 1")
        else:
            mask = mask.pinned()
            if mask.lanes > value.lanes:
                value = value.pick([min(lane, value.lanes - 1) for lane in range(mask.lanes)])
            callee = f"void @llvm.masked.store.{value.type.mangle(value.lanes)}.p0"
            self.code.declarations.add(f"declare {callee}({value.spelling}, ptr, i32, {mask.spelling})")
            self.code.lines.append(f"call {callee}({value.typed}, ptr {self.name}, i32 1, {mask.typed})")

    def plus(self, *offsets: Index) -> "Pointer":
        """The sum, taken so that as much of it as possible stands outside the loops."""
        pointer = self
        for offset in sorted(offsets, key=lambda o: self.code.depth(o.name) if isinstance(o, Value) else 99):
            pointer += offset
        return pointer

    def where(self, condition: Value, otherwise: "Pointer") -> "Pointer":
        chosen = f"select {condition.typed}, ptr {self.name}, ptr {otherwise.name}"
        return Pointer(self.code, self.code.compute(chosen))

    def pinned(self) -> "Pointer":
        """The same address, kept in one register for the offsets that are added to it.

        In a loop LLVM would otherwise keep a pointer for each sum, and soon spill them.
        """
        return Pointer(self.code, self.code.compute(f"freeze ptr {self.name}"))

    def accumulate(self, value: Value) -> None:
        self.store(self.load(value.type, value.lanes) + value)

    def prefetch(self, write: bool = False) -> None:
        """A hint only: the address need not be valid."""
        self.code.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        self.code.lines.append(f"call void @llvm.prefetch.p0(ptr {self.name}, i32 {write:d}, i32 3, i32 1)")

    def fill(self, byte: Value, count: Value) -> None:
        self.code.declarations.add("declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)")
        self.code.lines.append(
            f"call void @llvm.memset.p0.i64(ptr {self.name}, {byte.typed}, {count.typed}, i1 0)"
        )

    def atomic_load(self) -> Value:
        return Value(self.code, self.code.emit(f"load atomic i64, ptr {self.name} seq_cst, align 8"), I64)

    def atomic(self, operation: str, value: Index) -> Value:
        """``add``, ``or`` or ``xchg`` on an aligned 64-bit word; returns what it held before."""
        operand = value.typed if isinstance(value, Value) else f"i64 {value}"
        return Value(
            self.code, self.code.emit(f"atomicrmw {operation} ptr {self.name}, {operand} seq_cst"), I64
        )


class Builder(Code):
    """One function from 64-bit words to a word. Python's ``for`` and ``with`` write loops and branches."""

    def __init__(self, name: str, target: Target, arguments: int) -> None:
        super().__init__()
        self.name, self.target = name, target
        self.arguments = [Value(self, f"%a{i}", I64) for i in range(arguments)]
        self.result = Variable(self, "%result", I64)
        self.totals: dict[tuple[str, str], Variable] = {}
        self._entry = ["%result = alloca i64", "store i64 0, ptr %result"]

    def word(self, value: Index) -> Value:
        return value if isinstance(value, Value) else self.constant(I64, value)

    def pointer(self, address: Value) -> Pointer:
        return Pointer(self, self.compute(f"inttoptr {address.typed} to ptr"))

    def variable(self, initial: Index) -> Variable:
        value = self.word(initial)
        slot = f"%s{len(self._entry)}"
        self._entry.append(f"{slot} = alloca {value.spelling}")
        variable = Variable(self, slot, value.type, value.lanes)
        variable.set(value)
        return variable

    def on_stack(self, size: Value) -> Pointer:
        """So many bytes, which last until the function returns."""
        return Pointer(self, self.emit(f"alloca i8, {size.typed}, align 16"))

    def running(self, name: str, initial: Value) -> Variable:
        """A variable that is the constant ``initial`` at the function's start, wherever it is first used."""
        key = name, initial.spelling
        if key not in self.totals:
            slot = f"%s{len(self._entry)}"
            self._entry += [f"{slot} = alloca {initial.spelling}", f"store {initial.typed}, ptr {slot}"]
            self.totals[key] = Variable(self, slot, initial.type, initial.lanes)
        return self.totals[key]

    def table(self, type_: Type, numbers: Sequence[float]) -> Pointer:
        items = ", ".join(f"{type_.spell(1)} {type_.literal(number)}" for number in numbers)
        name = f"@table{hashlib.sha256(items.encode()).hexdigest()[:16]}"
        self.declarations.add(f"{name} = private constant [{len(numbers)} x {type_.spell(1)}] [{items}]")
        return Pointer(self, name)

    def call(self, address: Index, *arguments: Index, returns: Type = I64) -> Value:
        callee = self.pointer(self.word(address)).name
        given = ", ".join(self.word(argument).typed for argument in arguments)
        return Value(self, self.emit(f"call {returns.spell(1)} {callee}({given})"), returns)

    def pause(self) -> None:
        """Tell the processor that this is a spin loop."""
        callee, argument = ("aarch64.isb", "i32") if self.target.name == "neon" else ("x86.sse2.pause", "")
        self.declarations.add(f"declare void @llvm.{callee}({argument})")
        self.lines.append(f"call void @llvm.{callee}({argument and 'i32 15'})")

    @contextmanager
    def when(self, condition: Value, rare: bool = False) -> Iterator[None]:
        label = self.label("if")
        weights = ', !prof !{!"branch_weights", i32 1, i32 1000}' if rare else ""
        with self.scope("rare" if rare else "branch"):
            self.lines.append(f"br {condition.typed}, label %{label}, label %{label}.end{weights}\n{label}:")
            yield
            self.lines.append(f"br label %{label}.end\n{label}.end:")

    def cases(self, number: Value, count: int) -> Iterator[int]:
        """Count from 0. Only the turn whose count is ``number`` runs."""
        label = self.label("case")
        targets = " ".join(f"i64 {case}, label %{label}.{case}" for case in range(count))
        self.lines.append(f"switch {number.typed}, label %{label}.end [{targets}]")
        for case in range(count):
            with self.scope("rare"):
                self.lines.append(f"{label}.{case}:")
                yield case
                self.lines.append(f"br label %{label}.end")
        self.lines.append(f"{label}.end:")

    @contextmanager
    def loop(self) -> Iterator[str]:
        """Repeat until ``leave`` is given the label that this yields."""
        label = self.label("loop")
        with self.scope("loop"):
            self.lines.append(f"br label %{label}\n{label}:")
            yield f"{label}.end"
            self.lines.append(f"br label %{label}\n{label}.end:")

    def leave(self, label: str, condition: Value) -> None:
        stay = self.label("stay")
        self.lines.append(f"br {condition.typed}, label %{label}, label %{stay}\n{stay}:")

    def range(self, start: Index, stop: Index, step: Index = 1) -> Iterator[Value]:
        counter, limit = self.variable(start), self.word(stop)
        with self.when(counter < limit), self.loop() as end:
            yield counter.get()
            counter.set(counter + step)
            self.leave(end, counter >= limit)

    def range_around(self, start: Value, stop: Value, gap_start: Value, gap_stop: Value) -> Iterator[Value]:
        """A range without a gap that lies within it, as one loop."""
        for index in self.range(start, stop - (gap_stop - gap_start)):
            yield (index < gap_start).select(index, index + (gap_stop - gap_start))

    def repeat(self, count: Index, unroll: int = 4) -> Iterator[Value]:
        """Count from 0, unrolled if the count is a Python number up to ``unroll``."""
        if isinstance(count, int) and count <= unroll:
            return (self.word(i) for i in range(count))
        return self.range(0, count)

    def sweep(self, count: Index, lanes: int) -> Iterator[Value]:
        """The starts of vectors that cover ``count >= lanes`` elements and stay within them.

        The last vector steps back to overlap its neighbour, so a tail needs no mask and no second body.
        """
        if isinstance(count, int) and count == lanes:
            yield self.word(0)
        elif lanes == 1 or (isinstance(count, int) and count % lanes == 0):
            yield from self.range(0, count, lanes)
        else:
            position, last = self.variable(0), self.word(count) - lanes
            with self.loop() as end:
                with self.loop() as whole:
                    yield position.get()
                    position.set(position + lanes)
                    self.leave(whole, position > last)
                self.leave(end, position >= count)
                position.set(last)

    def cover(self, count: Value, lanes: int) -> Iterator[tuple[Value, int]]:
        """For work that must not be done twice: the starts and widths of vectors, then of single lanes."""
        whole = count & -lanes
        yield from ((start, lanes) for start in self.range(0, whole, lanes))
        yield from ((start, 1) for start in self.range(whole, count))

    def lanes_of(self, mask: Value) -> Iterator[Value]:
        """The numbers of the lanes that are set, of which there must be at least one."""
        left = self.variable(mask.view(Type("u", mask.lanes)).to(I64))
        with self.loop() as end:
            yield self.intrinsic("cttz", left.get(), self.constant(BOOL, 1))
            left.set(left & left - 1)
            self.leave(end, left.eq(0))

    def text(self) -> str:
        returned = self.result.typed
        # Vectors are spilled to the stack, where one that straddles a page is very slow.
        arguments = ", ".join(a.typed for a in self.arguments)
        header = f"define i64 @{self.name}({arguments}) nounwind alignstack(64) {{"
        return "\n".join(
            [*sorted(self.declarations), header, *self._entry, *self.lines, f"ret {returned}", "}"]
        )


class KernelBuilder(Builder):
    """A kernel: ``(parameters, scratch, first, last, array0, ..., array4) -> status``.

    It does work items ``first`` up to ``last``. Threads share the items out and OR their statuses.
    """

    ARRAYS = 5

    def __init__(self, name: str, target: Target) -> None:
        super().__init__(name, target, 4 + self.ARRAYS)
        self.parameters: dict[str, Value] = {}
        self._entry.append("%parameters = inttoptr i64 %a0 to ptr")
        self.scratch = self.pointer(self.arguments[1])
        self.arrays = [self.pointer(address) for address in self.arguments[4:]]
        self._operands: dict[str, Pointer] = {}

    def name_operands(self, *names: str) -> None:
        """Name the arrays in the order that the caller gives them: the problem's inputs, then its outputs."""
        self._operands = dict(zip(names, self.arrays[: len(names)], strict=True))

    def operand(self, name: str) -> Pointer:
        return self._operands[name]

    def __getitem__(self, name: str) -> Value:
        """A 64-bit run-time parameter, declared by its first use."""
        if name not in self.parameters:
            self._entry += [
                f"%{name}.at = getelementptr i64, ptr %parameters, i64 {len(self.parameters)}",
                f"%{name}.value = load i64, ptr %{name}.at",
            ]
            self.parameters[name] = Value(self, f"%{name}.value", I64)
        return self.parameters[name]

    def hint(self, name: str) -> Pointer:
        """A parameter's own word, which a job's threads and later calls share. No result may depend on it."""
        self[name]
        return Pointer(self, f"%{name}.at")

    def float32(self, name: str) -> Value:
        """A run-time parameter that is given as a Python float."""
        return self[name].view(F64).to(F32)

    def iota(self, lanes: int) -> Value:
        return self.vector(I32, range(lanes))

    @contextmanager
    def limited(self, first: Value, last: Value) -> Iterator[None]:
        """Within this, the call's work items are these."""
        given, self.arguments[2:4] = self.arguments[2:4], (first, last)
        yield
        self.arguments[2:4] = given

    def items(self, *inner: Value) -> Iterator[list[Value]]:
        """This call's work items, as row-major coordinates on a grid with the given inner extents."""
        first, last = self.arguments[2:4]
        digits, rest = [], first
        for extent in reversed(inner):
            digits.append(self.variable(rest % extent))
            rest = rest // extent
        digits.append(self.variable(rest))
        for _ in self.range(first, last):
            yield [digit.get() for digit in reversed(digits)]
            carry = self.word(1)
            for digit, extent in zip(digits, reversed(inner), strict=False):
                wraps = (digit + carry).eq(extent)
                digit.set(wraps.select(0, digit + carry))
                carry = wraps.to(I64)
            digits[-1].set(digits[-1] + carry)
