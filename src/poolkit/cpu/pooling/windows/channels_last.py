"""Pooling straight from the input, one pixel at a time, with vectors along the channels.

Loops over the taps serve any window. Small windows also get an unrolled body for the interior, in which
neighbouring pixels share their columns.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer, product
from poolkit.cpu.codegen.runs import Run
from poolkit.cpu.codegen.values import Value
from poolkit.cpu.pooling.shared.axes import Along
from poolkit.cpu.pooling.shared.frame import Frame, Place
from poolkit.cpu.pooling.shared.layer import WindowKernel
from poolkit.cpu.reducers.state import Buffer, Running, State, Types

#: The pixels that are read side by side, when each is read from end to end.
STREAMS = 8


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

    def moved(self, pixels: Value) -> "_Window":
        first = self.first | {"w": self.first["w"] + pixels * self.frame.columns.stride}
        return self._replace(at=self.at | {"w": self.at["w"] + pixels}, first=first)

    def address(self, cell: Place) -> Pointer:
        b = self.frame.b
        channel = self.at["c"] * (self.frame.layer.element.size if self.lanes > 1 else b["src_c"])
        offsets = [cell[name] * b[f"src_{name}"] for name in "dhw"]
        return b.operand("src").plus(b["src_offset"], self.at["n"] * b["src_n"], channel, *offsets)

    def read(self, address: Pointer, cell: Place) -> State:
        def position() -> Value:
            return self.frame.position(cell["h"], cell["w"], self.first["h"], cell["d"] - self.first["d"])

        return self.frame.read(
            address, self.lanes, self.frame.layer.total, position, None, self.mask, self.at["c"]
        )

    def cell(self, cell: Place) -> State:
        """Any cell that has a value, in the input or in its border."""
        bordered = {name: along for name, along in _axes(self.frame).items() if along.border}
        source = cell | {name: along.source(cell[name]) for name, along in bordered.items()}
        state = self.read(self.address(source), source)
        for name, along in bordered.items():
            if along.border == "constant":
                state = state.where(cell[name].within(along.size), self.frame.zero(state.types, self.lanes))
        return state

    def empty(self) -> State:
        """A total to start from. The first cell serves a reducer that has no identity."""
        frame = self.frame
        if frame.reducer.needs_order:
            return self.cell(self.first)
        return frame.reducer.empty(frame.b, frame.layer.total, self.lanes)

    def tap(self, name: str, number: Value) -> Place:
        return {name: self.first[name] + number * _axes(self.frame)[name].dilation}

    def cells(self, counts: dict[str, Index], names: str) -> Iterator[Place]:
        """Nested loops along the named axes."""
        for number in self.frame.b.repeat(counts[names[0]], unroll=1):
            for inner in self.cells(counts, names[1:]) if names[1:] else [{}]:
                yield self.tap(names[0], number) | inner

    def summed(self, counts: dict[str, Index], names: str, outer: Place) -> State:
        """The same loops, each with a total of its own, which keeps the rounding error of a sum small."""
        if not names:
            return self.cell(outer)
        name = names[0]

        def term(number: Value) -> State:
            return self.summed(counts, names[1:], outer | self.tap(name, number))

        longest = _axes(self.frame)[name].kernel
        return self.frame.reducer.loop(self.frame.b, self.empty(), counts[name], term, longest)

    def write(self, total: State, cells: Index, divisor: Index, pixel: Index = 0) -> None:
        at = self.at | {"w": self.at["w"] + pixel}
        lanes = self.frame.plane_lanes(self.lanes, "c", self.mask)
        self.frame.write(total, cells, divisor, at, lanes, self.first["h"])


def _axes(frame: Frame) -> dict[str, Along]:
    return {"d": frame.slices, "h": frame.rows, "w": frame.columns}


def _clipped(frame: Frame, at: Place) -> tuple[Place, dict[str, Index], Index]:
    """A window's first cell that has a value, the number of such along each axis, and its divisor."""
    axes = _axes(frame)
    cells = {name: along.cells(at[name]) for name, along in axes.items()}
    divisor = frame.divisor
    if frame.layer.divisor == "counted":
        divisor = product(*(along.counted(at[name]) for name, along in axes.items()))
    return {name: cells[name][0] for name in axes}, {name: cells[name][1] for name in axes}, divisor


@dataclass(frozen=True)
class ChannelsLast(WindowKernel):
    run: Run
    packed: bool
    interior: Interior | None
    streamed: Types | None
    """If pixels are read from end to end, the state in which their totals wait in scratch."""

    @property
    def name(self) -> str:
        return self.layer.name("channels_last")

    def build(self, b: KernelBuilder) -> None:
        frame = Frame(b, self.layer, self.packed)
        items = tiles.joined(b, "channel", b["depth"], b["height"], b["strip_parts"])
        for n, d, row, strip, (first_channel, last_channel) in items:
            first, last = tiles.share(b, "strip", strip)
            channels = last_channel - first_channel
            at = {"n": n, "c": first_channel, "d": b["first_slice"] + d, "h": b["first_row"] + row}
            done = self._do_interior(frame, at, first, last, channels) if self.interior else (last, last)
            for column in b.range_around(first, last, *done):
                (self._streamed if self.streamed else self._looped)(frame, at | {"w": column}, channels)
        frame.reducer.conclude(b)

    def _do_interior(
        self, frame: Frame, at: Place, first: Value, last: Value, channels: Value
    ) -> tuple[Value, Value]:
        """Returns the half-open range of the row's pixels that this has done."""
        b = frame.b
        interior = self.interior
        assert interior
        low = first.max(frame.columns.interior[0])
        high = last.min(frame.columns.interior[1])
        fits = high - low >= interior.pixels
        for along, out in ((frame.slices, at["d"]), (frame.rows, at["h"])):
            if along.padded:
                fits &= (out >= along.interior[0]) & (out < along.interior[1])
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
        first = {name: along.start(at[name]) for name, along in _axes(frame).items()}
        for c, mask in self.interior.run.sweep(frame.b, channels):
            yield _Window(frame, at | {"c": at["c"] + c}, first, self.interior.run.lanes, mask)

    def _lines(self, first: Place) -> list[Place]:
        """The first cell of each line of a whole window."""
        slices, rows, _ = self.layer.axes
        assert slices.kernel and rows.kernel
        return [
            first | {"d": first["d"] + dz * slices.dilation, "h": first["h"] + dy * rows.dilation}
            for dz in range(slices.kernel)
            for dy in range(rows.kernel)
        ]

    def _column(self, b: KernelBuilder, cells: list[State]) -> State:
        """The total of a cell of each of the `_lines`, in the order that `_looped` adds them."""
        height = self.layer.rows.kernel
        assert height
        slices = [self.reducer.fold(b, cells[at : at + height]) for at in range(0, len(cells), height)]
        return self.reducer.fold(b, slices)

    def _unrolled(self, window: _Window) -> None:
        frame = window.frame
        b = frame.b
        steps = self.layer.columns
        assert self.interior and steps.kernel and steps.stride
        lines = self._lines(window.first)
        starts = [window.address(line).pinned() for line in lines]
        self._prefetch(b, starts)

        @cache
        def column(dx: int) -> list[State]:
            cells = zip(starts, lines, strict=True)
            return [window.read(start + b["src_w"] * dx, at | {"w": at["w"] + dx}) for start, at in cells]

        for pixel in range(self.interior.pixels):
            taps = [pixel * steps.stride + dx * steps.dilation for dx in range(steps.kernel)]
            if self.reducer.needs_order:
                terms = [cell for line in zip(*map(column, taps), strict=True) for cell in line]
            else:
                terms = [self._column(b, column(dx)) for dx in taps]
            window.write(self.reducer.fold(b, terms), frame.taps, frame.divisor, pixel)

    def _prefetch(self, b: KernelBuilder, lines: list[Pointer]) -> None:
        """Loads a pixel apart defeat the processor's own prefetcher. The upper rows are cached already."""
        columns = self.layer.columns
        assert self.interior and columns.stride and columns.kernel
        for line in lines[-(self.layer.rows.stride or 1) :]:
            for dx in range(self.interior.pixels * columns.stride):
                if dx % columns.stride < columns.kernel:
                    ((line + b["ahead"]).pinned() + b["src_w"] * dx).prefetch()

    def _carried(self, frame: Frame, at: Place, pixels: Value, channels: Value) -> None:
        """Wide pixels crowd into a few sets of the cache. So at stride 1 each is read once for a row."""
        b = frame.b
        width = self.layer.columns.kernel
        assert width
        slots = [b.variable(b["slot_bytes"] * i) for i in range(width)]

        def columns(count: Index, ahead: int) -> Iterator[tuple[_Window, list[State]]]:
            for step in b.range(0, count):
                held = [slot.get() for slot in slots]
                for window in self._whole_windows(frame, at | {"w": at["w"] + step}, channels):
                    lines = self._lines(window.first | {"w": window.first["w"] + ahead})
                    new = self._column(b, [window.read(window.address(line), line) for line in lines])
                    places = [frame.buffer(slot, new.types).plus(window.at["c"] - at["c"]) for slot in held]
                    earlier = [place.load(new.lanes) for place in places[:-1]]
                    places[-1].store(new)
                    yield window, [*earlier, new]
                for slot, offset in zip(slots, held[1:] + held[:1], strict=True):
                    slot.set(offset)

        list(columns(width - 1, 0))
        for window, totals in columns(pixels, width - 1):
            window.write(self.reducer.fold(b, totals), frame.taps, frame.divisor)

    def _streamed(self, frame: Frame, at: Place, channels: Value) -> None:
        """For many wide pixels: a few of them at a time are read from end to end, into totals in scratch."""
        b = frame.b
        reducer = self.reducer
        lanes = self.run.lanes
        kept = self.streamed
        assert kept
        first, counts, divisor = _clipped(frame, at)
        whole = _Window(frame, at, first, lanes, None)

        def slots() -> Iterator[tuple[_Window, Buffer]]:
            """A last vector that steps back has a slot of its own, or some lanes would add twice."""
            for c in b.range(0, channels, lanes):
                window = whole._replace(at=at | {"c": at["c"] + c.min(channels - lanes)})
                yield window, frame.buffer(0, kept).plus(c)

        for window, total in slots():
            total.store(window.empty().to(kept))
        for line in whole.cells(counts, "dh"):
            for start in b.range(0, counts["w"], STREAMS):
                for window, total in slots():
                    part = Running(b, window.empty())
                    for dx in b.range(start, (start + STREAMS).min(counts["w"])):
                        reducer.add(b, part, window.cell(line | window.tap("w", dx)))
                    total.store(reducer.combine(b, total.load(lanes), part.get().to(kept)))
        for window, total in slots():
            window.write(total.load(lanes).to(self.layer.total), product(*counts.values()), divisor)

    def _looped(self, frame: Frame, at: Place, channels: Value) -> None:
        b = frame.b
        first, counts, divisor = _clipped(frame, at)
        for c, mask in self.run.sweep(b, channels):
            window = _Window(frame, at | {"c": at["c"] + c}, first, self.run.lanes, mask)
            if self.reducer.order_matters:
                # The terms must come in the order of the unrolled body, which is by columns.
                total = window.summed(counts, "wdh" if self.interior else "dhw", {})
            else:
                running = Running(b, window.empty())
                for cell in window.cells(counts, "dhw"):
                    self.reducer.add(b, running, window.cell(cell))
                total = running.get()
            window.write(total, product(*counts.values()), divisor)
