"""The backward pass of pooling."""

from dataclasses import dataclass

from poolkit.core.integers import floor_power_of_two
from poolkit.core.tensor import sizes_of
from poolkit.core.window import Window
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import I64, U8, Value
from poolkit.cpu.pooling.layer import Along, Steps, axis_parameters
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.problem import PoolingBackward


@dataclass(frozen=True)
class _Backward:
    """A window's term is its gradient: over its divisor for a mean, over its output for an L2 norm."""

    element: Element
    op: str
    rows: Steps
    columns: Steps
    padded: bool
    divisor_varies: bool
    lanes: int

    def _axes(self, b: KernelBuilder) -> tuple[Along, Along]:
        return Along(b, "rows", self.rows, self.padded), Along(b, "columns", self.columns, self.padded)

    def _load(self, b: KernelBuilder, array: int, at: Value, lanes: int) -> Value:
        return self.element.widen(
            b, (b.arrays[array] + at * self.element.size).load(self.element.stored, lanes)
        )

    def _term(self, b: KernelBuilder, at: Value, lanes: int, row: Value, column: Value) -> Value:
        grad, (rows, columns) = self._load(b, 0, at, lanes), self._axes(b)
        if self.op == "l2":
            norm = self._load(b, 1, at, lanes)
            return norm.eq(0).select(0, grad / norm)
        if self.op == "max":
            return grad
        divisor = (
            rows.counted(row) * columns.counted(column)
            if self.divisor_varies
            else b.word(rows.kernel) * columns.kernel
        )
        return grad * (b.constant(grad.type, 1) / divisor.to(grad.type))

    def _target(self, b: KernelBuilder) -> Pointer:
        return b.arrays[{"avg": 1, "max": 2, "l2": 3}[self.op]]

    def _write(self, b: KernelBuilder, at: Value, total: Value) -> None:
        result = total * self._load(b, 2, at, total.lanes) if self.op == "l2" else total
        (self._target(b) + at * self.element.size).store(self.element.narrow(b, result))


@dataclass(frozen=True)
class Gather(_Backward):
    """Channels-last: each pixel sums over the windows that cover it, with vectors along the channels."""

    @property
    def name(self) -> str:
        return f"{self.op}_pool_{self.element.name}_backward_gather"

    def build(self, b: KernelBuilder) -> None:
        rows, columns = self._axes(b)
        for n, h in b.items(rows.size):
            down = rows.covering(h)
            for w in b.range(0, columns.size):
                across, cell = columns.covering(w), h * columns.size + w
                for c in b.sweep(b["channels"], self.lanes):
                    total = b.variable(b.constant(self.element.real, 0, self.lanes))
                    for row in b.range(*down):
                        for column in b.range(*across):
                            at = ((n * b["rows_out"] + row) * b["columns_out"] + column) * b["channels"] + c
                            term = self._term(b, at, self.lanes, row, column)
                            if self.op == "max":
                                term = (b.arrays[1] + at * 8).load(I64, self.lanes).eq(cell).select(term, 0)
                            total.set(total + term)
                    self._write(b, (n * b["cells"] + cell) * b["channels"] + c, total.get())


@dataclass(frozen=True)
class Bands(_Backward):
    """Channels-last maxima of large windows: clear a band, and follow the indices into it."""

    @property
    def name(self) -> str:
        return f"max_pool_{self.element.name}_backward_bands"

    def build(self, b: KernelBuilder) -> None:
        (rows, columns), channels, size = self._axes(b), b["channels"], self.element.size
        for n, band in b.items(b["band_parts"]):
            top, bottom = tiles.share(b, "band", band)
            first, cells = top * columns.size, (bottom - top) * columns.size
            target = self._target(b) + (n * b["cells"] + first) * channels * size
            target.fill(b.constant(U8, 0), cells * channels * size)
            windows = (
                n * b["rows_out"] + row for row in (rows.covering(top)[0], rows.covering(bottom - 1)[1])
            )
            for window in b.range(*(row * b["columns_out"] for row in windows)):
                for c in b.range(0, channels):
                    at = window * channels + c
                    cell = (b.arrays[1] + at * 8).load(I64) - first
                    # Adding zero elsewhere costs less than a branch that cannot be predicted.
                    here, term = cell.within(cells), self._term(b, at, 1, top, top)
                    (target + (here.select(cell, 0) * channels + c) * size).accumulate(here.select(term, 0))


@dataclass(frozen=True)
class Scatter(_Backward):
    """Channels-first: each window adds to a canvas, which is the output's own plane unless that is 16-bit."""

    spreads: bool
    """Whether a plane is one mean, which needs no canvas."""

    @property
    def name(self) -> str:
        return f"{self.op}_pool_{self.element.name}_backward_scatter"

    def build(self, b: KernelBuilder) -> None:
        real, cells, zero = self.element.real, b["cells"], b.word(0)
        for (plane,) in b.items():
            first, start = plane * b["rows_out"] * b["columns_out"], plane * cells
            if self.spreads:
                term = self._term(b, first, 1, zero, zero).splat(self.lanes)
                for at in b.sweep(cells, self.lanes):
                    self._write(b, start + at, term)
                continue
            narrow = self.element.size < real.size
            canvas = (
                b.scratch + b["columns_size"] * real.size if narrow else self._target(b) + start * real.size
            )
            canvas.fill(b.constant(U8, 0), cells * real.size)
            if self.op == "max":
                for at in b.range(first, first + b["rows_out"] * b["columns_out"]):
                    cell = (b.arrays[1] + at * 8).load(I64)
                    with b.when(cell.within(cells)):
                        (canvas + cell * real.size).accumulate(self._term(b, at, 1, zero, zero))
            else:
                self._add_windows(b, canvas, first)
            if narrow or self.op == "l2":
                for at, lanes in b.cover(cells, self.lanes):
                    self._write(b, start + at, (canvas + at * real.size).load(real, lanes))

    def _add_windows(self, b: KernelBuilder, canvas: Pointer, first: Value) -> None:
        """A row of windows makes one line, which is then added to each of their rows."""
        (rows, columns), real, line = self._axes(b), self.element.real, b.scratch
        for row in b.range(0, b["rows_out"]):
            line.fill(b.constant(U8, 0), columns.size * real.size)
            for column in b.range(0, b["columns_out"]):
                term, (left, width) = (
                    self._term(b, first + row * b["columns_out"] + column, 1, row, column),
                    columns.cells(column),
                )
                for tap in b.repeat(width):
                    (line + (left + tap) * real.size).accumulate(term)
            top, height = rows.cells(row)
            for tap in b.repeat(height, unroll=2):
                target = canvas + (top + tap) * columns.size * real.size
                for at, lanes in b.cover(columns.size, b.target.vector_bytes // real.size):
                    (target + at * real.size).accumulate((line + at * real.size).load(real, lanes))


def plans(problem: PoolingBackward, region: Window, target: Target) -> list[Plan]:
    forward, size, element = problem.forward, sizes_of(problem.dst), Element(problem.dst.dtype)
    cells, register = size.h * size.w, target.vector_bytes // element.real.size
    steps = [Steps.of(axis, forward.has_fixed_window) for axis in (forward.rows, forward.columns)]
    layer = (
        element,
        forward.reduction.op,
        steps[0],
        steps[1],
        forward.may_leave_input,
        forward.divisor_varies,
    )
    parameters = axis_parameters(forward) | {"cells": cells, "channels": size.c}
    cost = 2 * sum(tensor.nbytes for tensor in problem.inputs + problem.outputs)
    steps_over = forward.rows.stride * forward.columns.stride
    is_large = forward.taps > 4 * steps_over or problem.dst.size >= 6 * problem.src.size
    if problem.channels_last and forward.reduction.op == "max" and element.size > 2 and is_large:
        bands = max(size.h // (4 * forward.rows.extent), 1)
        parameters |= tiles.share_parameters("band", 0, size.h, bands)
        return [Plan(Bands(*layer, 1), parameters, size.n * bands, 2 * cost)]
    if problem.channels_last:
        return [
            Plan(
                Gather(*layer, min(floor_power_of_two(size.c), 4 * register)),
                parameters,
                size.n * size.h,
                cost,
            )
        ]
    scatter = Scatter(
        *layer, min(floor_power_of_two(cells), register), forward.is_global and forward.reduction.op == "avg"
    )
    scratch = (size.w + cells * (element.size == 2)) * element.real.size
    return [Plan(scatter, parameters, size.n * size.c, cost, scratch)]
