"""ROI max pooling on the CPU."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from poolkit.core.tensor import sizes_of
from poolkit.core.window import Window
from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import F32, F64, I32, I64, Value
from poolkit.cpu.pooling.reducers import Extreme, FirstExtreme, QuickMaximum
from poolkit.cpu.roi import boxes
from poolkit.cpu.roi.boxes import Method, Side
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.roi.problem import RoiPool


def _whole(value: Value) -> Value:
    """Round towards zero."""
    return value.to(I64).to(value.type)


def write_bin_edges(b: KernelBuilder, side: Side, rule: str) -> None:
    """The table holds each bin's half-open range of cells."""

    def rounded(coordinate: Value) -> Value:
        exact = boxes.scaled(b, coordinate).to(F64)
        return _whole((exact < 0).select(exact - 0.5, exact + 0.5)).to(F32)

    anchor, bins = rounded(side.near), side.bins.to(F32)
    extent = (rounded(side.far - side.near) if rule == "disjoint" else rounded(side.far) - anchor + 1).max(1)
    for index in b.range(0, side.bins):
        steps = [index.to(F32), (index + 1).to(F32)]
        if rule == "disjoint":
            edges = [_whole(step / bins * extent) for step in steps]
        else:
            start, stop = (step * (extent / bins) for step in steps)
            edges = [_whole(start), _whole(stop) + (_whole(stop) < stop).to(F32)]
        for end, edge in enumerate(edges):
            (side.table + index * 16 + end * 8).store((edge + anchor).clamp(0, side.size.to(F32)).to(I64))


def bin_edges(side: Side, index: Value) -> tuple[Value, Value]:
    return (side.table + index * 16).load(I64), (side.table + index * 16 + 8).load(I64)


@dataclass(frozen=True)
class MaxOfBin(Method):
    reducer: Extreme
    rule: str

    @property
    def name(self) -> str:
        return f"roi_pool_{self.element.name}_{self.rule}"

    def table_bytes(self, bins: int, size: int) -> int:
        return 16 * bins

    def write_table(self, b: KernelBuilder, side: Side) -> None:
        write_bin_edges(b, side, self.rule)

    def conclude(self, b: KernelBuilder) -> None:
        self.reducer.conclude(b)

    def prepare(self, b: KernelBuilder, stored: Value) -> Value:
        return self.reducer.lift(b, stored, stored.type, lambda: b.word(0))

    def bin(
        self, b: KernelBuilder, sides: list[Side], at: list[Value], lanes: int, read: Callable[[Value], Value]
    ) -> list[Value]:
        (top, bottom), (left, right) = (bin_edges(side, index) for side, index in zip(sides, at, strict=True))
        zero = self.prepare(b, b["zero_in"].to(self.element.stored))
        start = ((top < bottom) & (left < right)).select(self.reducer.identity(b, zero.type), zero)
        best = b.variable(start.splat(lanes))
        for h in b.range(top, bottom):
            for w in b.range(left, right):
                cell = read(h * sides[0].step_bytes + w * sides[1].step_bytes)
                best.set(self.reducer.combine(b, best.get(), cell))
        return [self.reducer.finish(b, best.get(), 1, 1).value]


@dataclass(frozen=True)
class FirstMaxOfBin(MaxOfBin):
    @property
    def name(self) -> str:
        return f"{super().name}_indexed"

    @property
    def accumulator_size(self) -> int:
        return self.reducer.accumulator(1).size

    def prepare(self, b: KernelBuilder, stored: Value) -> Value:
        return stored

    def bin(
        self, b: KernelBuilder, sides: list[Side], at: list[Value], lanes: int, read: Callable[[Value], Value]
    ) -> list[Value]:
        (top, bottom), (left, right) = (bin_edges(side, index) for side, index in zip(sides, at, strict=True))
        reducer, type_ = self.reducer, self.reducer.accumulator(1)
        best = b.variable(reducer.identity(b, type_).splat(lanes))
        for h in b.range(top, bottom):
            for w in b.range(left, right):
                cell, position = read(h * sides[0].step_bytes + w * sides[1].step_bytes), h * b["width"] + w
                best.set(
                    reducer.combine(b, best.get(), reducer.lift(b, cell, type_, partial(position.to, I32)))
                )
        found, filled = reducer.finish(b, best.get(), 1, 1), (top < bottom) & (left < right)
        assert found.position is not None
        return [filled.select(found.value, 0), filled.select(found.position, -1)]


def plans(problem: RoiPool, region: Window, target: Target) -> list[Plan]:
    element, convention = Element(problem.src.dtype), problem.info.convention
    reducer = Extreme(element, "max", convention.ties, problem.rescale.changes)
    if problem.has_indices:
        size = sizes_of(problem.src)
        first = FirstExtreme(element, "max", "", False, FirstExtreme.bits_for(element, size.h * size.w))
        return [boxes.plan(problem, region, target, FirstMaxOfBin(element, first, convention.roi_bins))]
    reducers = filter(None, [QuickMaximum.replaces(reducer, target), reducer])
    return [boxes.plan(problem, region, target, MaxOfBin(element, r, convention.roi_bins)) for r in reducers]
