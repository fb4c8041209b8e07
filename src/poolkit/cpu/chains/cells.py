"""A chain's passes over all its cells, in the order of memory.

An item is a part of the batch's pixels, for a group of channels. A pass that sums leaves two float64 totals
for each part and channel. The parts follow from the shape alone, so the threads change no sum.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from poolkit.cpu.chains.prologue import NORM, activated
from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.values import F64, I32, U8, Type, Value
from poolkit.ops.chains.problem import SUMS, TABLE

#: So many wide pixels are read side by side, which shares the loads of their channels' numbers.
_STREAMS = 8


@dataclass(frozen=True)
class ChainKernel:
    job: str
    operands: tuple[str, ...]
    element: Element

    def array(self, b: KernelBuilder, name: str) -> Pointer:
        return b.arrays[self.operands.index(name)]

    def entry(self, b: KernelBuilder, name: str, c: Value) -> Pointer:
        """Where a channel's number is, in the table or among the sums."""
        array, row = ("table", TABLE.index(name)) if name in TABLE else ("sums", SUMS.index(name))
        return self.array(b, array) + (b["channels"] * row + c) * self.element.real.size

    def total(self, b: KernelBuilder, part: Value, which: int, c: Value) -> Pointer:
        return self.array(b, "workspace") + ((part * 2 + which) * b["channels"] + c) * F64.size

    def pivot(self, b: KernelBuilder, c: Value) -> Pointer:
        """Moments are taken about a channel's first cell, so that a large mean costs them no digits."""
        return self.array(b, "src") + c * b["channel_step"] * self.element.size


class _Strip(NamedTuple):
    """Vectors of cells that all have the same channel in each lane."""

    c: Value
    """The channel of the first lane."""
    mask: Value | None
    """The lanes that have a channel, if pixels are wide."""
    vectors: Iterator[tuple[Value, Value | None]]
    """The number of each one's first element, and its mask."""


@dataclass(frozen=True)
class Cells(ChainKernel):
    """Its job is ``"moments"``, ``"prologue"``, ``"sums"`` or ``"epilogue"``.

    The last two find the routed gradient in ``dst``, and the last puts the input's gradient in its place.
    """

    activation: str
    pixel: int
    """The elements from one pixel to the next, or 0 if they are too many to compile in."""
    lanes: int

    @property
    def name(self) -> str:
        return f"chain_{self.element.name}_{self.activation}_{self.job}"

    def build(self, b: KernelBuilder) -> None:
        for part, group in b.items(b["groups"]):
            low = group * b["group"]
            high = (low + b["group"]).min(b["channels"])
            sums = range(2 if self.job in ("moments", "sums") else 0)
            for which in sums:
                self.total(b, part, which, low).fill(b.constant(U8, 0), (high - low) * F64.size)
            for strip in self._strips(b, part, low, high):
                numbers = self._numbers(b, strip)
                totals = [b.variable(b.constant(F64, 0, self.lanes)) for _ in sums]
                for at, mask in strip.vectors:
                    for total, term in zip(totals, self._do_vector(b, numbers, at, mask), strict=True):
                        total.set(total + (term if mask is None else mask.select(term, 0)))
                for which in sums:
                    self._add(b, self.total(b, part, which, strip.c), totals[which].get(), strip.mask)

    def _strips(self, b: KernelBuilder, part: Value, low: Value, high: Value) -> Iterator[_Strip]:
        first = part * b["share"]
        stop = (first + b["share"]).min(b["cells"])
        if not self.pixel:
            for top in b.range(first, stop, _STREAMS):
                for c, mask in self._cover(b, low, high):
                    pixels = b.range(top, (top + _STREAMS).min(stop))
                    yield _Strip(c, mask, ((pixel * b["channels"] + c, mask) for pixel in pixels))
            return
        plane = b["plane"]
        for n in b.range(first // plane, (stop - 1) // plane + 1):
            start, end = ((edge - n * plane).clamp(0, plane) * self.pixel for edge in (first, stop))
            for c in b.range(low, high, self.pixel):
                origin = (n * b["channels"] + c) * plane
                yield _Strip(c, None, self._cover(b, origin + start, origin + end))

    def _cover(self, b: KernelBuilder, start: Value, stop: Value) -> Iterator[tuple[Value, Value | None]]:
        """Vectors of whole pixels, or of channels. None overlaps another, since no cell may count twice."""
        step = self.lanes - self.lanes % (self.pixel or 1)
        whole = start if step < self.lanes else stop - (stop - start) % step
        if step == self.lanes:
            yield from ((at, None) for at in b.range(start, whole, step))
        for at in b.range(whole, stop, step):
            yield at, b.iota(self.lanes) < (stop - at).min(step).to(I32)

    def _of_channels(self, at: Pointer, type_: Type, strip: _Strip) -> Value:
        """Each lane's number, from an array that has one for each channel."""
        if not self.pixel:
            return at.load(type_, self.lanes, mask=strip.mask)
        return at.load(type_, self.pixel).pick([lane % self.pixel for lane in range(self.lanes)])

    def _numbers(self, b: KernelBuilder, strip: _Strip) -> dict[str, Value]:
        element = self.element
        if self.job == "moments":
            return {
                "mean": element.widen(b, self._of_channels(self.pivot(b, strip.c), element.stored, strip))
            }
        names = [*NORM] * ("table" in self.operands) + [*SUMS[2:]] * ("sums" in self.operands)
        return {name: self._of_channels(self.entry(b, name, strip.c), element.real, strip) for name in names}

    def _do_vector(
        self, b: KernelBuilder, numbers: dict[str, Value], at: Value, mask: Value | None
    ) -> Sequence[Value]:
        """Returns the terms of the two totals, if the job has any."""
        element = self.element

        def load(name: str) -> Value:
            address = self.array(b, name) + at * element.size
            return element.widen(b, element.load(address, self.lanes, mask=mask))

        x = load("src")
        if self.job == "moments":
            distance = x.to(F64) - numbers["mean"].to(F64)
            return distance, distance * distance
        distance = x - numbers["mean"] if numbers else x
        routed = x if self.job == "prologue" else load("dst")
        result, term = activated(b, self.activation, element, numbers, x, routed)
        if self.job == "sums":
            return term.to(F64), (term * distance).to(F64)
        if "slant" in numbers:
            result = term.mul_add(numbers["scale"], distance.mul_add(numbers["slant"], numbers["level"]))
        elif self.job == "epilogue":
            result = term * numbers["scale"] if numbers else term
        target = self.array(b, self.operands[-1]) + at * element.size
        target.store(element.narrow(b, result), mask=mask)
        return ()

    def _add(self, b: KernelBuilder, totals: Pointer, lanes: Value, mask: Value | None) -> None:
        """Adds each lane to the total of its channel."""
        if not self.pixel:
            totals.store(totals.load(F64, self.lanes, mask=mask) + lanes, mask=mask)
        for c in range(self.pixel):
            own = (b.iota(self.lanes) % self.pixel).eq(c).select(lanes, 0)
            while own.lanes > 1:
                own = own.pick(range(own.lanes // 2)) + own.pick(range(own.lanes // 2, own.lanes))
            (totals + c * F64.size).accumulate(own)
