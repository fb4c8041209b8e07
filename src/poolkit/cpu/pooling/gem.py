"""Generalised-mean pooling and its backward pass.

Whole powers are summed as they are. Any other, or a sum that may have left the range of floats, takes two
reads of its plane: for the largest cell, and from the cache for the powers of the cells over that.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.sizes import least
from poolkit.core.window import Window
from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.exponentials import (
    exp2,
    exp2_parts,
    log2,
    log2_near_one,
    multiplied_out,
    split,
    two_to,
)
from poolkit.cpu.codegen.runs import ceil_power_of_two, widest_within
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import F32, F64, I32, Value
from poolkit.cpu.reducers.base import Reducer
from poolkit.cpu.reducers.extreme import Extreme
from poolkit.cpu.reducers.results import Results
from poolkit.cpu.reducers.state import Buffer, Running, State
from poolkit.cpu.reducers.sum import FloatSum
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.gem import NOTES, Gem, GemBackward

_USUAL_POWER = 3
_MOST_MULTIPLIED = 7
_LONG_PLANE = 1024
#: Between this and its reciprocal, a mean of powers has lost no term that matters.
_LEAST_SAFE_MEAN = 2.0**-80


@dataclass(frozen=True)
class _Planes:
    """A vector holds ``span`` cells of ``channels`` planes each. An item is a ``stack`` of such groups.

    If the channels are no power of two, vectors repeat the last.
    """

    element: Element
    channels: int
    span: int
    stack: int

    @property
    def _width(self) -> int:
        return ceil_power_of_two(self.channels)

    @property
    def _planes(self) -> int:
        return self.channels * self.stack

    @property
    def _order(self) -> str:
        return "pixels" if self.channels > 1 else "planes"

    def _items(self, b: KernelBuilder) -> Iterator[tuple[Value, Value]]:
        """The number of the first plane, and of its first element."""
        for n, group in b.items(b["groups"]):
            c = (group * self._planes).min(b["planes"] - self._planes)
            yield n * b["planes"] + c, n * b["planes"] * b["cells"] + c * b["plane_step"]

    def _padded(self, value: Value) -> Value:
        if self._width == self.channels:
            return value
        lanes, last = range(value.lanes // self.channels * self._width), self.channels - 1
        return value.pick([i // self._width * self.channels + min(i % self._width, last) for i in lanes])

    def _unpadded(self, value: Value) -> Value:
        return value.pick([i for i in range(value.lanes) if i % self._width < self.channels])

    def _repeated(self, value: Value) -> Value:
        """From a lane for each channel to a whole vector."""
        return value.pick([i % value.lanes for i in range(self.span * self._width)])

    def _load(self, b: KernelBuilder, array: int, at: Value, cells: int) -> Value:
        stored = (b.arrays[array] + at * self.element.size).load(self.element.stored, cells * self.channels)
        return self.element.widen(b, self._padded(stored))

    def _store(self, b: KernelBuilder, array: int, at: Value, value: Value) -> None:
        (b.arrays[array] + at * self.element.size).store(self._unpadded(self.element.narrow(b, value)))

    def _floor(self, b: KernelBuilder) -> Value:
        return b["floor"].view(F64).to(self.element.real)

    def _note(self, b: KernelBuilder, array: int, plane: Value, name: str) -> tuple[Pointer, Value]:
        """Where one of a plane's notes is, and how far on the next plane's."""
        size = self.element.real.size
        return b.arrays[array] + (plane * len(NOTES) + NOTES.index(name)) * size, b.word(len(NOTES) * size)


def _is_multiplied(p: Value) -> Value:
    return p.clamp(1, _MOST_MULTIPLIED).to(I32).to(p.type).eq(p)


def _ways(b: KernelBuilder, p: Value, usual: int) -> Iterator[Callable[[Value], Value]]:
    """A branch for each way to take a power, since a small whole one is much quicker multiplied out."""
    bits = p.clamp(1, _MOST_MULTIPLIED).to(I32)

    def multiplied(x: Value) -> Value:
        factors = [(bits & 1 << i).ne(0).select(f, 1) for i, f in enumerate((x, x * x, x * x * (x * x)))]
        return factors[0] * factors[1] * factors[2]

    with b.when(p.eq(usual)):
        yield partial(multiplied_out, power=usual)
    with b.when(_is_multiplied(p) & p.ne(usual)):
        yield multiplied
    with b.when(~_is_multiplied(p)):
        yield lambda x: exp2(log2(x) * p)


def _root(power: Value, p: Value) -> tuple[Value, Value]:
    """And its logarithm. That is taken in float64, where its whole part costs the rest no digits."""
    (mantissa, exponent), reciprocal = split(power), power.code.constant(F64, 1) / p.to(F64)
    logarithm = (exponent.to(F64) + log2_near_one(mantissa, power.type).to(F64)) * reciprocal
    fraction, whole = exp2_parts(logarithm, power.type)
    return (fraction * two_to(whole)).to(power.type), logarithm.to(power.type)


@dataclass(frozen=True)
class Means(_Planes):
    trains: bool
    slopes: bool

    @property
    def name(self) -> str:
        return f"gem_{self.element.name}_{self._order}"

    def build(self, b: KernelBuilder) -> None:
        real = self.element.real
        p, ones = b.arrays[1].load(real), b.constant(real, 1, self._width * self.stack)
        for plane, first in self._items(b):
            # Each plane decides for itself, so that its result does not depend on its neighbours.
            is_safe, is_first = b.variable(_is_multiplied(p).splat(ones.lanes)), b.variable(_is_multiplied(p))
            with b.loop() as end:
                largest = b.variable(ones)
                with b.when(~is_first):
                    largest.set(is_safe.select(ones, self._largest(b, first)))
                unit = largest.min(2.0**126 if real == F32 else 2.0**1022)  # It has a normal reciprocal.
                total, *weighted = self._sums(b, p, ones / unit, first)
                power = total / b["cells"].to(real)
                is_safe.set((power > _LEAST_SAFE_MEAN) & (power < 1 / _LEAST_SAFE_MEAN))
                is_done = ~(is_first & (~is_safe).any())
                with b.when(is_done):
                    root, logarithm = _root(power, p)
                    mean = (largest < math.inf).select(root * unit, largest)
                    excess = weighted[0] / total - logarithm if weighted else ones * 0
                    self._write(b, plane, (mean, excess * math.log(2) * mean / p, p.splat(mean.lanes)))
                b.leave(end, is_done)
                is_first.set(0)

    def _write(self, b: KernelBuilder, plane: Value, notes: Sequence[Value]) -> None:
        self._store(b, 2, plane, notes[0])
        if self.trains:
            for name, value in zip(NOTES, notes, strict=True):
                note, step = self._note(b, 3, plane, name)
                note.store(self._unpadded(value), step)

    def _clamped(self, b: KernelBuilder, first: Value, cell: Value) -> Value:
        x, floor = self._load(b, 0, first + cell * b["pixel"], self.span), self._floor(b)
        return (x < floor).select(floor, x)

    def _stacked(
        self, b: KernelBuilder, first: Value, reducer: Reducer, reduce: Callable[[Value, Value], State]
    ) -> State:
        """A lane for each plane. ``reduce`` gives a vector, from a group's number and start."""
        if self.stack == 1:
            return reducer.fold_lanes(b, reduce(b.word(0), first), width=self._width)
        lanes = min(self.span, b.target.vector_bytes // self.element.real.size)
        held = partial(Buffer.at, b.scratch, self.stack * b.target.vector_bytes)
        for number in b.range(0, self.stack):
            total = reducer.fold_lanes(b, reduce(number, first + number * b["cells"]), width=lanes)
            held(total.types).plus(number * lanes).store(total)
        return reducer.fold_lanes(b, held(total.types).load(self.stack * lanes), self.stack)

    def _largest(self, b: KernelBuilder, first: Value) -> Value:
        """As unsigned integers, positive numbers keep their order and NaN is the largest."""
        bits = Element(np.dtype(f"u{self.element.real.size}"))
        reducer = Extreme(Results(bits, bits), "max")

        def reduce(_: Value, start: Value) -> State:
            def read(cell: Value) -> State:
                return State.of(self._clamped(b, start, cell).view(bits.stored))

            return reducer.run(b, b["cells"], self.span, read, self._width)

        return self._stacked(b, first, reducer, reduce)[0].view(self.element.real)

    def _sums(self, b: KernelBuilder, p: Value, scales: Value, first: Value) -> State:
        """Of the powers of the scaled cells, and for slopes of those times the cells' logarithms."""
        reducer = FloatSum(Results(self.element, self.element), "sum", p.type)

        def reduce(number: Value, start: Value) -> State:
            scale = self._repeated(scales if self.stack == 1 else scales.lane(number))
            sums = Running(b, State([scale] * (1 + self.slopes)))
            for power in _ways(b, p, _USUAL_POWER):

                def read(cell: Value, power: Callable[[Value], Value] = power) -> State:
                    ratio = self._clamped(b, start, cell) * scale
                    term = power(ratio)
                    return State.of(term, term * log2(ratio)) if self.slopes else State.of(term)

                sums.set(reducer.run(b, b["cells"], self.span, read, self._width))
            return sums.get()

        return self._stacked(b, first, reducer, reduce)


@dataclass(frozen=True)
class Shares(_Planes):
    @property
    def name(self) -> str:
        return f"gem_{self.element.name}_backward_{self._order}"

    def build(self, b: KernelBuilder) -> None:
        real, floor = self.element.real, self._floor(b)
        for power in _ways(b, self._note(b, 1, b.word(0), "power")[0].load(real) - 1, _USUAL_POWER - 1):
            for plane, first in self._items(b):
                note, step = self._note(b, 1, plane, "mean")
                scale = b.constant(real, 1) / self._padded(note.load(real, self.channels, step))
                weight = self._load(b, 0, plane, 1) / b["cells"].to(real)
                scale, weight = self._repeated(scale), self._repeated(scale.ne(scale).select(scale, weight))
                for cell in b.sweep(b["cells"], self.span):
                    x = self._load(b, 2, at := first + cell * b["pixel"], self.span)
                    self._store(b, 3, at, (x < floor).select(0, power(x * scale) * weight))


def _plan(layer: Gem, target: Target, backward: bool) -> Plan:
    element = Element(layer.src.dtype)
    pixel = layer.pixel
    cells = layer.cells
    register = max(target.vector_bytes // element.real.size, 1)
    planes = pixel if pixel > 1 else layer.dst.size
    channels = int(floor_power_of_two(least(pixel, 4 * register)))
    span = 1
    stack = 1
    if pixel < register:
        channels = int(pixel)
        span = register // ceil_power_of_two(channels)
        # Long planes fill several registers, so that a sum does not wait for the one before.
        span = 4 * span if cells * pixel >= _LONG_PLANE else widest_within(cells, span, min(span, 4))
    if pixel == 1 and cells < _LONG_PLANE and not backward:  # Short planes finish side by side.
        stack = widest_within(planes, register)
    shape = element, channels, span, stack
    groups = ceil_div(planes, channels * stack)
    variant = Shares(*shape) if backward else Means(*shape, len(layer.outputs) > 1, layer.slopes)
    parameters = {
        "cells": cells,
        "floor": layer.floor,
        "planes": planes,
        "groups": groups,
        "pixel": pixel,
        "plane_step": 1 if pixel > 1 else cells,
    }
    scratch = 2 * stack * target.vector_bytes * (stack > 1)
    return Plan(variant, parameters, layer.dst.size // planes * groups, 8 * layer.src.size, scratch)


def plans(problem: Gem, region: Window, target: Target) -> list[Plan]:
    return [_plan(problem, target, backward=False)]


def backward_plans(problem: GemBackward, region: Window, target: Target) -> list[Plan]:
    return [_plan(problem.forward, target, backward=True)]
