"""Image gradients on the CPU.

For each output row, one pass filters the columns into two rows of scratch: smoothed and differentiated.
A second filters those along the row, and goes straight on to the magnitude and phase.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

from poolkit.core.integers import ceil_div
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


def _filtered(weights: tuple[int, ...], tap: Callable[[int], Value]) -> Value:
    terms = [tap(0) * weights[0]] if weights[0] else []
    for distance, weight in enumerate(weights[1:], start=1):
        terms.append(
            (tap(distance) + tap(-distance) if weights[0] else tap(distance) - tap(-distance)) * weight
        )
    return reduce(Value.__add__, terms)


@dataclass(frozen=True)
class Rows:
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

    def build(self, b: KernelBuilder) -> None:
        for n, c, row, strip in b.items(b["planes"], b["rows"], b["strip_parts"]):
            first, last = tiles.share(b, "strip", strip)
            at = {"n": n, "c": c, "h": b["first_row"] + row}
            left, right = (first - self._radius).max(0), (last + self._radius).min(b["width"])
            # Where column 0 would be in each row of scratch. The first pass stores aligned vectors.
            origin = b.scratch + (b["margin"] - left * self.channels * self._type.size)
            lines = [origin, origin + b["pitch"]]
            self._filter_columns(b, at, left, right, lines)
            for start, stop in ((first - self._radius, b.word(0)), (b["width"], last + self._radius)):
                self._extend(b, start, stop, lines)
            self._filter_row(b, at, first, last, lines)

    def _inside(self, index: Value, size: Value) -> Value:
        """The cell that stands for one outside the image."""
        if self.border != "reflect":
            return index.clamp(0, size - 1)
        period = (size * 2 - 2).max(1)
        turn = abs(index) % period
        return turn.min(period - turn)

    def _filter_columns(
        self, b: KernelBuilder, at: dict[str, Value], first: Value, last: Value, lines: list[Pointer]
    ) -> None:
        rows = {dy: at["h"] + dy for dy in range(-self._radius, self._radius + 1)}
        sources = {
            dy: tiles.address(b, "src", 0, **at | {"h": self._inside(h, b["height"])})
            for dy, h in rows.items()
        }
        step = None if self.packed[0] else b["src_w"]
        for offset in b.sweep((last - first) * self.channels, self.lanes):
            element, cells = first * self.channels + offset, {}
            for dy, source in sources.items():
                pointer = source + element * (self.element.size if step is None else step)
                stored = pointer.load(self.element.stored, self.lanes, step)
                cell = self.element.widen(b, stored) if self.element.is_float else stored.to(self._type)
                cells[dy] = (
                    rows[dy].within(b["height"]).select(cell, 0) if self.border == "constant" else cell
                )
            (pointer + b["src_h"]).prefetch()
            for line, weights in zip(lines, self.weights, strict=True):
                (line + element * self._type.size).store(_filtered(weights, cells.__getitem__))

    def _extend(self, b: KernelBuilder, start: Value, stop: Value, lines: list[Pointer]) -> None:
        for column in b.range(start, stop):
            source = self._inside(column, b["width"])
            for c in b.range(0, self.channels):
                for line in lines:
                    cell = (line + (source * self.channels + c) * self._type.size).load(self._type)
                    (line + (column * self.channels + c) * self._type.size).store(
                        b.constant(self._type, 0) if self.border == "constant" else cell
                    )

    def _filter_row(
        self, b: KernelBuilder, at: dict[str, Value], first: Value, last: Value, lines: list[Pointer]
    ) -> None:
        def tap(centre: Pointer, dx: int) -> Value:
            return (centre + dx * self.channels * self._type.size).load(self._type, self.lanes)

        for offset in b.sweep((last - first) * self.channels, self.lanes):
            element = first * self.channels + offset
            gx, gy = (
                _filtered(weights, partial(tap, line + element * self._type.size)).view(self.working.stored)
                for line, weights in zip(lines, reversed(self.weights), strict=True)
            )
            results = (
                polar.outputs(b, self.polar, self.working, gx, gy, self.largest) if self.polar else [gx, gy]
            )
            for array, result in enumerate(results, start=1):
                step = None if self.packed[array] else b[f"dst{array}_w"]
                target = tiles.address(b, f"dst{array}", array, **at) + element * (
                    result.type.size if step is None else step
                )
                (target + 1024).prefetch(write=True)
                target.store(result, step)


def plans(problem: Sobel, region: Window, target: Target) -> list[Plan]:
    (corner, box), tensors = image_box(region, problem.dst), problem.inputs + problem.outputs
    size, working = sizes_of(problem.src), Element(problem.working_type)
    interleaved = all(
        (strides_of(t).c, strides_of(t).w) == (t.dtype.itemsize, box.c * t.dtype.itemsize) for t in tensors
    )
    channels = box.c if interleaved else 1
    strips = min(max(box.w * channels // _STRIP, 1), box.w)
    margin, pitch = (
        ceil_div(columns * channels * working.size, SCRATCH_ALIGNMENT) * SCRATCH_ALIGNMENT
        for columns in (problem.info.size // 2, box.w // strips + box.w % strips + 2 * problem.info.size)
    )
    variant = Rows(
        problem.settings,
        Element(problem.src.dtype),
        working,
        (problem.smoothing, problem.difference),
        problem.info.border,
        problem.polar,
        None if working.is_float else problem.largest,
        channels,
        tuple(interleaved or strides_of(t).w == t.dtype.itemsize for t in tensors),
        polar.lanes_for(working, target, box.w // strips * channels),
    )
    parameters = tiles.share_parameters("strip", corner.w, box.w, strips)
    parameters |= {"planes": box.c // channels, "rows": box.h, "first_row": corner.h, "pitch": pitch}
    parameters |= {"height": size.h, "width": size.w, "margin": margin}
    for name, tensor in zip(("src", "dst1", "dst2"), tensors, strict=True):
        parameters |= tiles.tensor_parameters(name, tensor, corner)
    rows = box.n * box.c // channels * box.h
    return [Plan(variant, parameters, rows * strips, 24 * rows * box.w * channels, margin + 2 * pitch)]
