"""Generalised-mean pooling and its backward pass.

A plane is read twice: for its largest cell, and from the cache for the powers of the cells over that.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.window import Window
from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.exponentials import exp2, log2
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import F32, F64, I32, Type, Value
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.gem import NOTES, Gem, GemBackward

_STRETCH = 256  # Summing so many vectors apart keeps the rounding error of a large plane small.


@dataclass(frozen=True)
class _Planes:
    """A work item is ``planes`` neighbouring planes. Vectors run across those if the channels are last."""

    element: Element
    planes: int
    lanes: int
    channels_last: bool

    def _items(self, b: KernelBuilder) -> Iterator[tuple[Value, Value]]:
        """The number of the first plane, and of its first element."""
        for n, group in b.items(b["groups"]):
            c = (group * self.planes).min(b["channels"] - self.planes)
            plane = n * b["channels"] + c
            yield plane, n * b["channels"] * b["cells"] + c if self.channels_last else plane * b["cells"]

    def _vectors(
        self, b: KernelBuilder, first: Value, start: Value, stop: Value
    ) -> Iterator[tuple[Value, Value | None]]:
        """Where each vector over some cells is, and which of its lanes no earlier one has covered."""
        if self.channels_last:
            yield from ((first + cell * b["channels"], None) for cell in b.range(start, stop))
            return
        for cell in b.range(start, stop, self.lanes):
            at = cell.min(b["cells"] - self.lanes)
            yield first + at, b.iota(self.lanes) >= (cell - at).to(I32)

    def _load(self, b: KernelBuilder, array: int, at: Value, lanes: int) -> Value:
        return self.element.widen(
            b, (b.arrays[array] + at * self.element.size).load(self.element.stored, lanes)
        )

    def _store(self, b: KernelBuilder, array: int, at: Value, value: Value) -> None:
        (b.arrays[array] + at * self.element.size).store(self.element.narrow(b, value))

    def _floor(self, b: KernelBuilder) -> Value:
        return b["floor"].view(F64).to(self.element.real)

    def _note(self, b: KernelBuilder, array: int, plane: Value, name: str) -> tuple[Pointer, Value]:
        """Where one of a plane's notes is, and how far on the next plane's."""
        size = self.element.real.size
        return b.arrays[array] + (plane * len(NOTES) + NOTES.index(name)) * size, b.word(len(NOTES) * size)

    def _ways(self, b: KernelBuilder, p: Value) -> Iterator[Callable[[Value], Value]]:
        """A branch for each way to take a power, since one of 1 to 7 is much quicker multiplied out."""
        bits = p.clamp(1, 7).to(I32)

        def multiplied(x: Value) -> Value:
            factors = [(bits & 1 << i).ne(0).select(f, 1) for i, f in enumerate((x, x * x, x * x * (x * x)))]
            return factors[0] * factors[1] * factors[2]

        with b.when(bits.to(p.type).eq(p)):
            yield multiplied
        with b.when(bits.to(p.type).ne(p)):
            yield lambda x: exp2(log2(x) * p)


@dataclass(frozen=True)
class Means(_Planes):
    trains: bool

    @property
    def name(self) -> str:
        return f"gem_{self.element.name}_{'pixels' if self.channels_last else 'planes'}"

    def build(self, b: KernelBuilder) -> None:
        real = self.element.real
        p, count = b.arrays[1].load(real), b["cells"].to(real)
        for plane, first in self._items(b):
            (largest,) = self._each(b, first, 1, lambda start, _: [self._largest(b, start)])
            unit = largest.min(2.0**126 if real == F32 else 2.0**1022)  # Its reciprocal is a normal number.
            sums = partial(self._sums, b, p, b.constant(real, 1) / unit)
            total, weighted = self._each(b, first, 2, sums)
            logarithm = log2(total / count) / p
            mean = (largest < math.inf).select(exp2(logarithm) * unit, largest)
            self._store(b, 2, plane, mean)
            if self.trains:
                slope = (weighted / total - logarithm) * math.log(2) * mean / p
                for name, value in zip(NOTES, (mean, slope, p.splat(mean.lanes)), strict=True):
                    note, step = self._note(b, 3, plane, name)
                    note.store(value, step)

    def _each(
        self, b: KernelBuilder, first: Value, count: int, reduce: Callable[[Value, Value | None], list[Value]]
    ) -> list[Value]:
        """So many results for each plane, in a lane each. ``reduce`` is told the lane if it does only one."""
        if self.channels_last:
            return reduce(first, None)
        results = [b.variable(b.constant(self.element.real, 0, self.planes)) for _ in range(count)]
        for lane in b.range(0, self.planes):
            for result, value in zip(results, reduce(first + lane * b["cells"], lane), strict=True):
                result.set(result.with_lane(lane, value))
        return [result.get() for result in results]

    def _folded(self, vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
        while vector.lanes > 1 and not self.channels_last:
            half = vector.lanes // 2
            vector = combine(vector.pick(range(half)), vector.pick(range(half, 2 * half)))
        return vector

    def _clamped(self, b: KernelBuilder, at: Value) -> Value:
        x, floor = self._load(b, 0, at, self.lanes), self._floor(b)
        return (x < floor).select(floor, x)

    def _largest(self, b: KernelBuilder, first: Value) -> Value:
        """As unsigned integers, positive numbers keep their order and NaN is the largest."""
        bits = b.variable(b.constant(Type("u", self.element.real.bits), 0, self.lanes))
        for at, _ in self._vectors(b, first, b.word(0), b["cells"]):
            bits.set(bits.max(self._clamped(b, at).view(bits.type)))
        return self._folded(bits.get(), Value.max).view(self.element.real)

    def _sums(
        self, b: KernelBuilder, p: Value, scale: Value, first: Value, lane: Value | None
    ) -> list[Value]:
        """Of the powers of the scaled cells, and of those times the cells' logarithms."""
        zero, scale = b.constant(p.type, 0, self.lanes), scale if lane is None else scale.lane(lane)
        sums, step = (
            [b.variable(zero), b.variable(zero)],
            _STRETCH * (1 if self.channels_last else self.lanes),
        )
        for power in self._ways(b, p):
            for start in b.range(0, b["cells"], step):
                parts = [b.variable(zero), b.variable(zero)]
                for at, fresh in self._vectors(b, first, start, (start + step).min(b["cells"])):
                    ratio = self._clamped(b, at) * scale
                    term = power(ratio) if fresh is None else fresh.select(power(ratio), 0)
                    parts[0].set(parts[0] + term)
                    if self.trains:
                        parts[1].set(term.mul_add(log2(ratio), parts[1].get()))
                for total, part in zip(sums, parts, strict=True):
                    total.set(total + part.get())
        return [self._folded(total.get(), Value.__add__) for total in sums]


@dataclass(frozen=True)
class Shares(_Planes):
    @property
    def name(self) -> str:
        return f"gem_{self.element.name}_backward_{'pixels' if self.channels_last else 'planes'}"

    def build(self, b: KernelBuilder) -> None:
        real, floor = self.element.real, self._floor(b)
        for power in self._ways(b, self._note(b, 1, b.word(0), "power")[0].load(real) - 1):
            for plane, first in self._items(b):
                note, step = self._note(b, 1, plane, "mean")
                scale = b.constant(real, 1) / note.load(real, self.planes, step)
                weight = self._load(b, 0, plane, self.planes) / b["cells"].to(real)
                weight = scale.ne(scale).select(scale, weight)
                for at, _ in self._vectors(b, first, b.word(0), b["cells"]):
                    x = self._load(b, 2, at, self.lanes)
                    self._store(b, 3, at, (x < floor).select(0, power(x * scale) * weight))


def _plan(layer: Gem, target: Target, backward: bool) -> Plan:
    element, last = Element(layer.src.dtype), layer.pixel > 1
    register, channels = target.vector_bytes // element.real.size, layer.pixel if last else layer.dst.size
    # Planes finish side by side, unless there are too few to share between threads.
    together = 1 if backward or layer.cells >= 1024 else register
    planes = min(floor_power_of_two(channels), 4 * register if last else together)
    shape = element, planes, planes if last else min(floor_power_of_two(layer.cells), register), last
    groups = ceil_div(channels, planes)
    parameters = {"cells": layer.cells, "channels": channels, "groups": groups, "floor": layer.floor}
    variant = Shares(*shape) if backward else Means(*shape, len(layer.outputs) > 1)
    return Plan(variant, parameters, layer.dst.size // channels * groups, 16 * layer.src.size)


def plans(problem: Gem, region: Window, target: Target) -> list[Plan]:
    return [_plan(problem, target, backward=False)]


def backward_plans(problem: GemBackward, region: Window, target: Target) -> list[Plan]:
    return [_plan(problem.forward, target, backward=True)]
