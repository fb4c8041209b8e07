"""Pooling straight from the input, one pixel at a time, with vectors along the channels.

Loops over the taps serve any window. Small windows also get an unrolled body for the interior, in which
neighbouring pixels share their columns.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.tensor import Dims, strides_of
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import Value
from poolkit.cpu.pooling.layer import Frame, Layer, layer_parameters
from poolkit.cpu.pooling.reducers import OrderedExtreme
from poolkit.cpu.runtime.job import SHARED_COST, Plan
from poolkit.ops.pooling.problem import Pooling

_TILE_BYTES = 96 << 10
_PREFETCH_BYTES = 768
_STREAMS = 8
_ENOUGH_ITEMS = 64
_WIDE_PIXEL_BYTES = 512


@dataclass(frozen=True)
class Interior:
    pixels: int
    lanes: int
    pixel_bytes: int
    carries: bool
    """Whether the totals of shared columns wait in scratch, and not in registers."""


@dataclass(frozen=True)
class Pixels:
    layer: Layer
    lanes: int
    packed: bool
    channels: int | None
    """The channels of every tile, if they are compiled in."""
    interior: Interior | None
    streams: bool

    @property
    def name(self) -> str:
        return self.layer.name("pixels")

    @property
    def _in_order(self) -> bool:
        return isinstance(self.layer.reducer, OrderedExtreme)

    def build(self, b: KernelBuilder) -> None:
        frame = Frame(b, self.layer, self.packed)
        for n, row, strip, part in b.items(b["height"], b["strip_parts"], b["channel_parts"]):
            first, last = tiles.share(b, "strip", strip)
            c0, c1 = tiles.share(b, "channel", part)
            at = {"n": n, "c": c0, "h": b["first_row"] + row}
            channels = self.channels or c1 - c0
            # Pixels from skip_from up to skip_to go to the unrolled body.
            skip_from = skip_to = last
            if self.interior:
                low, high = (
                    first.max(frame.columns.interior("start")),
                    last.min(frame.columns.interior("stop")),
                )
                fits = frame.b.word(frame.rows.cells(at["h"])[1]).eq(frame.rows.kernel)
                fits &= high - low >= self.interior.pixels
                skip_from, skip_to = fits.select(low, last), fits.select(high, last)
                with b.when(fits):
                    if self.interior.carries:
                        self._carried(frame, at | {"w": low}, high - low)
                    else:
                        for offset in b.sweep(high - low, self.interior.pixels):
                            self._unrolled(frame, at | {"w": low + offset}, channels)
            for column in b.range_around(first, last, skip_from, skip_to):
                (self._streamed if self.streams else self.looped)(frame, at | {"w": column}, channels)
        frame.reducer.conclude(b)

    def _unrolled(self, frame: Frame, at: dict[str, Value], channels: Index) -> None:
        b, layer, interior = frame.b, self.layer, self.interior
        assert interior and layer.rows.kernel and layer.columns.kernel and layer.columns.stride
        top, left = frame.rows.start(at["h"]), frame.columns.start(at["w"])
        corner = tiles.address(b, "src", 0, n=at["n"], c=at["c"], w=left)
        rows = [top + dy * layer.rows.dilation for dy in range(layer.rows.kernel)]
        for c in b.sweep(channels, interior.lanes):
            lines = [corner + (row * b["src_h"]) + c * layer.element.size for row in rows]

            self._prefetch(lines)

            @cache
            def column(dx: int) -> list[Value]:
                return [
                    frame.reducer.lift(
                        b,
                        (line + dx * interior.pixel_bytes).load(layer.element.stored, interior.lanes),
                        layer.total,
                        lambda row=row: frame.position(row, left + dx, top),  # type: ignore[misc]
                    )
                    for row, line in zip(rows, lines, strict=True)  # noqa: B023
                ]

            for pixel in range(interior.pixels):
                taps = [
                    pixel * layer.columns.stride + dx * layer.columns.dilation
                    for dx in range(layer.columns.kernel)
                ]
                if self._in_order:
                    terms = [cell for line in zip(*map(column, taps), strict=True) for cell in line]
                else:
                    terms = [frame.reducer.fold(b, column(dx)) for dx in taps]
                total = frame.reducer.fold(b, terms)
                here = at | {"c": at["c"] + c, "w": at["w"] + pixel}
                frame.write(total, frame.taps, frame.taps, here, frame.channel_lanes(interior.lanes), top)

    def _carried(self, frame: Frame, at: dict[str, Value], pixels: Value) -> None:
        """Wide pixels crowd into a few sets of the cache. So at stride 1 each is read once for a row."""
        b, layer, interior, reducer = frame.b, self.layer, self.interior, frame.reducer
        assert interior and layer.rows.kernel and layer.columns.kernel and self.channels
        top, left = frame.rows.start(at["h"]), frame.columns.start(at["w"])
        rows = [top + dy * layer.rows.dilation for dy in range(layer.rows.kernel)]
        lanes, type_, channels = interior.lanes, layer.total, self.channels
        lines = [tiles.address(b, "src", 0, n=at["n"], c=at["c"], h=row) for row in rows]
        slots = [b.variable(i * _slot_bytes(layer, channels)) for i in range(layer.columns.kernel)]

        def columns(count: Index, first: Value) -> Iterator[tuple[Value, Value, list[Value]]]:
            for step in b.range(0, count):
                held = [slot.get() for slot in slots]
                for c in b.sweep(channels, lanes):
                    cells = [
                        self._cell(frame, line + c * layer.element.size, row, first + step, top, lanes)
                        for row, line in zip(rows, lines, strict=True)
                    ]
                    new = reducer.fold(b, cells)
                    places = [b.scratch + offset + c * type_.size for offset in held]
                    earlier = [place.load(type_, lanes) for place in places[:-1]]
                    places[-1].store(new)
                    yield step, c, [*earlier, new]
                for slot, offset in zip(slots, held[1:] + held[:1], strict=True):
                    slot.set(offset)

        list(columns(len(slots) - 1, left))
        for step, c, totals in columns(pixels, left + (len(slots) - 1)):
            here = at | {"c": at["c"] + c, "w": at["w"] + step}
            frame.write(
                reducer.fold(b, totals), frame.taps, frame.taps, here, frame.channel_lanes(lanes), top
            )

    def _prefetch(self, lines: list[Pointer]) -> None:
        """Loads a pixel apart defeat the processor's own prefetcher. The upper rows are cached already."""
        interior, columns = self.interior, self.layer.columns
        assert interior and columns.stride and columns.kernel
        cells = interior.pixels * columns.stride
        ahead = ceil_div(_PREFETCH_BYTES, cells * max(abs(interior.pixel_bytes), 1)) * cells
        for line in lines[-(self.layer.rows.stride or 1) :]:
            for dx in range(cells):
                if (
                    dx % columns.stride < columns.kernel
                    and dx * interior.pixel_bytes % 64 < interior.pixel_bytes
                ):
                    (line + (ahead + dx) * interior.pixel_bytes).prefetch()

    def _streamed(self, frame: Frame, at: dict[str, Value], channels: Index) -> None:
        """For many wide pixels: a few of them at a time are read from end to end, into totals in scratch."""
        b, layer, reducer, type_ = frame.b, self.layer, frame.reducer, self.layer.total
        (top, height), (left, width) = frame.rows.cells(at["h"]), frame.columns.cells(at["w"])
        stop = b.word(channels)

        # A last vector that steps back has a slot of its own, or its neighbour's lanes would add twice.
        def slots() -> Iterator[tuple[Value, Pointer, Pointer]]:
            for c in b.range(0, stop, self.lanes):
                slot = b.scratch + c * type_.size
                yield c.min(stop - self.lanes), slot + (stop + self.lanes) * type_.size, slot

        for c, _, total in slots():
            total.store(self._empty(frame, at | {"c": at["c"] + c}, top, left))
        for dy in b.range(0, height):
            row = top + dy * layer.rows.dilation
            origin = tiles.address(b, "src", 0, n=at["n"], c=at["c"], h=row)
            for first in b.range(0, width, _STREAMS):
                last = (first + _STREAMS).min(width)
                for c, line, total in slots():
                    part = b.variable(self._empty(frame, at | {"c": at["c"] + c}, top, left))
                    cells = origin + c * layer.element.size
                    with b.when(first > 0):
                        part.set(line.load(type_, self.lanes))
                    for dx in b.range(first, last):
                        cell = self._cell(frame, cells, row, left + dx * layer.columns.dilation, top)
                        part.set(reducer.combine(b, part.get(), cell))
                    with b.when(last < width):
                        line.store(part.get())
                    with b.when(last >= width):
                        total.store(reducer.combine(b, total.load(type_, self.lanes), part.get()))
        for c, _, total in slots():
            self._write(
                frame, total.load(type_, self.lanes), b.word(height) * width, at | {"c": at["c"] + c}, top
            )

    def _empty(self, frame: Frame, at: dict[str, Value], top: Value, left: Value) -> Value:
        """A total to start from. The window's first cell serves a reducer that has no identity."""
        if not self._in_order:
            return frame.reducer.identity(frame.b, self.layer.total).splat(self.lanes)
        line = tiles.address(frame.b, "src", 0, n=at["n"], c=at["c"], h=top)
        return self._cell(frame, line, top, left, top)

    def _cell(
        self, frame: Frame, line: Pointer, row: Value, column: Value, top: Value, lanes: int = 0
    ) -> Value:
        stored = (line + column * frame.b["src_w"]).load(self.layer.element.stored, lanes or self.lanes)
        return frame.reducer.lift(frame.b, stored, self.layer.total, lambda: frame.position(row, column, top))

    def _write(self, frame: Frame, total: Value, cells: Value, at: dict[str, Value], top: Value) -> None:
        divisor = frame.taps
        if self.layer.divisor_varies:
            divisor = frame.rows.counted(at["h"]) * frame.columns.counted(at["w"])
        frame.write(total, cells, divisor, at, frame.channel_lanes(self.lanes), top)

    def looped(self, frame: Frame, at: dict[str, Value], channels: Index) -> None:
        b, layer, reducer = frame.b, self.layer, frame.reducer
        (top, height), (left, width) = frame.rows.cells(at["h"]), frame.columns.cells(at["w"])
        # Float sums must take their terms in the order of the unrolled body, which is by columns.
        by_columns = self.interior is not None and not self._in_order
        outer_count, inner_count = (width, height) if by_columns else (height, width)
        for c in b.sweep(channels, self.lanes):
            origin = tiles.address(b, "src", 0, n=at["n"], c=at["c"] + c)
            empty = self._empty(frame, at | {"c": at["c"] + c}, top, left)
            total = b.variable(empty)
            for outer in b.range(0, outer_count):
                # Summing each line apart keeps the rounding error of a large window small.
                line = b.variable(empty) if reducer.order_matters else total
                for inner in b.range(0, inner_count):
                    dy, dx = (inner, outer) if by_columns else (outer, inner)
                    row, column = top + dy * layer.rows.dilation, left + dx * layer.columns.dilation
                    lifted = self._cell(frame, origin + row * b["src_h"], row, column, top)
                    line.set(reducer.combine(b, line.get(), lifted))
                if line is not total:
                    total.set(reducer.combine(b, total.get(), line.get()))
            self._write(frame, total.get(), b.word(height) * width, at | {"c": at["c"] + c}, top)


def _slot_bytes(layer: Layer, channels: int) -> int:
    return (ceil_div(channels * layer.total.size, 64) | 1) * 64


def _interior(problem: Pooling, available: int, register: int, target: Target) -> Interior:
    columns, size, indexed = problem.columns, problem.src.dtype.itemsize, problem.has_indices
    # Positions and wide windows make a long body, which compiles slowly and gains nothing.
    pixels = (4 if columns.stride < columns.extent else 2) // (1 + (indexed or problem.taps > 9))
    lanes = min(available, target.vector_bytes // size, 2 * register)
    if size == 4 and target.vector_bytes == 32 and available > lanes and not indexed:
        pixels, lanes = min(pixels, 3), 2 * lanes  # A whole cache line is used while it is there.
    # Lifting a 16-bit cell costs more than fetching its total, so those repay it sooner.
    # With vectors a whole cache line wide, registers win at any width.
    is_wide = available * size >= _WIDE_PIXEL_BYTES // (4 if size == 2 else 1) and target.vector_bytes < 64
    carries = is_wide and columns.stride == columns.dilation == 1 < columns.kernel and not indexed
    return Interior(1 if carries else pixels, lanes, strides_of(problem.src).w, carries)


def plan(problem: Pooling, corner: Dims, box: Dims, target: Target, unrolled: bool, cost: int) -> Plan:
    rows, columns = problem.rows, problem.columns
    layer = Layer.of(problem, unrolled or not problem.placement.adaptive, rows.extent)
    size, stride = layer.element.size, strides_of(problem.src)
    available = floor_power_of_two(box.c) if stride.c == size else 1

    row_bytes = box.w * box.c * size * min(rows.kernel, rows.stride) * min(columns.kernel, columns.stride)
    parts = ceil_div(row_bytes, _TILE_BYTES)
    strips = max(min(parts, box.w // 8), 1)
    # Short runs of channels read more slowly, so they are cut only to give the threads enough items.
    lacking = ceil_div(_ENOUGH_ITEMS, box.n * box.h * strips) if cost >= SHARED_COST and not unrolled else 1
    channel_parts = max(min(parts // strips, box.c * size // (4 * _WIDE_PIXEL_BYTES), lacking), 1)
    packed = all(strides_of(t).c == t.dtype.itemsize for t in problem.outputs)
    parameters = {
        **layer_parameters(problem, corner),
        **tiles.share_parameters("strip", corner.w, box.w, strips),
        **tiles.share_parameters("channel", 0, box.c, channel_parts),
        "first_row": corner.h,
        "height": box.h,
    }
    streams = not unrolled and available > 1 and box.c * size // channel_parts >= _WIDE_PIXEL_BYTES
    if problem.has_indices and layer.element.is_float:
        streams &= problem.taps > _STREAMS**2  # Its totals are dear to move through scratch.
        reducer = OrderedExtreme(layer.element, problem.reduction.op, "", False)
        layer = replace(layer, reducer=reducer, total=reducer.accumulator(problem.taps))
    register = max(target.vector_bytes // layer.total.size, 1)
    lanes = min(available, (2 if unrolled else 4) * register)
    interior = _interior(problem, available, register, target) if unrolled else None
    variant = Pixels(layer, lanes, packed, box.c if unrolled else None, interior, streams)
    scratch = streams * 2 * (box.c // channel_parts + box.c % channel_parts + lanes) * layer.total.size
    if interior and interior.carries:
        scratch = columns.kernel * _slot_bytes(layer, box.c)
    return Plan(variant, parameters, box.n * box.h * strips * channel_parts, cost, scratch)
