"""The arithmetic of the ROI operators, apart from any schedule."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from poolkit.cpu.codegen import float_mode, rounding
from poolkit.cpu.codegen.builder import KernelBuilder, Variable
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.values import F32, I32, U32, Type, Value
from poolkit.cpu.reducers import base
from poolkit.cpu.reducers import state as fields
from poolkit.cpu.roi.boxes import Box, Point
from poolkit.cpu.roi.footprints import Cells, Footprint, Tap
from poolkit.cpu.roi.samples import Merged, Samples
from poolkit.cpu.runtime.status import IRREGULAR

#: What a bin has so far, as vectors of the same lanes.
State: TypeAlias = list[Value]
#: Gives a prepared cell.
Read: TypeAlias = Callable[[Point], Value]


class Running:
    """A state that changes in a loop."""

    def __init__(self, b: KernelBuilder, state: Iterable[Value], lanes: int) -> None:
        self._parts: list[Variable] = [b.variable(part.splat(lanes)) for part in state]

    def get(self) -> State:
        return [part.get() for part in self._parts]

    def set(self, state: State) -> None:
        for part, value in zip(self._parts, state, strict=True):
            part.set(value)


@dataclass(frozen=True)
class Method(ABC):
    element: Element
    footprint: Footprint

    stem: ClassVar[str]

    @property
    def name(self) -> str:
        return f"roi_{self.stem}_{self.element.name}"

    @property
    @abstractmethod
    def types(self) -> list[Type]:
        """Of a state."""

    @property
    def outputs(self) -> list[Type]:
        """The stored result, and any indices."""
        return [self.element.stored, I32][: len(self.types)]

    @property
    def is_separable(self) -> bool:
        """Whether it may take the taps down each column, and then `merge` the columns."""
        return False

    @property
    def by_lines(self) -> bool:
        """Whether each line of a bin has a total of its own, which loses fewer bits."""
        return False

    def prepare(self, b: KernelBuilder, stored: Value) -> Value:
        """Work that can be done on a cell once, however many bins read it. The type stays."""
        return stored

    def start(self, b: KernelBuilder, box: Box, at: Point) -> State:
        """In scalars, for the part of a bin along the axes that ``at`` has."""
        return [b.constant(type_, 0) for type_ in self.types]

    @abstractmethod
    def take(self, b: KernelBuilder, state: State, cell: Value, tap: Tap) -> State: ...

    def merge(self, b: KernelBuilder, state: State, other: State, tap: Tap | None) -> State:
        """Take in a line, or the column at ``tap``."""
        return [_add(state[0], other[0], tap)]

    def reduce(self, b: KernelBuilder, box: Box, at: Point, lanes: int, read: Read) -> State:
        """Take all the taps of a bin."""
        total = Running(b, self.start(b, box, at), lanes)
        for taps in self.footprint.lines(b, box, at):
            line = Running(b, self.start(b, box, at), lanes) if self.by_lines else total
            for tap in taps:
                line.set(self.take(b, line.get(), read(tap.cell), tap))
            if self.by_lines:
                total.set(self.merge(b, total.get(), line.get(), None))
        return total.get()

    @abstractmethod
    def finish(self, b: KernelBuilder, state: State, box: Box, at: Point) -> list[Value]:
        """The bin's `outputs`."""

    def conclude(self, b: KernelBuilder) -> None:  # noqa: B027
        """The last thing that a kernel does."""


def _add(total: Value, term: Value, tap: Tap | None) -> Value:
    return total + term if tap is None or tap.weight is None else term.mul_add(tap.weight, total)


@dataclass(frozen=True)
class FloatMean(Method):
    stem = "mean"

    @property
    def types(self) -> list[Type]:
        return [self.element.real]

    @property
    def is_separable(self) -> bool:
        return isinstance(self.footprint, Merged)

    @property
    def by_lines(self) -> bool:
        return True

    def take(self, b: KernelBuilder, state: State, cell: Value, tap: Tap) -> State:
        return [_add(state[0], self.element.widen(b, cell), tap)]

    def reduce(self, b: KernelBuilder, box: Box, at: Point, lanes: int, read: Read) -> State:
        """If it can, it goes by columns as the other schedule must, so that both give the same bits."""
        if not self.is_separable:
            return super().reduce(b, box, at, lanes, read)
        total = Running(b, self.start(b, box, at), lanes)
        for (column,) in self.footprint.along(b, box, "w", at["w"]):
            line = Running(b, self.start(b, box, at), lanes)
            for (tap,) in self.footprint.groups(
                b, box, {axis: at[axis] for axis in self.footprint.axes[:-1]}
            ):
                line.set(self.take(b, line.get(), read(tap.cell | column.cell), tap))
            total.set(self.merge(b, total.get(), line.get(), column))
        return total.get()

    def finish(self, b: KernelBuilder, state: State, box: Box, at: Point) -> list[Value]:
        real = self.element.real
        count = self.footprint.count(b, box, at).max(1).to(real)
        # All the bins of a box have as many samples, so they share a reciprocal.
        mean = (
            state[0] / count
            if isinstance(self.footprint, Cells)
            else state[0] * (b.constant(real, 1) / count)
        )
        return [self.element.narrow(b, mean)]


def _real(b: KernelBuilder, element: Element, cell: Value) -> Value:
    value = element.widen(b, cell)
    return value if element.is_float else value - b["zero_in"].to(F32)


@dataclass(frozen=True)
class SampledIntegers(Method):
    """The mean in float32, by the same steps on every device."""

    ties: str

    stem = "mean"

    @property
    def types(self) -> list[Type]:
        return [F32]

    @property
    def by_lines(self) -> bool:
        return self.element.size == 2

    def take(self, b: KernelBuilder, state: State, cell: Value, tap: Tap) -> State:
        assert tap.weight is not None
        return [state[0] + _real(b, self.element, cell) * tap.weight]

    def finish(self, b: KernelBuilder, state: State, box: Box, at: Point) -> list[Value]:
        steps = state[0] * b.float32("ratio") / self.footprint.count(b, box, at).max(1).to(F32)
        return [rounding.store_steps(b, steps, self.element, self.ties)]


@dataclass(frozen=True)
class ExactMean(Method):
    """Of whole cells of integers."""

    reducer: base.Reducer
    total: Type

    stem = "exact_mean"

    @property
    def types(self) -> list[Type]:
        return [self.total]

    def take(self, b: KernelBuilder, state: State, cell: Value, tap: Tap) -> State:
        return [state[0] + cell.to(self.total)]

    def finish(self, b: KernelBuilder, state: State, box: Box, at: Point) -> list[Value]:
        count = self.footprint.count(b, box, at)
        return self.reducer.finish(b, fields.State(state), count, count.max(1))


@dataclass(frozen=True)
class Maximum(Method):
    reducer: base.Reducer

    stem = "max"

    @property
    def types(self) -> list[Type]:
        return [self.element.stored]

    @property
    def is_separable(self) -> bool:
        return True

    def prepare(self, b: KernelBuilder, stored: Value) -> Value:
        return self.reducer.lift(b, base.Cells(stored), self.reducer.types(1))[0]

    def start(self, b: KernelBuilder, box: Box, at: Point) -> State:
        zero = self.prepare(b, b["zero_in"].to(self.element.stored))
        return [
            self.footprint.count(b, box, at)
            .eq(0)
            .select(zero, self.reducer.identity(b, self.reducer.types(1))[0])
        ]

    def take(self, b: KernelBuilder, state: State, cell: Value, tap: Tap) -> State:
        return self.merge(b, state, [cell], tap)

    def merge(self, b: KernelBuilder, state: State, other: State, tap: Tap | None) -> State:
        return [*self.reducer.combine(b, fields.State(state), fields.State(other))]

    def finish(self, b: KernelBuilder, state: State, box: Box, at: Point) -> list[Value]:
        return self.reducer.finish(b, fields.State(state), 1, 1)

    def conclude(self, b: KernelBuilder) -> None:
        self.reducer.conclude(b)


def _first_best(state: State, other: State) -> State:
    """The greater value, or of equal ones the lower label. NaN is greatest, and a negative label last."""
    (best, first), (value, label) = state, other
    wins, loses = (~(x <= y) & y.eq(y) for x, y in ((value, best), (best, value)))
    takes = wins | ~loses & (label.to(U32) <= first.to(U32))
    return [takes.select(value, best), takes.select(label, first)]


@dataclass(frozen=True)
class FirstMaximum(Method):
    """Of whole cells of floats, with its label. That stays negative in an empty bin."""

    stem = "argmax"

    @property
    def types(self) -> list[Type]:
        return [self.element.real, I32]

    @property
    def is_separable(self) -> bool:
        return True

    def start(self, b: KernelBuilder, box: Box, at: Point) -> State:
        return [b.constant(self.element.real, -math.inf), b.constant(I32, -1 << 25)]

    def take(self, b: KernelBuilder, state: State, cell: Value, tap: Tap) -> State:
        """Cells come last to first."""
        (best, first), value = state, self.element.widen(b, cell)
        takes = (value >= best) | value.ne(value)
        return [takes.select(value, best), takes.select(tap.label.to(I32), first)]

    def merge(self, b: KernelBuilder, state: State, other: State, tap: Tap | None) -> State:
        return self._choose(state, [other[0], other[1] if tap is None else other[1] + tap.label.to(I32)])

    def finish(self, b: KernelBuilder, state: State, box: Box, at: Point) -> list[Value]:
        best, first = state
        return [(first < 0).select(0, self._stored(b, best)), first.max(-1)]

    def _choose(self, state: State, other: State) -> State:
        return _first_best(state, other)

    def _stored(self, b: KernelBuilder, best: Value) -> Value:
        return best.ne(best).select(self.element.stored.highest, self.element.narrow(b, best))


@dataclass(frozen=True)
class QuickFirstMaximum(FirstMaximum):
    """By x86's own maximum of float32, which loses a NaN. After one, the kernel returns `IRREGULAR`."""

    stem = "quick_argmax"

    def take(self, b: KernelBuilder, state: State, cell: Value, tap: Tap) -> State:
        """Of equal operands the instruction gives the second, so a zero keeps the sign of the first cell."""
        (best, first), value = state, self.element.widen(b, cell)
        return [float_mode.x86_maximum(b, best, value), (value >= best).select(tap.label.to(I32), first)]

    def _choose(self, state: State, other: State) -> State:
        (best, first), (value, label) = state, other
        takes = (value > best) | value.eq(best) & (label.to(U32) <= first.to(U32))
        return [takes.select(value, best), takes.select(label, first)]

    def _stored(self, b: KernelBuilder, best: Value) -> Value:
        return self.element.narrow(b, best)

    def conclude(self, b: KernelBuilder) -> None:
        b.result.set(b.result | float_mode.saw_nan(b).select(b.word(IRREGULAR), 0))


@dataclass(frozen=True)
class GreatestTerm(Method):
    """ONNX's maximum, which is over the weighted cells of all samples. One off the map gives zero."""

    footprint: Samples
    ties: str
    indexed: bool

    stem = "greatest_term"

    @property
    def types(self) -> list[Type]:
        return [self.element.real, I32][: 1 + self.indexed]

    def start(self, b: KernelBuilder, box: Box, at: Point) -> State:
        label = self.footprint.first_off_map(b, box, at)
        has_zero = (label >= 0) | self.footprint.count(b, box, at).eq(0)
        best = has_zero.select(b.constant(self.element.real, 0), -math.inf)
        return [best, label.to(I32)] if self.indexed else [best]

    def take(self, b: KernelBuilder, state: State, cell: Value, tap: Tap) -> State:
        assert tap.weight is not None
        term = _real(b, self.element, cell) * tap.weight
        if self.indexed:
            return _first_best(state, [term, tap.label.to(I32)])
        return [term.ne(term).select(term, term.max(state[0]))]

    def finish(self, b: KernelBuilder, state: State, box: Box, at: Point) -> list[Value]:
        if self.element.is_float:
            return [self.element.narrow(b, state[0] + 0.0), *state[1:]]
        return [rounding.store_steps(b, state[0] * b.float32("ratio"), self.element, self.ties)]
