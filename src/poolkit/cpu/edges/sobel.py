"""Image gradients on the CPU, one strip of an output row at a time.

`Buffered` filters the columns into two rows of scratch, smoothed and differentiated. It then filters those
along the row, and goes straight on to the magnitude and phase. `Direct` needs no scratch.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import TypeAlias

from poolkit.core.integers import round_up
from poolkit.core.selection import Schedule, Selector, Terms
from poolkit.core.sizes import clamp
from poolkit.core.tensor import sizes_of, strides_of
from poolkit.core.window import Window, image_box
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.borders import shown_cell
from poolkit.cpu.codegen.builder import KernelBuilder, Pointer, Step
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import Type, Value
from poolkit.cpu.codegen.views import ChannelView
from poolkit.cpu.edges import polar
from poolkit.cpu.runtime.entry import SCRATCH_ALIGNMENT
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.edges.polar import MagnitudePhaseInfo
from poolkit.ops.edges.sobel import Sobel

_STRIP = 1536  # Elements. A strip has up to twice as many.
_OPERANDS = "src", "first", "second"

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
    view: ChannelView | None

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
        b.name_operands(*_OPERANDS)
        for n, c, h, strip in b.items(b["planes"], b["rows"], b["strip_parts"]):
            row, sources = {"n": n, "c": c, "h": b["first_row"] + h}, {}
            for dy in self._reach:
                source = tiles.address(
                    b, "src", n=n, c=c, h=shown_cell(b, self.border, row["h"] + dy, b["height"])
                )
                sources[dy] = source, (row["h"] + dy).within(b["height"])
            self._strip(b, row, sources, *tiles.share(b, "strip", strip))

    @abstractmethod
    def _strip(self, b: KernelBuilder, row: Row, sources: Sources, first: Value, last: Value) -> None:
        """Write the columns from ``first`` up to ``last``."""

    def _cells(self, b: KernelBuilder, sources: Sources, element: Value, lanes: int) -> Taps:
        """The vectors above and below an element of the row."""
        step = None if self.packed[0] else b["src_w"]
        return self._loaded(b, sources, element * (self.element.size if step is None else step), lanes, step)

    def _loaded(self, b: KernelBuilder, sources: Sources, offset: Value, lanes: int, step: Step) -> Taps:
        cells = {}
        for dy, (source, is_inside) in sources.items():
            stored = (source + offset).load(self.element.stored, lanes, step)
            cell = self.element.widen(b, stored) if self.element.is_float else stored.to(self._type)
            cells[dy] = is_inside.select(cell, 0) if self.border == "constant" else cell
        return cells

    def _any_column(self, b: KernelBuilder, sources: Sources, column: Value, channel: Value) -> Taps:
        shown = shown_cell(b, self.border, column, b["width"])
        cells = self._loaded(b, sources, shown * b["src_w"] + channel * b["src_c"], 1, None)
        if self.border != "constant":
            return cells
        return {dy: column.within(b["width"]).select(cell, 0) for dy, cell in cells.items()}

    def _fetch_next_row(self, b: KernelBuilder, sources: Sources, element: Value) -> None:
        if self.packed[0]:
            ahead = sources[self._radius][0] + b["src_h"] + element * self.element.size
            polar.prefetch(ahead, self.lanes * self.element.size, distance=0)

    def _finish(self, b: KernelBuilder, row: Row, element: Value, components: Iterable[Value]) -> None:
        gx, gy = (component.view(self.working.stored) for component in components)
        results = polar.outputs(b, self.polar, self.working, gx, gy, self.largest) if self.polar else [gx, gy]
        for name, is_packed, result in zip(_OPERANDS[1:], self.packed[1:], results, strict=True):
            step, size = None if is_packed else b[f"{name}_w"], result.type.size
            target = tiles.address(b, name, **row) + element * (size if step is None else step)
            if step is None:
                polar.prefetch(target, result.lanes * size)
            target.store(result, step)


class Buffered(_Rows):
    def _vectors(
        self, b: KernelBuilder, sources: Sources, left: Value, right: Value
    ) -> Iterator[tuple[Value, Taps]]:
        """A loop over some columns, which gives the first element of each vector and its cells."""
        if self.view:
            for offset in b.sweep(right - left, self.lanes):
                for first, picks in self.view.vectors(self.lanes):
                    cells = self._loaded(b, sources, (left + offset) * b["src_w"], self.lanes, picks)
                    yield (left + offset) * self.channels + first, cells
            return
        for offset in b.sweep((right - left) * self.channels, self.lanes):
            element = left * self.channels + offset
            self._fetch_next_row(b, sources, element)
            yield element, self._cells(b, sources, element, self.lanes)

    def _strip(self, b: KernelBuilder, row: Row, sources: Sources, first: Value, last: Value) -> None:
        size, pixel = self._type.size, self.channels * self._type.size
        left, right = (first - self._radius).max(0), (last + self._radius).min(b["width"])
        # Where column 0 would be in each row of scratch. The first pass stores aligned vectors.
        origin = b.scratch + (b["margin"] - left * pixel)
        lines = [origin, origin + b["pitch"]]
        for element, cells in self._vectors(b, sources, left, right):
            for line, weights in zip(lines, self.weights, strict=True):
                (line + element * size).store(_filtered(weights, cells))
        for column in b.range_around(first - self._radius, last + self._radius, left, right):
            for c in b.range(0, self.channels):
                cells = self._any_column(b, sources, column, c)
                for line, weights in zip(lines, self.weights, strict=True):
                    (line + (column * self.channels + c) * size).store(_filtered(weights, cells))
        for offset in b.sweep((last - first) * self.channels, self.lanes):
            element = first * self.channels + offset
            taps = [
                {dx: (line + element * size + dx * pixel).load(self._type, self.lanes) for dx in self._reach}
                for line in lines
            ]
            self._finish(b, row, element, map(_filtered, reversed(self.weights), taps))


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


class _Task:
    def __init__(self, problem: Sobel, region: Window, target: Target) -> None:
        self.problem, self.target = problem, target
        self.corner, self.box = image_box(region, problem.dst)
        tensors = problem.inputs + problem.outputs
        strides = [(strides_of(tensor), tensor.dtype.itemsize) for tensor in tensors]
        dense = [not target.general and (s.c, s.w) == (n, self.box.c * n) for s, n in strides]
        (source, size), fills_vectors = strides[0], self.box.w >= target.vector_bytes
        view = ChannelView.of(self.box.c, source.c, source.w, size) if all(dense[1:]) else None
        self.view = view if view and fills_vectors else None
        is_interleaved = all(dense) or bool(self.view)
        self.packed = tuple(not target.general and (is_interleaved or s.w == n) for s, n in strides)
        self.channels = self.box.c if is_interleaved else 1
        self.rows = self.box.n * self.box.c // self.channels * self.box.h
        self.strips = clamp(self.box.w * self.channels // _STRIP, 1, self.box.w)
        self.columns = self.box.w // self.strips

    def lanes(self, columns: int) -> int:
        return polar.lanes_for(Element(self.problem.working_type), self.target, columns * self.channels)

    def fills_direct_vectors(self) -> bool:
        """The image's first and last columns go one element at a time, and so do not count."""
        is_plain = self.problem.info.size == 3 and not self.problem.polar and self.packed[0] and not self.view
        return is_plain and self.lanes(self.columns - 2) == self.lanes(_STRIP)

    def terms(self) -> Terms:
        return {"edges": self.rows * self.channels, "bytes": self.problem.dst.nbytes}

    def plan(self, kernel: type[Buffered | Direct]) -> Plan:
        problem, corner, box = self.problem, self.corner, self.box
        size, working = sizes_of(problem.src), Element(problem.working_type)
        pixel = self.channels * working.size
        margin = round_up(problem.info.size // 2 * pixel, SCRATCH_ALIGNMENT)
        pitch = round_up((self.columns + self.strips + 2 * problem.info.size) * pixel, SCRATCH_ALIGNMENT)
        variant = kernel(
            problem.settings,
            Element(problem.src.dtype),
            working,
            (problem.smoothing, problem.difference),
            problem.info.border,
            problem.polar,
            None if working.is_float else problem.largest,
            self.channels,
            self.packed,
            self.lanes(self.columns),
            self.view,
        )
        parameters = tiles.share_parameters("strip", corner.w, box.w, self.strips)
        parameters |= {"planes": box.c // self.channels, "rows": box.h, "first_row": corner.h, "pitch": pitch}
        parameters |= {"height": size.h, "width": size.w, "margin": margin}
        for name, tensor in zip(_OPERANDS, problem.inputs + problem.outputs, strict=True):
            parameters |= tiles.tensor_parameters(name, tensor, corner)
        scratch_bytes = margin + 2 * pitch if kernel is Buffered else 0
        return Plan(variant, parameters, self.rows * self.strips, 24 * math.prod(box), scratch_bytes)


_BUFFERED = Schedule("buffered", lambda task: True, _Task.terms, partial(_Task.plan, kernel=Buffered))
_DIRECT = Schedule("direct", _Task.fills_direct_vectors, _Task.terms, partial(_Task.plan, kernel=Direct))
SELECTOR = Selector("gradient", "poolkit.cpu.edges", (_BUFFERED, _DIRECT))


def plans(problem: Sobel, region: Window, target: Target) -> list[Plan]:
    return [SELECTOR.plan(_Task(problem, region, target), "any")]
