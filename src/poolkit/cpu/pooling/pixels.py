"""Pooling straight from the input, one pixel at a time, with vectors along the channels.

Loops over the taps serve any window. Small windows also get an unrolled body for the interior, in which
neighbouring pixels share their columns.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, TypeAlias

from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer
from poolkit.cpu.codegen.runs import Run
from poolkit.cpu.codegen.values import Value
from poolkit.cpu.pooling.along import Along
from poolkit.cpu.pooling.layer import Frame, Layer, product
from poolkit.cpu.pooling.ordered import OrderedExtreme

STREAMS = 8

Place: TypeAlias = dict[str, Value]


@dataclass(frozen=True)
class Interior:
    pixels: int
    run: Run
    carries: bool
    """Whether the totals of shared columns wait in scratch, and not in registers."""
    narrow: bool
    """Whether the inner loop goes along the row, since a pixel is too short for one."""


class _Window(NamedTuple):
    """One vector's width of the window of the output ``at``, or of a row of windows from there."""

    frame: Frame
    at: Place
    first: Place
    """Its first cell along d, h and w."""
    lanes: int
    mask: Value | None

    @property
    def axes(self) -> dict[str, Along]:
        return {"d": self.frame.slices, "h": self.frame.rows, "w": self.frame.columns}

    def moved(self, pixels: Value) -> "_Window":
        first = self.first | {"w": self.first["w"] + pixels * self.frame.columns.stride}
        return self._replace(at=self.at | {"w": self.at["w"] + pixels}, first=first)

    def address(self, cell: Place) -> Pointer:
        b, size = self.frame.b, self.frame.layer.element.size
        channel = self.at["c"] * (size if self.lanes > 1 else b["src_c"])
        offsets = [cell[name] * b[f"src_{name}"] for name in "dhw"]
        return b.arrays[0].plus(b["src_offset"], self.at["n"] * b["src_n"], channel, *offsets)

    def lift(self, address: Pointer, cell: Place) -> Value:
        frame, first = self.frame, self.first
        return frame.reducer.lift(
            frame.b,
            frame.layer.element.load(address, self.lanes, mask=self.mask),
            frame.layer.total,
            lambda: frame.position(cell["h"], cell["w"], first["h"], cell["d"] - first["d"]),
        )

    def cell(self, cell: Place) -> Value:
        """Any cell that has a value, in the input or in its border."""
        bordered = {name: along for name, along in self.axes.items() if along.border}
        source = cell | {name: along.source(cell[name]) for name, along in bordered.items()}
        lifted = self.lift(self.address(source), source)
        for name, along in bordered.items():
            if along.border == "constant":
                lifted = (
                    cell[name].within(along.size).select(lifted, self.frame.zero(lifted.type, self.lanes))
                )
        return lifted

    def empty(self) -> Value:
        """A total to start from. The first cell serves a reducer that has no identity."""
        frame = self.frame
        if isinstance(frame.reducer, OrderedExtreme):
            return self.cell(self.first)
        return frame.reducer.identity(frame.b, frame.layer.total).splat(self.lanes)

    def taps(self, name: str, count: Index) -> Iterator[Value]:
        along = self.axes[name]
        return (self.first[name] + tap * along.dilation for tap in along.b.repeat(count, unroll=1))

    def write(self, total: Value, cells: Index, divisor: Index, pixel: Index = 0) -> None:
        frame, at = self.frame, self.at | {"w": self.at["w"] + pixel}
        frame.write(total, cells, divisor, at, frame.plane_lanes(self.lanes, "c", self.mask), self.first["h"])


def _clipped(frame: Frame, at: Place) -> tuple[Place, dict[str, Index], Index]:
    """A window's first cell that has a value, the number of such along each axis, and its divisor."""
    axes = {"d": frame.slices, "h": frame.rows, "w": frame.columns}
    cells = {name: along.cells(at[name]) for name, along in axes.items()}
    divisor = frame.taps
    if frame.layer.divisor_varies:
        divisor = product(*(along.counted(at[name]) for name, along in axes.items()))
    return {name: cells[name][0] for name in axes}, {name: cells[name][1] for name in axes}, divisor


@dataclass(frozen=True)
class Pixels:
    layer: Layer
    run: Run
    packed: bool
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
        for n, d, row, strip, (c0, c1) in tiles.joined(
            b, "channel", b["depth"], b["height"], b["strip_parts"]
        ):
            first, last = tiles.share(b, "strip", strip)
            at = {"n": n, "c": c0, "d": b["first_slice"] + d, "h": b["first_row"] + row}
            done = self._do_interior(frame, at, first, last, c1 - c0) if self.interior else (last, last)
            for column in b.range_around(first, last, *done):
                (self._streamed if self.streams else self._looped)(frame, at | {"w": column}, c1 - c0)
        frame.reducer.conclude(b)

    def _do_interior(
        self, frame: Frame, at: Place, first: Value, last: Value, channels: Value
    ) -> tuple[Value, Value]:
        """Returns the half-open range of the row's pixels that this has done."""
        b, interior = frame.b, self.interior
        assert interior
        low, high = first.max(frame.columns["interior_start"]), last.min(frame.columns["interior_stop"])
        fits = high - low >= interior.pixels
        for along, out in ((frame.slices, at["d"]), (frame.rows, at["h"])):
            if along.padded:
                fits &= (out >= along["interior_start"]) & (out < along["interior_stop"])
        with b.when(fits):
            if interior.carries:
                self._carried(frame, at | {"w": low}, high - low, channels)
            elif interior.narrow:
                for window in self._whole_windows(frame, at | {"w": low}, channels):
                    for offset in b.sweep(high - low, interior.pixels):
                        self._unrolled(window.moved(offset))
            else:
                for offset in b.sweep(high - low, interior.pixels):
                    for window in self._whole_windows(frame, at | {"w": low + offset}, channels):
                        self._unrolled(window)
        return fits.select(low, last), fits.select(high, last)

    def _whole_windows(self, frame: Frame, at: Place, channels: Value) -> Iterator[_Window]:
        assert self.interior
        first = {
            "d": frame.slices.start(at["d"]),
            "h": frame.rows.start(at["h"]),
            "w": frame.columns.start(at["w"]),
        }
        for c, mask in self.interior.run.sweep(frame.b, channels):
            yield _Window(frame, at | {"c": at["c"] + c}, first, self.interior.run.lanes, mask)

    def _lines(self, first: Place) -> list[Place]:
        """The first cell of each line of a whole window."""
        slices, rows = self.layer.slices, self.layer.rows
        assert slices.kernel and rows.kernel
        return [
            first | {"d": first["d"] + dz * slices.dilation, "h": first["h"] + dy * rows.dilation}
            for dz in range(slices.kernel)
            for dy in range(rows.kernel)
        ]

    def _unrolled(self, window: _Window) -> None:
        frame, interior, steps = window.frame, self.interior, self.layer.columns
        assert interior and steps.kernel and steps.stride
        b, lines = frame.b, self._lines(window.first)
        starts = [window.address(line).pinned() for line in lines]
        self._prefetch(b, starts)

        @cache
        def column(dx: int) -> list[Value]:
            cells = zip(starts, lines, strict=True)
            return [window.lift(start + b["src_w"] * dx, at | {"w": at["w"] + dx}) for start, at in cells]

        for pixel in range(interior.pixels):
            taps = [pixel * steps.stride + dx * steps.dilation for dx in range(steps.kernel)]
            if self._in_order:
                terms = [cell for line in zip(*map(column, taps), strict=True) for cell in line]
            else:
                terms = [frame.reducer.fold(b, column(dx)) for dx in taps]
            window.write(frame.reducer.fold(b, terms), frame.taps, frame.taps, pixel)

    def _prefetch(self, b: KernelBuilder, lines: list[Pointer]) -> None:
        """Loads a pixel apart defeat the processor's own prefetcher. The upper rows are cached already."""
        interior, columns = self.interior, self.layer.columns
        assert interior and columns.stride and columns.kernel
        for line in lines[-(self.layer.rows.stride or 1) :]:
            for dx in range(interior.pixels * columns.stride):
                if dx % columns.stride < columns.kernel:
                    ((line + b["ahead"]).pinned() + b["src_w"] * dx).prefetch()

    def _carried(self, frame: Frame, at: Place, pixels: Value, channels: Value) -> None:
        """Wide pixels crowd into a few sets of the cache. So at stride 1 each is read once for a row."""
        b, reducer, type_, width = frame.b, frame.reducer, self.layer.total, self.layer.columns.kernel
        assert width
        slots = [b.variable(b["slot_bytes"] * i) for i in range(width)]

        def columns(count: Index, ahead: int) -> Iterator[tuple[_Window, list[Value]]]:
            for step in b.range(0, count):
                held = [slot.get() for slot in slots]
                for window in self._whole_windows(frame, at | {"w": at["w"] + step}, channels):
                    lines = self._lines(window.first | {"w": window.first["w"] + ahead})
                    new = reducer.fold(b, [window.lift(window.address(line), line) for line in lines])
                    places = [b.scratch + offset + (window.at["c"] - at["c"]) * type_.size for offset in held]
                    earlier = [place.load(type_, new.lanes) for place in places[:-1]]
                    places[-1].store(new)
                    yield window, [*earlier, new]
                for slot, offset in zip(slots, held[1:] + held[:1], strict=True):
                    slot.set(offset)

        list(columns(width - 1, 0))
        for window, totals in columns(pixels, width - 1):
            window.write(reducer.fold(b, totals), frame.taps, frame.taps)

    def _streamed(self, frame: Frame, at: Place, channels: Index) -> None:
        """For many wide pixels: a few of them at a time are read from end to end, into totals in scratch."""
        b, reducer, type_, lanes = frame.b, frame.reducer, self.layer.total, self.run.lanes
        (first, counts, divisor), stop = _clipped(frame, at), b.word(channels)
        whole, width = _Window(frame, at, first, lanes, None), counts["w"]

        # A last vector that steps back has a slot of its own, or its neighbour's lanes would add twice.
        def slots() -> Iterator[tuple[_Window, Pointer, Pointer]]:
            for c in b.range(0, stop, lanes):
                slot = b.scratch + c * type_.size
                window = whole._replace(at=at | {"c": at["c"] + c.min(stop - lanes)})
                yield window, slot + (stop + lanes) * type_.size, slot

        for window, _, total in slots():
            total.store(window.empty())
        for line in (
            {"d": d, "h": h} for d in whole.taps("d", counts["d"]) for h in whole.taps("h", counts["h"])
        ):
            for start in b.range(0, width, STREAMS):
                end = (start + STREAMS).min(width)
                for window, so_far, total in slots():
                    part = b.variable(window.empty())
                    with b.when(start > 0):
                        part.set(so_far.load(type_, lanes))
                    for dx in b.range(start, end):
                        cell = window.cell(line | {"w": first["w"] + dx * frame.columns.dilation})
                        part.set(reducer.combine(b, part.get(), cell))
                    with b.when(end < width):
                        so_far.store(part.get())
                    with b.when(end >= width):
                        total.store(reducer.combine(b, total.load(type_, lanes), part.get()))
        for window, _, total in slots():
            window.write(total.load(type_, lanes), product(*counts.values()), divisor)

    def _looped(self, frame: Frame, at: Place, channels: Index) -> None:
        b, reducer = frame.b, frame.reducer
        first, counts, divisor = _clipped(frame, at)
        # Float sums must take their terms in the order of the unrolled body, which is by columns.
        by_columns = self.interior is not None and not self._in_order
        for c, mask in self.run.sweep(b, channels):
            window = _Window(frame, at | {"c": at["c"] + c}, first, self.run.lanes, mask)
            empty = window.empty()
            total = b.variable(empty)
            for outer in _cells(window, counts, "w" if by_columns else "dh"):
                # Summing each line apart keeps the rounding error of a large window small.
                line = b.variable(empty) if reducer.order_matters else total
                for inner in _cells(window, counts, "dh" if by_columns else "w"):
                    line.set(reducer.combine(b, line.get(), window.cell(outer | inner)))
                if line is not total:
                    total.set(reducer.combine(b, total.get(), line.get()))
            window.write(total.get(), product(*counts.values()), divisor)


def _cells(window: _Window, counts: dict[str, Index], names: str) -> Iterator[Place]:
    """Nested loops over a window's cells along the named axes."""
    for cell in window.taps(names[0], counts[names[0]]):
        for inner in _cells(window, counts, names[1:]) if names[1:] else [{}]:
            yield {names[0]: cell, **inner}
