"""Lines of bins that go together, so that vectors are full however few the channels are.

A line is a row of bins: of one channel if the map is planar, and else of all. A forward pass takes a bundle
of lines through four steps, none of which gathers, and a backward pass goes the other way.

1. Each line reduces its rows of cells into ``rows``, in vectors along the row.
2. Those are transposed into ``columns``, where each cell of the row has a lane for each line.
3. Each bin reduces its columns into ``results``, in vectors across the lines.
4. Those are transposed back.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.sizes import least, most
from poolkit.core.tensor import Dims
from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer
from poolkit.cpu.codegen.runs import ceil_power_of_two
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import I64, U8, Type, Value
from poolkit.cpu.reducers.state import Types
from poolkit.cpu.roi.boxes import Box, Parameters, Point, Ranges, nest
from poolkit.cpu.roi.footprints import Footprint

#: The most vectors of a row that are between steps 1 and 2 at once.
VECTORS_AT_ONCE = 16
#: The longest row, in elements. Scratch holds one for each line of a bundle.
_LONGEST_ROW = 1 << 16
#: The lanes of step 1 in a row that is too short for a whole vector.
_NARROW = 4
#: A line is noted as its offset in the results, its channel, and its bin along each outer axis.
_NOTE_BYTES = 32


class Shape(NamedTuple):
    """Of a box's work."""

    lines: int
    pixel: int
    """The channels in a line."""
    bins: int
    """In a line."""


@dataclass(frozen=True)
class Bundles:
    footprint: Footprint
    interleaved: bool
    size: int
    """The lines in one."""
    down: int
    across: int
    out: int
    """The lanes in steps 1, 3 and 4."""

    def pixel(self, b: KernelBuilder) -> Value:
        return b["channels"] if self.interleaved else b.word(1)

    def strips(self, b: KernelBuilder, name: str, types: Sequence[Type], element: Index) -> list[Pointer]:
        """Where all lines have an element of their rows, in scratch for each of some types."""
        return [
            b.scratch + b[f"{name}{i}"] + b.word(element) * (self.size * t.size) for i, t in enumerate(types)
        ]

    def clear(self, b: KernelBuilder, first: str, end: str) -> None:
        """Zero the scratch from one parameter up to another."""
        (b.scratch + b[first]).fill(b.constant(U8, 0), b[end] - b[first])

    def each(
        self,
        b: KernelBuilder,
        ranges: Ranges,
        offset: Callable[[Point], Value],
        wanted: Callable[[Point], AbstractContextManager[None]] = lambda _: nullcontext(),
    ) -> Iterator[Value]:
        """Note the wanted lines of some channels and outer bins, and give the count of each bundle's."""
        pending = b.variable(0)
        left = b.variable(1)
        for first, last in ranges.values():
            left.set(left * (b.word(last) - first))
        for at in nest(b, ranges):
            with wanted(at):
                for i, word in enumerate((offset(at), *at.values())):
                    self._note(b, pending.get(), i).store(word)
                pending.set(pending + 1)
            left.set(left - 1)
            with b.when(pending.eq(self.size) | left.eq(0) & (pending > 0)):
                yield pending.get()
                pending.set(0)

    def _note(self, b: KernelBuilder, line: Index, word: int) -> Pointer:
        return b.scratch + b["notes"] + line * _NOTE_BYTES + 8 * word

    def offset(self, b: KernelBuilder, line: Index) -> Value:
        return self._note(b, line, 0).load(I64)

    def line(self, b: KernelBuilder, line: Value) -> tuple[Value, Point]:
        """Its first channel, and its bin along the outer axes."""
        outer = self.footprint.axes[:-1]
        c, *indices = (self._note(b, line, 1 + i).load(I64) for i in range(1 + len(outer)))
        return c, dict(zip(outer, indices, strict=True))

    def list_vectors(
        self, b: KernelBuilder, box: Box, first: Value, last: Value, aligned: bool = False
    ) -> Value:
        """List where vectors must start to cover the columns that some bins read, which may lie far apart.

        If ``aligned``, that is at multiples of their length, or else where one ends with the row.
        """
        pixel = self.pixel(b)
        count, begin, end = (b.variable(0) for _ in range(3))
        for left, right in self.footprint.columns(b, box, first, last, b["gap"]):
            near = left * pixel & -self.down if aligned else left * pixel
            has_left = (near >= begin) & (near <= end)
            begin.set(has_left.select(begin, near))
            end.set(has_left.select(end, near))
            for start in b.range(end.get(), right * pixel, self.down):
                (b.scratch + b["vectors"] + count * 8).store(start.min(b["size_w"] * pixel - self.down))
                count.set(count + 1)
                end.set(start + self.down)
        return count.get()

    def vector(self, b: KernelBuilder, number: Value) -> Value:
        """Where a listed one starts."""
        return (b.scratch + b["vectors"] + number * 8).load(I64)


def fits(parameters: Parameters, pixel: int) -> bool:
    """Whether a row of the map with so many channels in a pixel is neither too short nor too long."""
    return _NARROW <= parameters.size("w") * pixel <= _LONGEST_ROW


def terms(footprint: Footprint, parameters: Parameters, results: Dims, pixel: int) -> dict[str, float]:
    """The work of the four steps, on boxes a third as wide as the map."""
    down, across = footprint.usual_taps(parameters)
    planes = results.n * results.c // pixel
    lines = planes * results.d * results.h
    vectors = least(across * (1 + pixel / 16) / 2, parameters.size("w") * pixel / 48) + 1
    along_rows = {"rows": planes * down * vectors, "transposes": lines * vectors}
    return along_rows | {"lines": lines, "columns": lines * across * pixel, "results": math.prod(results)}


def plan(
    footprint: Footprint,
    parameters: Parameters,
    shape: Shape,
    types: Types,
    target: Target,
    exact: bool = False,
) -> Bundles:
    """``types`` are those of a state. If ``exact``, no vector of step 3 overlaps another."""
    pixel = shape.pixel
    row = parameters.size("w") * pixel
    lanes = min(max(target.vector_bytes // types.widest, 8), 16)
    # Many channels fill the vectors of step 3 with few lines, which take few shuffles.
    channels = pixel & -pixel if exact else floor_power_of_two(pixel)
    size = least(ceil_power_of_two(shape.lines), lanes, most(2 * lanes // channels, 1))
    down = lanes if row >= lanes else _NARROW
    out = least(floor_power_of_two(shape.bins * pixel), lanes)
    parameters["gap"] = down // pixel
    for name, length in (
        ("rows", VECTORS_AT_ONCE * down),
        ("columns", row),
        ("results", parameters.bins("w") * pixel),
    ):
        for i in range(len(types)):
            parameters.reserve(f"{name}{i}", length * size * types.widest)
    parameters.reserve("notes", size * _NOTE_BYTES)
    vectors = parameters["capacity_w"] * (ceil_div(pixel, down) + 1) + ceil_div(row, down)
    parameters.reserve("vectors", vectors * 8)
    return Bundles(footprint, pixel > 1, size, down, least(channels * size, 2 * lanes), out)
