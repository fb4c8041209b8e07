"""ROI align on the CPU."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product

from poolkit.core.window import Window
from poolkit.cpu.codegen import rounding
from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import F32, I64, Type, Value
from poolkit.cpu.roi import boxes
from poolkit.cpu.roi.boxes import Method, Side
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.roi.problem import MAX_SAMPLES, RoiAlign

_SAMPLE_BYTES = 32


@dataclass(frozen=True)
class Sampling:
    """Where the samples of a box lie along one axis.

    The table has the samples in a bin, then the number of each bin's first sample, then the samples that
    are in the image: two byte offsets and two weights each.
    """

    real: Type
    ratio: int
    aligned: bool

    def _capacity(self, bins: int, size: int) -> int:
        """Adaptive samples are over half a cell apart, unless a bin has just one."""
        return bins * self.ratio if self.ratio > 0 else 2 * bins + 4 * size + 8

    def table_bytes(self, bins: int, size: int) -> int:
        return 8 * (bins + 2) + _SAMPLE_BYTES * self._capacity(bins, size)

    def _sample(self, side: Side, number: Value) -> Pointer:
        return side.table + (side.bins + 2) * 8 + number * _SAMPLE_BYTES

    def write_table(self, b: KernelBuilder, side: Side) -> None:
        real, last = self.real, side.size - 1
        start, stop = (boxes.scaled(b, end) - 0.5 * self.aligned for end in (side.near, side.far))
        step = (stop - start if self.aligned else (stop - start).max(1)) / side.bins.to(real)
        count, capacity = b.word(self.ratio), side.bins * self.ratio
        if self.ratio < 0:
            bounded = step.clamp(0, MAX_SAMPLES)
            count = bounded.to(I64) + (bounded.to(I64).to(real) < bounded).to(I64)
            capacity = side.bins * 2 + side.size * 4 + 8
        side.table.store(count)
        written = b.variable(0)
        (side.table + 8).store(written.get())
        for index in b.range(0, side.bins):
            for sample in b.range(0, count):
                position = start + index.to(real) * step + (sample.to(real) + 0.5) * step / count.to(real)
                with b.when((position >= -1) & (position <= side.size.to(real)) & (written < capacity)):
                    position = position.clamp(0, last.to(real))
                    low = position.to(I64)
                    fraction, entry = position - low.to(real), self._sample(side, written.get())
                    words = (
                        low * side.step_bytes,
                        (low + 1).min(last) * side.step_bytes,
                        1 - fraction,
                        fraction,
                    )
                    for i, word in enumerate(words):
                        (entry + 8 * i).store(word)
                    written.set(written + 1)
            (side.table + index * 8 + 16).store(written.get())

    def divisor(self, sides: list[Side]) -> Value:
        return (sides[0].table.load(I64) * sides[1].table.load(I64)).max(1).to(self.real)

    def taps(self, b: KernelBuilder, sides: list[Side], at: list[Value]) -> Iterator[tuple[Value, Value]]:
        """The byte offset and weight of each tap of a bin, in the order that all devices share."""

        def along(side: Side, index: Value) -> Iterator[list[tuple[Value, Value]]]:
            for number in b.range(*((side.table + index * 8 + offset).load(I64) for offset in (8, 16))):
                entry = self._sample(side, number)
                yield [((entry + 8 * i).load(I64), (entry + 16 + 8 * i).load(self.real)) for i in (0, 1)]

        for rows in along(sides[0], at[0]):
            for columns in along(sides[1], at[1]):
                for (row, row_weight), (column, column_weight) in product(rows, columns):
                    yield row + column, row_weight * column_weight


@dataclass(frozen=True)
class MeanOfSamples(Method):
    sampling: Sampling
    ties: str

    @property
    def name(self) -> str:
        return f"roi_align_{self.element.name}"

    @property
    def coordinates(self) -> Type:
        return self.element.real

    @property
    def accumulator_size(self) -> int:
        return self.element.real.size

    def table_bytes(self, bins: int, size: int) -> int:
        return self.sampling.table_bytes(bins, size)

    def write_table(self, b: KernelBuilder, side: Side) -> None:
        self.sampling.write_table(b, side)

    def bin(
        self, b: KernelBuilder, sides: list[Side], at: list[Value], lanes: int, read: Callable[[Value], Value]
    ) -> list[Value]:
        element = self.element
        total = b.variable(b.constant(element.real, 0, lanes))
        for offset, weight in self.sampling.taps(b, sides, at):
            value = element.widen(b, read(offset))
            if element.is_float:
                total.set(value.mul_add(weight, total.get()))
            else:
                total.set(total + (value - b["zero_in"].to(F32)) * weight)
        divisor = self.sampling.divisor(sides)
        if element.is_float:
            return [element.narrow(b, total * (b.constant(element.real, 1) / divisor))]
        return [rounding.store_steps(b, total * b.float32("ratio") / divisor, element, self.ties)]


def plans(problem: RoiAlign, region: Window, target: Target) -> list[Plan]:
    element, info = Element(problem.src.dtype), problem.info
    sampling = Sampling(element.real, info.sampling_ratio, info.aligned)
    return [boxes.plan(problem, region, target, MeanOfSamples(element, sampling, info.convention.ties))]
