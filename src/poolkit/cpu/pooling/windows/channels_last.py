"""Pooling straight from the input, one pixel at a time, with vectors along the channels.

Loops over the taps serve any window. Small windows are unrolled instead, and away from the border
neighbouring ones share their loads.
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
STREAMS = 16
_LINE_BYTES = 64


@dataclass(frozen=True)
class Interior:
    """Whole windows are done in blocks, in which they share their loads."""

    rows: int
    pixels: int
    run: Run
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
    prefetches: bool = False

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
        state = self.read(address := self.address(source), source)
        if self.prefetches:
            self.prefetch(address)
        for name, along in bordered.items():
            if along.border == "constant":
                state = state.where(cell[name].within(along.size), self.frame.zero(state.types, self.lanes))
        return state

    def prefetch(self, address: Pointer) -> None:
        """The same vector of a later pixel."""
        ahead = address + self.frame.b["ahead"]
        for line in range(0, self.lanes * self.frame.layer.element.size, _LINE_BYTES):
            (ahead + line).prefetch()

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

    def summed(self, counts: dict[str, Index], names: str, outer: Place, is_short: bool) -> State:
        """The same loops, each with a total of its own, which keeps the rounding error of a sum small.

        If the window ``is_short``, no loop passes its total on to a wider one.
        """
        if not names:
            return self.cell(outer)
        name = names[0]

        def term(number: Value) -> State:
            return self.summed(counts, names[1:], outer | self.tap(name, number), is_short)

        if is_short:
            return self.frame.reducer.chain(self.frame.b, self.empty(), counts[name], term)
        longest = _axes(self.frame)[name].kernel
        return self.frame.reducer.loop(self.frame.b, self.empty(), counts[name], term, longest)

    def write(self, total: State, cells: Index, divisor: Index) -> None:
        lanes = self.frame.plane_lanes(self.lanes, "c", self.mask)
        self.frame.write(total, cells, divisor, self.at, lanes, self.first["h"])


def _axes(frame: Frame) -> dict[str, Along]:
    return {"d": frame.slices, "h": frame.rows, "w": frame.columns}


def _inner(along: Along, first: Value, last: Value) -> tuple[Value, Value]:
    """Those of a half-open range of windows that lie wholly in the input."""
    return (first.max(along.interior[0]), last.min(along.interior[1])) if along.padded else (first, last)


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
    prefetches: bool = False

    @property
    def name(self) -> str:
        return self.layer.name("channels_last")

    def build(self, b: KernelBuilder) -> None:
        frame = Frame(b, self.layer, self.packed)
        if self.interior:
            for n, d, strip, rows in tiles.joined(b, "band", b["depth"], b["strip_parts"]):
                at = {"n": n, "c": b.word(0), "d": b["first_slice"] + d}
                self._tile(frame, at, rows, tiles.share(b, "strip", strip))
        else:
            pixel = self._streamed if self.streamed else self._looped
            items = tiles.joined(b, "channel", b["depth"], b["band_parts"], b["strip_parts"])
            for n, d, row, strip, (first, last) in items:
                at = {"n": n, "c": first, "d": b["first_slice"] + d, "h": b["band_start"] + row}
                for column in b.range(*tiles.share(b, "strip", strip)):
                    pixel(frame, at | {"w": column}, last - first)
        frame.reducer.conclude(b)

    def _tile(self, frame: Frame, at: Place, rows: tuple[Value, Value], columns: tuple[Value, Value]) -> None:
        """Blocks cover the whole windows, if there are enough for one. The rest go one at a time."""
        b = frame.b
        interior = self.interior
        assert interior
        top, bottom = _inner(frame.rows, *rows)
        left, right = _inner(frame.columns, *columns)
        fits = (bottom - top >= interior.rows) & (right - left >= interior.pixels)
        if frame.slices.padded:
            fits &= (at["d"] >= frame.slices.interior[0]) & (at["d"] < frame.slices.interior[1])
        done = b.variable(top)
        for row in b.range(*rows):
            has_blocks = fits & (row >= top) & (row < bottom)
            with b.when(has_blocks & (row >= done)):
                done.set(row + interior.rows)
                self._blocks(frame, at | {"h": row.min(bottom - interior.rows), "w": left}, right - left)
            gap = has_blocks.select(left, columns[1]), has_blocks.select(right, columns[1])
            for column in b.range_around(*columns, *gap):
                self._looped(frame, at | {"h": row, "w": column}, b["channels"])

    def _window(self, b: KernelBuilder, columns: list[list[State]]) -> State:
        if self.reducer.needs_order:
            return self.reducer.fold(b, [cell for line in zip(*columns, strict=True) for cell in line])
        return self.reducer.fold(b, [self._column(b, cells) for cells in columns])

    def _blocks(self, frame: Frame, at: Place, pixels: Value) -> None:
        b = frame.b
        interior = self.interior
        assert interior
        if interior.narrow:
            for window in self._whole_windows(frame, at, b["channels"]):
                for offset in b.sweep(pixels, interior.pixels):
                    self._unrolled(window.moved(offset))
        else:
            for offset in b.sweep(pixels, interior.pixels):
                for window in self._whole_windows(frame, at | {"w": at["w"] + offset}, b["channels"]):
                    self._unrolled(window)

    def _whole_windows(self, frame: Frame, at: Place, channels: Value) -> Iterator[_Window]:
        assert self.interior
        first = {name: along.start(at[name]) for name, along in _axes(frame).items()}
        for c, mask in self.interior.run.sweep(frame.b, channels):
            yield _Window(frame, at | {"c": at["c"] + c}, first, self.interior.run.lanes, mask)

    def _column(self, b: KernelBuilder, cells: list[State]) -> State:
        """The total of a cell of each line of a window, in the order that `_looped` adds them."""
        height = self.layer.rows.kernel
        assert height
        slices = [self.reducer.fold(b, cells[at : at + height]) for at in range(0, len(cells), height)]
        return self.reducer.fold(b, slices)

    def _unrolled(self, window: _Window) -> None:
        frame = window.frame
        b = frame.b
        slices, rows, columns = self.layer.axes
        assert (
            self.interior
            and slices.kernel
            and rows.kernel
            and rows.stride
            and columns.kernel
            and columns.stride
        )
        shared_rows = max(rows.kernel - rows.stride, 0)
        shared_columns = max(columns.kernel - columns.stride, 0)

        @cache
        def cell(dz: int, dy: int, dx: int) -> State:
            line = window.first | {"d": window.first["d"] + dz, "h": window.first["h"] + dy}
            start = window.address(line).pinned()
            # Shared cells are cached already.
            if self.prefetches and dy >= shared_rows and dx >= shared_columns:
                window.prefetch(start + b["src_w"] * dx)
            return window.read(start + b["src_w"] * dx, line | {"w": line["w"] + dx})

        for pixel in range(self.interior.pixels):
            for row in range(self.interior.rows):
                taps = [
                    [
                        cell(
                            dz * slices.dilation,
                            row * rows.stride + dy * rows.dilation,
                            pixel * columns.stride + dx * columns.dilation,
                        )
                        for dz in range(slices.kernel)
                        for dy in range(rows.kernel)
                    ]
                    for dx in range(columns.kernel)
                ]
                at = window.at | {"h": window.at["h"] + row, "w": window.at["w"] + pixel}
                window._replace(at=at).write(self._window(b, taps), frame.taps, frame.divisor)

    def _streamed(self, frame: Frame, at: Place, channels: Value) -> None:
        """For many wide pixels: a few of them at a time are read from end to end, into totals in scratch."""
        b = frame.b
        reducer = self.reducer
        lanes = self.run.lanes
        kept = self.streamed
        assert kept
        first, counts, divisor = _clipped(frame, at)
        whole = _Window(frame, at, first, lanes, None, self.prefetches)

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
            window = _Window(frame, at | {"c": at["c"] + c}, first, self.run.lanes, mask, self.prefetches)
            if self.reducer.order_matters:
                # The terms must add as in the unrolled body: by columns, and all in one type.
                total = window.summed(counts, "wdh" if self.interior else "dhw", {}, bool(self.interior))
            else:
                running = Running(b, window.empty())
                for cell in window.cells(counts, "dhw"):
                    self.reducer.add(b, running, window.cell(cell))
                total = running.get()
            window.write(total, product(*counts.values()), divisor)
