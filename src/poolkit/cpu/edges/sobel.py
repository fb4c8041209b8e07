"""Image gradients on the CPU, one strip of an output row at a time.

`Buffered` filters the columns into two rows of scratch, smoothed and differentiated. It then filters those
along the row, and goes straight on to the magnitude and phase. `Direct` needs no scratch.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

from poolkit.core.integers import ceil_div
from poolkit.core.sizes import clamp
from poolkit.core.tensor import sizes_of, strides_of
from poolkit.core.window import Window, image_box
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import Type, Value
from poolkit.cpu.edges import polar
from poolkit.cpu.runtime.entry import SCRATCH_ALIGNMENT
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.edges.polar import MagnitudePhaseInfo
from poolkit.ops.edges.sobel import Sobel

_STRIP = 1536  # Elements. A strip has up to twice as many.
_LEAST_DIRECT_COLUMNS = 96

#: Vectors by their distance from the centre of the filter.
Taps: TypeAlias = dict[int, Value]
#: The ``n``, ``c`` and ``h`` of an output row.
Row: TypeAlias = dict[str, Value]
#: For each distance from an output row, the source row that stands there, and whether it is in the image.
Sources: TypeAlias = dict[int, tuple[Pointer, Value]]


def _filtered(weights: tuple[int, ...], taps: Taps) -> Value:
    terms = [taps[0] * weights[0]] if weights[0] else []
    for distance, weight in enumerate(weights[1:], start=1):
        after, before = taps[distance], taps[-distance]
        terms.append((after + before if weights[0] else after - before) * weight)
    return reduce(Value.__add__, terms)


@dataclass(frozen=True)
class _Rows(ABC):
    label: str
    element: Element
    working: Element
    weights: tuple[tuple[int, ...], tuple[int, ...]]
    border: str
    polar: MagnitudePhaseInfo | None
    largest: int | None
    channels: int
    """Those that are interleaved along a row."""
    packed: tuple[bool, ...]
    lanes: int

    @property
    def name(self) -> str:
        return f"{self.label}_{self.element.name}"

    @property
    def _type(self) -> Type:
        return self.working.real if self.working.is_float else self.working.stored

    @property
    def _radius(self) -> int:
        return len(self.weights[0]) - 1

    @property
    def _reach(self) -> range:
        return range(-self._radius, self._radius + 1)

    def build(self, b: KernelBuilder) -> None:
        for n, c, h, strip in b.items(b["planes"], b["rows"], b["strip_parts"]):
            row, sources = {"n": n, "c": c, "h": b["first_row"] + h}, {}
            for dy in self._reach:
                source = tiles.address(b, "src", 0, n=n, c=c, h=self._inside(row["h"] + dy, b["height"]))
                sources[dy] = source, (row["h"] + dy).within(b["height"])
            self._strip(b, row, sources, *tiles.share(b, "strip", strip))

    @abstractmethod
    def _strip(self, b: KernelBuilder, row: Row, sources: Sources, first: Value, last: Value) -> None:
        """Write the columns from ``first`` up to ``last``."""

    def _inside(self, index: Value, size: Value) -> Value:
        """The cell that stands for one outside the image."""
        if self.border != "reflect":
            return index.clamp(0, size - 1)
        # An image narrower than the filter reflects more than once.
        for _ in range(self._radius):
            index = abs(index).min((size - 1) * 2 - abs(index))
        return index.max(0)

    def _cells(self, b: KernelBuilder, sources: Sources, element: Value, lanes: int) -> Taps:
        """The vectors above and below an element of the row."""
        step, cells = None if self.packed[0] else b["src_w"], {}
        for dy, (source, is_inside) in sources.items():
            pointer = source + element * (self.element.size if step is None else step)
            stored = pointer.load(self.element.stored, lanes, step)
            cell = self.element.widen(b, stored) if self.element.is_float else stored.to(self._type)
            cells[dy] = is_inside.select(cell, 0) if self.border == "constant" else cell
        return cells

    def _fetch_next_row(self, b: KernelBuilder, sources: Sources, element: Value) -> None:
        if self.packed[0]:
            ahead = sources[self._radius][0] + b["src_h"] + element * self.element.size
            polar.prefetch(ahead, self.lanes * self.element.size, distance=0)

    def _finish(self, b: KernelBuilder, row: Row, element: Value, components: Iterable[Value]) -> None:
        gx, gy = (component.view(self.working.stored) for component in components)
        results = polar.outputs(b, self.polar, self.working, gx, gy, self.largest) if self.polar else [gx, gy]
        for array, result in enumerate(results, start=1):
            step, size = None if self.packed[array] else b[f"dst{array}_w"], result.type.size
            target = tiles.address(b, f"dst{array}", array, **row) + element * (
                size if step is None else step
            )
            if step is None:
                polar.prefetch(target, result.lanes * size)
            target.store(result, step)


class Buffered(_Rows):
    def _strip(self, b: KernelBuilder, row: Row, sources: Sources, first: Value, last: Value) -> None:
        size, pixel = self._type.size, self.channels * self._type.size
        left, right = (first - self._radius).max(0), (last + self._radius).min(b["width"])
        # Where column 0 would be in each row of scratch. The first pass stores aligned vectors.
        origin = b.scratch + (b["margin"] - left * pixel)
        lines = [origin, origin + b["pitch"]]
        for offset in b.sweep((right - left) * self.channels, self.lanes):
            element = left * self.channels + offset
            self._fetch_next_row(b, sources, element)
            cells = self._cells(b, sources, element, self.lanes)
            for line, weights in zip(lines, self.weights, strict=True):
                (line + element * size).store(_filtered(weights, cells))
        for start, stop in ((first - self._radius, b.word(0)), (b["width"], last + self._radius)):
            self._extend(b, start, stop, lines)
        for offset in b.sweep((last - first) * self.channels, self.lanes):
            element = first * self.channels + offset
            taps = [
                {dx: (line + element * size + dx * pixel).load(self._type, self.lanes) for dx in self._reach}
                for line in lines
            ]
            self._finish(b, row, element, map(_filtered, reversed(self.weights), taps))

    def _extend(self, b: KernelBuilder, start: Value, stop: Value, lines: list[Pointer]) -> None:
        for column in b.range(start, stop):
            source = self._inside(column, b["width"])
            for c in b.range(0, self.channels):
                for line in lines:
                    cell = (line + (source * self.channels + c) * self._type.size).load(self._type)
                    (line + (column * self.channels + c) * self._type.size).store(
                        b.constant(self._type, 0) if self.border == "constant" else cell
                    )


class Direct(_Rows):
    """For gx and gy of a 3x3 filter, where filtering each column three times costs less than storing it."""

    def _strip(self, b: KernelBuilder, row: Row, sources: Sources, first: Value, last: Value) -> None:
        left, right = first.max(1), last.min(b["width"] - 1)
        for offset in b.sweep((right - left) * self.channels, self.lanes):
            element = left * self.channels + offset
            self._fetch_next_row(b, sources, element)
            columns = [
                self._cells(b, sources, element + dx * self.channels, self.lanes) for dx in self._reach
            ]
            self._finish(b, row, element, self._components(*columns))
        for column in b.range_around(first, last, left, right):
            for c in b.range(0, self.channels):
                columns = [self._any_column(b, sources, column + dx, c) for dx in self._reach]
                self._finish(b, row, column * self.channels + c, self._components(*columns))

    def _any_column(self, b: KernelBuilder, sources: Sources, column: Value, channel: Value) -> Taps:
        cells = self._cells(b, sources, self._inside(column, b["width"]) * self.channels + channel, 1)
        if self.border != "constant":
            return cells
        return {dy: column.within(b["width"]).select(cell, 0) for dy, cell in cells.items()}

    def _components(self, left: Taps, middle: Taps, right: Taps) -> list[Value]:
        if self.working.is_float:
            columns = {-1: left, 0: middle, 1: right}
            return [
                _filtered(across, {dx: _filtered(down, cells) for dx, cells in columns.items()})
                for down, across in (self.weights, self.weights[::-1])
            ]
        # Integers add in any order, so gx and gy can share the differences along the diagonals.
        (centre, corner), falling, rising = self.weights[0], right[1] - left[-1], right[-1] - left[1]
        return [
            (falling + rising) * corner + (right[0] - left[0]) * centre,
            (falling - rising) * corner + (middle[1] - middle[-1]) * centre,
        ]


def plans(problem: Sobel, region: Window, target: Target) -> list[Plan]:
    (corner, box), tensors = image_box(region, problem.dst), problem.inputs + problem.outputs
    size, working = sizes_of(problem.src), Element(problem.working_type)
    interleaved = not target.general and all(
        (strides_of(t).c, strides_of(t).w) == (t.dtype.itemsize, box.c * t.dtype.itemsize) for t in tensors
    )
    packed = tuple(
        not target.general and (interleaved or strides_of(t).w == t.dtype.itemsize) for t in tensors
    )
    channels = box.c if interleaved else 1
    strips = clamp(box.w * channels // _STRIP, 1, box.w)
    columns = box.w // strips
    # The image's first and last columns go one element at a time, so they must be a small part of a strip.
    direct = problem.info.size == 3 and not problem.polar and packed[0] and columns >= _LEAST_DIRECT_COLUMNS
    margin, pitch = (
        ceil_div(n * channels * working.size, SCRATCH_ALIGNMENT) * SCRATCH_ALIGNMENT
        for n in (problem.info.size // 2, columns + box.w % strips + 2 * problem.info.size)
    )
    variant = (Direct if direct else Buffered)(
        problem.settings,
        Element(problem.src.dtype),
        working,
        (problem.smoothing, problem.difference),
        problem.info.border,
        problem.polar,
        None if working.is_float else problem.largest,
        channels,
        packed,
        polar.lanes_for(working, target, (columns - 2 * direct) * channels),
    )
    parameters = tiles.share_parameters("strip", corner.w, box.w, strips)
    parameters |= {"planes": box.c // channels, "rows": box.h, "first_row": corner.h, "pitch": pitch}
    parameters |= {"height": size.h, "width": size.w, "margin": margin}
    for name, tensor in zip(("src", "dst1", "dst2"), tensors, strict=True):
        parameters |= tiles.tensor_parameters(name, tensor, corner)
    rows, scratch_bytes = box.n * box.c // channels * box.h, 0 if direct else margin + 2 * pitch
    return [Plan(variant, parameters, rows * strips, 24 * rows * box.w * channels, scratch_bytes)]
