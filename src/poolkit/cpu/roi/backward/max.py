"""The gradient of a maximum goes to the one tap that its index names."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.values import I32, I64, Value
from poolkit.cpu.roi.backward.sums import BinRanges, Gradient, Sums, result_number
from poolkit.cpu.roi.boxes import Box, Point, flatten
from poolkit.cpu.roi.samples import Samples

#: The parts of a plane of results that are taken in turn.
STREAMS = 4


@dataclass(frozen=True)
class Chosen(Gradient):
    """One result at a time."""

    by_pixels: bool
    """Whether to take all the channels of a bin before the next bin."""

    def add(self, b: KernelBuilder, box: Box, bins: BinRanges, sums: Sums) -> None:
        first, last = (row * b["bins_w"] for row in bins["h"])
        for c, number in self._results(b, box, sums, first, last):
            self._add_one(b, box, sums, c, number)

    def _indices(self, b: KernelBuilder, result: Value, lanes: int) -> Value:
        return (b.operand("idx") + result * I32.size).load(I32, lanes)

    def _add_one(self, b: KernelBuilder, box: Box, sums: Sums, c: Value, number: Value) -> None:
        result = result_number(b, box, c, number)
        label = self._indices(b, result, 1).to(I64)
        grad = self.load(b, result, 1)
        own = sums.of_channel(b, c=c)
        if isinstance(self.footprint, Samples):
            at = {"h": number // b["bins_w"], "w": number % b["bins_w"]}
            for tap in self.footprint.labelled(b, box, at, label):
                with sums.if_in_band(b, tap.cell):
                    own.add(b, tap.cell, grad, tap.weight)
        else:
            first, last = (row * b["size_w"] for row in sums.rows)
            with b.when((label - first).within(last - first)):
                own.add(b, {"w": label}, grad)

    def _prefetch(self, b: KernelBuilder, result: Value) -> None:
        (b.operand("grad") + result * self.element.size).prefetch()
        (b.operand("idx") + result * I32.size).prefetch()

    def _results(
        self, b: KernelBuilder, box: Box, sums: Sums, first: Value, last: Value
    ) -> Iterator[tuple[Value, Value]]:
        """The channel and bin of each. Neighbours often name one cell, and would wait for each other."""
        if self.by_pixels:
            yield from ((c, number) for number in b.range(first, last) for c in b.range(*sums.channels))
            return
        length = (last - first) // STREAMS
        for c in b.range(*sums.channels):
            for step in b.range(0, length):
                # The streams are too short for the processor to foresee.
                self._prefetch(b, result_number(b, box, c, first) + step * STREAMS + b["ahead"])
                yield from ((c, first + step + length * stream) for stream in range(STREAMS))
            yield from ((c, number) for number in b.range(first + length * STREAMS, last))


@dataclass(frozen=True)
class Matched(Chosen):
    """For channels that lie side by side: each cell of a small bin takes the lanes whose index names it.

    A large bin goes one result at a time.
    """

    lanes: int

    @property
    def grains(self) -> tuple[int, ...]:
        return 1, self.lanes

    def add(self, b: KernelBuilder, box: Box, bins: BinRanges, sums: Sums) -> None:
        self.footprint.write_tables(b, box, bins)
        for row in b.range(*bins["h"]):
            with sums.if_near(b, self.footprint, box, {"h": row}):
                for column in b.range(*bins["w"]):
                    self._add_bin(b, box, sums, {"h": row, "w": column})

    def _add_bin(self, b: KernelBuilder, box: Box, sums: Sums, at: Point) -> None:
        number = flatten(b, at, "bins")

        def named(label: Value, c: Value) -> Value:
            result = result_number(b, box, c, number)
            is_named = self._indices(b, result, self.lanes).eq(label.to(I32))
            return is_named.select(self.load(b, result, self.lanes), 0)

        is_small = self.footprint.count(b, box, at) <= self.lanes
        with b.when(is_small):
            for tap in sums.taps(b, self.footprint, box, at):
                terms = partial(named, tap.label)
                sums.add_pixel(b, tap.cell, terms, terms(b["channels"] - self.lanes))
        with b.when(~is_small):
            for c in b.range(*sums.channels):
                self._add_one(b, box, sums, c, number)
