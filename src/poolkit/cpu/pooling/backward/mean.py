"""The backward pass of a mean: each window's term is spread over its cells, along one axis after the other.

A tile's terms go to scratch. Each pass then turns the windows of one axis into cells, from the innermost
axis outwards, so the last has the longest runs and writes the result. All scratch is dense.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer, product
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.runs import Run
from poolkit.cpu.codegen.shuffles import permute
from poolkit.cpu.codegen.values import F64, I32, Type, Value
from poolkit.cpu.pooling.shared.axes import AXES, Along, Steps, covering


@dataclass(frozen=True)
class Pass:
    taps: int
    """The windows over a cell that are added in unrolled code."""
    loops: bool
    """Whether a cell may have more."""
    run: Run
    narrow: bool
    """Whether the inner loop goes over lines, since each is too short for one."""
    way: Literal["across", "queued", "permuted", "repeated"] = "across"
    """A vector holds part of one cell, the same under very many windows, several cells, or several cells of
    the only window."""


class _Extent(NamedTuple):
    """A tile along one axis."""

    name: str
    first_cell: Value
    cells: Value
    first_window: Value
    windows: Value


class _Sink(NamedTuple):
    """Where a pass writes. Steps are in elements."""

    start: Pointer
    line_step: Value
    cell_step: Value
    element: Element | None
    """Of the result; None for scratch."""

    def store(
        self, b: KernelBuilder, line: Value, cell: Value, at: Index, total: Value, mask: Value | None
    ) -> None:
        value = self.element.narrow(b, total) if self.element else total
        offsets = line * self.line_step, cell * self.cell_step, b.word(at)
        address = self.start.plus(*(offset * value.type.size for offset in offsets))
        if self.element:
            (address + b["ahead"]).prefetch()
        address.store(value, mask=mask)


@dataclass(frozen=True)
class Spreading:
    element: Element
    divisors: tuple[Steps, ...] | None
    """The windows along each axis, if their divisors differ."""
    terms: Pass
    passes: tuple[Pass, ...]
    """Outermost axis first."""

    @property
    def name(self) -> str:
        return f"avg_pool_{self.element.name}_backward"

    def build(self, b: KernelBuilder) -> None:
        names, channels, prepared = AXES[-len(self.passes) :], b["channels"], b.variable(-1)
        for group, *parts in b.items(*(b[f"{name}_tile_parts"] for name in names)):
            first_plane = group * b["group"]
            planes = b["group"].min(b["planes"] - first_plane)
            extents = [_extent(b, name, part) for name, part in zip(names, parts, strict=True)]
            if self.divisors:
                with b.when(prepared.ne(parts[-1])):
                    prepared.set(parts[-1])
                    self._write_weights(b, extents[-1], self.divisors[-1])
            self._write_terms(b, first_plane, planes, extents)

            corner = first_plane * b["plane_cells"]
            for extent in extents:
                corner += extent.first_cell * b[f"{extent.name}_cells"]
            result = b.arrays[1] + corner * self.element.size
            source, run = b.scratch, channels
            for axis, extent in reversed([*enumerate(extents)]):
                lines = b.word(product(planes, *(outer.windows for outer in extents[:axis])))
                if axis:
                    sink = _Sink(b.scratch + b[f"{extent.name}_buffer"], extent.cells * run, run, None)
                else:
                    sink = _Sink(result, b["plane_cells"], b[f"{extent.name}_cells"], self.element)
                _Spread(b, self.passes[axis], self.element.real, extent, source, lines, run, sink).write()
                source, run = sink.start, run * extent.cells

    def _write_weights(self, b: KernelBuilder, extent: _Extent, steps: Steps) -> None:
        """The innermost axis's factor of each term, for one line."""
        real, lanes, along = self.element.real, self.terms.run.lanes, Along(b, extent.name, steps)
        for window in b.range(0, extent.windows):
            weight = _reciprocal(b, along.counted(extent.first_window + window), real).splat(lanes)
            for c in b.range(0, b["channels"], lanes):
                (b.scratch + b["weights"] + (window * b["channels"] + c) * real.size).store(weight)

    def _write_terms(
        self, b: KernelBuilder, first_plane: Value, planes: Value, extents: list[_Extent]
    ) -> None:
        element, real, (*outer, inner), spec = self.element, self.element.real, extents, self.terms
        run = inner.windows * b["channels"]
        plane_terms = run * product(*(extent.windows for extent in outer))
        corner = first_plane * b["plane_windows"] + inner.first_window * b["channels"]
        if not self.divisors:
            # Whole planes of terms follow each other, so all are one line.
            is_one_line = plane_terms.eq(b["plane_windows"])
            run, planes = is_one_line.select(plane_terms * planes, run), is_one_line.select(1, planes)
            outer = [extent._replace(windows=is_one_line.select(1, extent.windows)) for extent in outer]

        def vectors() -> Iterator[tuple[Value, int, Value | None]]:
            if spec.run.masked:
                return ((at, spec.run.lanes, mask) for at, mask in spec.run.sweep(b, run))
            return ((at, lanes, None) for at, lanes in b.cover(run, spec.run.lanes))

        for line, start, divisor in self._lines(b, outer):
            factor = _reciprocal(b, divisor, real)
            if spec.narrow:
                places = ((plane, *vector) for vector in vectors() for plane in b.range(0, planes))
            else:
                places = ((plane, *vector) for plane in b.range(0, planes) for vector in vectors())
            for plane, at, lanes, mask in places:
                offsets = corner + start, plane * b["plane_windows"], at
                source = b.arrays[0].plus(*(offset * element.size for offset in offsets))
                (source + b["terms_ahead"]).prefetch()
                term = element.widen(b, element.load(source, lanes, mask=mask)) * factor
                if self.divisors:
                    term *= (b.scratch + b["weights"] + at * real.size).load(real, lanes)
                offsets = line * run, plane * plane_terms, at
                b.scratch.plus(*(offset * real.size for offset in offsets)).store(term, mask=mask)

    def _lines(self, b: KernelBuilder, extents: list[_Extent]) -> Iterator[tuple[Value, Value, Index]]:
        """Each line of a plane's terms: its number, its offset in the gradient, and its divisor so far."""
        if not extents:
            yield b.word(0), b.word(0), 1 if self.divisors else b["divisor"]
            return
        *outer, extent = extents
        for line, start, divisor in self._lines(b, outer):
            for i in b.range(0, extent.windows):
                window = extent.first_window + i
                count = (
                    Along(b, extent.name, self.divisors[len(outer)]).counted(window) if self.divisors else 1
                )
                yield (
                    line * extent.windows + i,
                    start + window * b[f"{extent.name}_windows"],
                    product(divisor, count),
                )


@dataclass(frozen=True)
class _Spread:
    """One pass over a tile: so many ``lines`` of windows, of which each stands for a ``run`` of elements."""

    b: KernelBuilder
    spec: Pass
    real: Type
    extent: _Extent
    source: Pointer
    lines: Value
    run: Value
    sink: _Sink

    def write(self) -> None:
        getattr(self, f"_{self.spec.way}")()

    def _load(self, line: Value, window: Index, at: Index = 0) -> Value:
        offsets = line * (self.extent.windows * self.run), self.run * window, self.b.word(at)
        address = self.source.plus(*(offset * self.real.size for offset in offsets))
        return address.load(self.real, self.spec.run.lanes)

    def _covering(self, cell: Value) -> tuple[Value, Value]:
        first, last = covering(self.b, self.extent.name, self.extent.first_cell + cell)
        return first - self.extent.first_window, last - self.extent.first_window

    def _vectors(self) -> Iterator[tuple[Value, Value, Value | None]]:
        """The line, the first element and the mask of each vector of a cell."""
        b = self.b
        sweep = self.spec.run.sweep
        if self.spec.narrow:
            return ((line, *vector) for vector in sweep(b, self.run) for line in b.range(0, self.lines))
        return ((line, *vector) for line in b.range(0, self.lines) for vector in sweep(b, self.run))

    def _across(self) -> None:
        b = self.b
        bits = Type("i", self.real.bits)
        for cell in b.range(0, self.extent.cells):
            first, last = self._covering(cell)
            for line, at, mask in self._vectors():
                terms = []
                for tap in range(self.spec.taps):
                    # A tap that the cell lacks loads one that it has, and keeps none of its bits.
                    term = self._load(line, (first + tap).min(last - 1).max(0), at)
                    terms.append((term.view(bits) & -(first + tap < last).to(bits)).view(self.real))
                total = b.variable(sum(terms[1:], terms[0]))
                for window in b.range(first + self.spec.taps, last) if self.spec.loops else ():
                    total.set(total + self._load(line, window, at))
                self.sink.store(b, line, cell, at, total.get(), mask)

    def _queued(self) -> None:
        """At a cost that ignores the window's size, and with no subtraction.

        A cell's windows lie on both sides of a pivot. Scratch holds the totals from each earlier one to the
        pivot, and the later ones are added as they enter. When no earlier one is left, the pivot moves on.
        """
        b = self.b
        lanes = self.spec.run.lanes
        zero = b.constant(F64, 0, lanes)

        def earlier(window: Value) -> Pointer:
            return b.scratch + b["queue"] + window * (lanes * self.real.size)

        for line, at, mask in self._vectors():
            pivot = b.variable(0)
            entered = b.variable(0)
            later = b.variable(zero)
            for cell in b.range(0, self.extent.cells):
                first, last = self._covering(cell)
                first = first.min(last).max(0)
                for window in b.range(entered.get(), last):
                    later.set(later + self._load(line, window, at).to(F64))
                entered.set(last.max(0))
                with b.when(first >= pivot.get()):
                    total = b.variable(zero)
                    earlier(first).store(zero.to(self.real))
                    for back in b.range(0, last - first):
                        total.set(total + self._load(line, last - 1 - back, at).to(F64))
                        earlier(last - 1 - back).store(total.to(self.real))
                    pivot.set(last)
                    later.set(zero)
                result = earlier(first).load(self.real, lanes) + later.to(self.real)
                self.sink.store(b, line, cell, at, result, mask)

    def _permuted(self) -> None:
        """Each lane picks its own window's term out of a vector of them, for each window in turn."""
        b = self.b
        extent = self.extent
        name = extent.name
        ahead, channel = _cells(b, self.spec.run.lanes, self.run)
        scaled = ahead.to(F64) * b[f"{name}_scale"].to(F64)
        for cell, mask in _steps(b, self.spec.run, extent.cells, ahead):
            first, _ = covering(b, name, extent.first_cell + cell)
            rest = (extent.first_cell + cell) * b[f"{name}_scale"] - first * b[f"{name}_period"]
            low, high = (
                _quotient(scaled + (rest + b[f"{name}_{end}"]).to(F64), b[f"{name}_period"])
                for end in ("low", "high")
            )
            picks = low.max(0) * self.run.to(I32) + channel
            counts = high.min((b[f"{name}_out"] - first).to(I32)) - low.max(0)
            for line in b.range(0, self.lines):
                total = b.variable(b.constant(self.real, -0.0, self.spec.run.lanes))
                for tap in b.repeat(b["inner_taps"] if self.spec.loops else self.spec.taps, self.spec.taps):
                    terms = permute(b, self._load(line, first - extent.first_window + tap), picks)
                    total.set(total + _kept(terms, counts, tap))
                self.sink.store(b, line, cell, 0, total.get(), mask)

    def _repeated(self) -> None:
        b = self.b
        ahead, channel = _cells(b, self.spec.run.lanes, self.run)
        for line in b.range(0, self.lines):
            terms = permute(b, self._load(line, 0), channel)
            for cell, mask in _steps(b, self.spec.run, self.extent.cells, ahead):
                self.sink.store(b, line, cell, 0, terms, mask)


def _cells(b: KernelBuilder, lanes: int, channels: Value) -> tuple[Value, Value]:
    """The cell and the channel of each lane of a vector of several cells."""
    ahead = _quotient(b.iota(lanes).to(F64), channels)
    return ahead, b.iota(lanes) - ahead * channels.to(I32)


def _steps(b: KernelBuilder, run: Run, cells: Value, ahead: Value) -> Iterator[tuple[Value, Value | None]]:
    """The first cell and the mask of each such vector in a line."""
    for cell in b.range(0, cells, b["pixels"]):
        if run.masked:
            yield cell, ahead < (cells - cell).min(b["pixels"]).to(I32)
        else:
            yield cell.min(cells - b["pixels"]), None


def _kept(terms: Value, counts: Value, tap: Value) -> Value:
    """Zero in the lanes that have no such tap."""
    bits = Type("i", terms.type.bits)
    return (terms.view(bits) & ((tap.to(I32) - counts) >> 31).to(bits)).view(terms.type)


def _extent(b: KernelBuilder, name: str, part: Value) -> _Extent:
    start, stop = tiles.share(b, f"{name}_tile", part)
    first, last = covering(b, name, start)[0], covering(b, name, stop - 1)[1]
    return _Extent(name, start, stop - start, first, (last - first).max(0))


def _reciprocal(b: KernelBuilder, count: Index, real: Type) -> Value:
    return b.constant(real, 1) / b.word(count).to(real)


def _quotient(numerators: Value, divisor: Value) -> Value:
    """Of whole numbers, rounded towards zero. The half keeps an exact multiple clear of rounding errors."""
    return ((numerators + 0.5) * (divisor.code.constant(F64, 1) / divisor.to(F64))).to(I32)
