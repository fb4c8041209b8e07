"""The gradient of a maximum goes to the one tap that its index names."""

from collections.abc import Iterator
from dataclasses import dataclass

from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.values import I32, I64, Value
from poolkit.cpu.roi.boxes import Box, flatten, nest
from poolkit.cpu.roi.gradients import Gradient, Sums, add_tap, all_bins, result_number
from poolkit.cpu.roi.samples import Samples

#: The parts of a plane of results that are taken in turn.
STREAMS = 4


@dataclass(frozen=True)
class Chosen(Gradient):
    """One result at a time."""

    by_pixels: bool
    """Whether to take all the channels of a bin before the next bin."""

    def add(self, b: KernelBuilder, box: Box, sums: Sums) -> None:
        for c, number in self._results(b, box, sums):
            self._add_one(b, box, sums, c, number)

    def _load(self, b: KernelBuilder, result: Value, lanes: int) -> tuple[Value, Value]:
        """Indices and gradients."""
        stored = (b.arrays[0] + result * self.element.size).load(self.element.stored, lanes)
        return (b.arrays[2] + result * I32.size).load(I32, lanes), self.element.widen(b, stored)

    def _add_one(self, b: KernelBuilder, box: Box, sums: Sums, c: Value, number: Value) -> None:
        index, grad = self._load(b, result_number(b, box, c, number), 1)
        label = index.to(I64)
        if isinstance(self.footprint, Samples):
            at = {"h": number // b["bins_w"], "w": number % b["bins_w"]}
            for tap in self.footprint.labelled(b, box, at, label):
                with sums.if_in_band(b, tap.cell):
                    add_tap(sums.address(b, c=c, **tap.cell), grad, tap)
        else:
            first, last = (row * b["size_w"] for row in sums.rows)
            with b.when((label - first).within(last - first)):
                sums.address(b, c=c, w=label).accumulate(grad)

    def _prefetch(self, b: KernelBuilder, result: Value) -> None:
        (b.arrays[0] + result * self.element.size).prefetch()
        (b.arrays[2] + result * I32.size).prefetch()

    def _results(self, b: KernelBuilder, box: Box, sums: Sums) -> Iterator[tuple[Value, Value]]:
        """The channel and bin of each. Neighbours often name one cell, and would wait for each other."""
        if self.by_pixels:
            yield from ((c, number) for number in b.range(0, b["bins"]) for c in b.range(*sums.channels))
            return
        length = b["bins"] // STREAMS
        for c in b.range(*sums.channels):
            for number in b.range(0, length):
                # The streams are too short for the processor to foresee.
                self._prefetch(b, box.number * b["result_n"] + c * b["bins"] + number * STREAMS + b["ahead"])
                yield from ((c, number + length * stream) for stream in range(STREAMS))
            yield from ((c, number) for number in b.range(length * STREAMS, b["bins"]))


@dataclass(frozen=True)
class Matched(Chosen):
    """For channels that lie side by side: each cell of a small bin takes the lanes whose index names it.

    A large bin goes one by one, as do the last few channels and any index that lies outside its bin.
    """

    lanes: int

    def add(self, b: KernelBuilder, box: Box, sums: Sums) -> None:
        bins, (first, last) = all_bins(b, self.footprint), sums.channels
        self.footprint.write_tables(b, box, bins)
        for at in nest(b, bins):
            number, is_small = flatten(b, at, "bins"), self.footprint.count(b, box, at) <= self.lanes
            whole = is_small.select(first + (last - first & -self.lanes), first)
            for c in b.range(first, whole, self.lanes):
                indices, grad = self._load(b, result_number(b, box, c, number), self.lanes)
                self._prefetch(b, result_number(b, box, c, number + 2))
                left = b.variable(indices)
                for taps in self.footprint.lines(b, box, at):
                    for tap in taps:
                        named = indices.eq(tap.label.to(I32))
                        left.set(named.select(-1, left))
                        with sums.if_in_band(b, tap.cell):
                            sums.address(b, c=c, **tap.cell).accumulate(named.select(grad, 0))
                with b.when((left >= 0).any(), rare=True):
                    for lane in b.lanes_of(left >= 0):
                        self._add_one(b, box, sums, c + lane, number)
            for c in b.range(whole, last):
                self._add_one(b, box, sums, c, number)
