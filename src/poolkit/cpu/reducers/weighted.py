"""The reducers of ROI align, whose cells come with weights."""

import math
from dataclasses import dataclass

from poolkit.cpu.codegen import rounding
from poolkit.cpu.codegen.builder import Index, KernelBuilder
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.values import I32, U32, Value
from poolkit.cpu.reducers.base import Cells, Reducer
from poolkit.cpu.reducers.results import Results
from poolkit.cpu.reducers.state import State, Types


def _real(b: KernelBuilder, element: Element, stored: Value) -> Value:
    """A float as it is, and an integer in steps from real zero."""
    value = element.widen(b, stored)
    return value if element.is_float else value - b["zero_in"].to(value.type)


def _stored_steps(b: KernelBuilder, results: Results, total: Value, divisor: Value | int) -> Value:
    return rounding.store_steps(b, total * b.float32("ratio") / divisor, results.element, results.ties)


@dataclass(frozen=True)
class WeightedMean(Reducer):
    """Integers are summed in float32, by the same steps on every device."""

    def types(self, cells: int) -> Types:
        return Types([self.element.real])

    def identity(self, b: KernelBuilder, types: Types) -> State:
        return State.of(b.constant(types[0], 0))

    def lift(self, b: KernelBuilder, cells: Cells, types: Types) -> State:
        return State.of(_real(b, self.element, cells.stored))

    def combine(self, b: KernelBuilder, x: State, y: State) -> State:
        return x.each(Value.__add__, y)

    def combine_weighted(self, b: KernelBuilder, x: State, y: State, weight: Value) -> State:
        if self.element.is_float:
            return State.of(y[0].mul_add(weight, x[0]))
        return super().combine_weighted(b, x, y, weight)

    def finish(self, b: KernelBuilder, total: State, cells: Index, divisor: Index) -> list[Value]:
        count = b.word(divisor).to(self.element.real)
        if not self.element.is_float:
            return [_stored_steps(b, self.results, total[0], count)]
        # All the bins of a box have as many samples, so they share a reciprocal.
        return [self.results.of_real(b, total[0] * (b.constant(count.type, 1) / count))]


def first_best(x: State, y: State) -> State:
    """The greater value, or of equal ones the first. NaN is greatest, and a negative position comes last."""
    wins, loses = (~(one <= other) & other.eq(other) for one, other in ((y[0], x[0]), (x[0], y[0])))
    return y.where(wins | ~loses & (y[1].to(U32) <= x[1].to(U32)), x)


@dataclass(frozen=True)
class GreatestTerm(Reducer):
    """ONNX's maximum, which is over the weighted cells of all samples."""

    indexed: bool

    @property
    def name(self) -> str:
        return f"greatest_term_{self.element.name}"

    def types(self, cells: int) -> Types:
        return Types([self.element.real, I32][: 1 + self.indexed])

    def identity(self, b: KernelBuilder, types: Types) -> State:
        return State(b.constant(type_, worst) for type_, worst in zip(types, (-math.inf, -1), strict=False))

    def lift(self, b: KernelBuilder, cells: Cells, types: Types) -> State:
        value = _real(b, self.element, cells.stored)
        if not self.indexed:
            return State.of(value)
        assert cells.position
        return State.of(value, cells.position().to(I32).splat(value.lanes))

    def combine(self, b: KernelBuilder, x: State, y: State) -> State:
        return first_best(x, y) if self.indexed else State.of(y[0].ne(y[0]).select(y[0], y[0].max(x[0])))

    def finish(self, b: KernelBuilder, total: State, cells: Index, divisor: Index) -> list[Value]:
        if self.element.is_float:
            return [self.results.of_real(b, total[0] + 0.0), *total[1:]]
        return [_stored_steps(b, self.results, total[0], 1)]
