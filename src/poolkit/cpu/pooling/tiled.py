"""Pooling of windows that lie side by side in a plane, straight from the input, with vectors along the row.

The rows of a window are combined first, and then shuffles bring its columns together. Windows that
the far edges of a large plane cut short are done one at a time.
"""

from dataclasses import dataclass

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.tensor import strides_of
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.runs import Run
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import I32, Value
from poolkit.cpu.pooling.arrangement import Arranged, is_still
from poolkit.cpu.pooling.layer import Frame, Layer, every, layer_parameters
from poolkit.cpu.pooling.pixels import Pixels
from poolkit.cpu.pooling.reducers import IntegerMean
from poolkit.cpu.runtime.job import Plan

_TILE_BYTES = 32 << 10
_PREFETCH_BYTES = 2048
_RAGGED_SIDE = 100  # With fewer windows along a side, those at its edge would take most of the time.


@dataclass(frozen=True)
class Tiled:
    layer: Layer
    windows: int
    ragged: bool

    @property
    def name(self) -> str:
        return self.layer.name("tiled")

    def build(self, b: KernelBuilder) -> None:
        frame, single = Frame(b, self.layer, True), Pixels(self.layer, Run(1), False)
        for n, c, d, band, strip in b.items(b["channels"], b["planes"], b["band_parts"], b["strip_parts"]):
            first, last = tiles.share(b, "strip", strip)
            for row in b.range(*tiles.share(b, "band", band)):
                at = {"n": n, "c": c, "d": b["first_plane"] + d, "h": row}
                if not self.ragged:
                    self._row(frame, at, first, last)
                    continue
                is_whole = row < frame.rows["interior_stop"]
                with b.when(is_whole & (first < last)):
                    self._row(frame, at, first, last)
                end = last.eq(b["strip_stop"]).select(b["last_column"], last)
                for column in b.range(is_whole.select(last, first), end):
                    single.looped(Frame(b, self.layer, False), at | {"w": column}, 1)
        frame.reducer.conclude(b)

    def _row(self, frame: Frame, row: dict[str, Value], first: Value, last: Value) -> None:
        top = frame.rows.start(row["h"])
        line = tiles.address(frame.b, "src", 0, **row | {"h": top})
        for offset in frame.b.sweep(last - first, self.windows):
            at = row | {"w": first + offset}
            total = self._windows(frame, line, frame.columns.start(at["w"]), top)
            frame.write(total, frame.taps, frame.taps, at, frame.row_lanes(self.windows, 1), top)

    def _windows(self, frame: Frame, line: Pointer, left: Value, top: Value) -> Value:
        b, reducer, element = frame.b, frame.reducer, self.layer.element
        height, width = self.layer.rows.kernel, self.layer.columns.kernel
        assert height and width
        lanes = self.windows * width

        def lifted(dy: Value) -> Value:
            cells = line + dy * b["src_h"] + left * element.size
            for at in range(0, lanes * element.size, 64):
                (cells + b["ahead"] + at).prefetch()
            stored = element.load(cells, lanes)
            if width % 2 == 0 and isinstance(reducer, IntegerMean):
                return reducer.lift_pairs(stored, self.layer.total)
            columns = b.iota(lanes) + left.to(I32)
            return reducer.lift(b, stored, self.layer.total, lambda: frame.position(top + dy, columns, top))

        running = b.variable(lifted(b.word(0)))
        for dy in b.repeat(height - 1, unroll=3):
            running.set(reducer.combine(b, running.get(), lifted(dy + 1)))
        total = running.get()
        while total.lanes > self.windows:
            ways = 3 if total.lanes // self.windows % 2 else 2
            total = reducer.fold(b, [every(total, ways, first, 1) for first in range(ways)])
        return total


def applies(problem: Arranged) -> bool:
    rows, columns = problem.rows, problem.columns
    return (
        problem.has_fixed_window
        and is_still(problem.slices)
        and not problem.placement.border
        and not (rows.before or columns.before)
        and all(axis.out >= _RAGGED_SIDE for axis in (rows, columns) if axis.overhang)
        and columns.kernel == columns.stride in (2, 3, 4, 8, 16)
        and rows.kernel <= min(rows.stride, 16)
        and not problem.dilated
        and all(strides_of(t).w == t.dtype.itemsize for t in problem.inputs + problem.outputs)
    )


def plan(problem: Arranged, target: Target, cost: int) -> Plan:
    rows, columns, corner, box = problem.rows, problem.columns, problem.corner, problem.box
    layer = Layer.of(problem, True, rows.extent)
    row_bytes = box.w * columns.kernel * layer.element.size
    whole = max(min(columns.interior.stop - corner.w, box.w), 0)
    strips = max(whole * columns.kernel * layer.element.size * rows.kernel // (4 * _TILE_BYTES), 1)
    bands = min(ceil_div(box.h * row_bytes * rows.kernel, strips * _TILE_BYTES), box.h)
    registers = 8 * target.vector_bytes // (columns.kernel * layer.total.size)
    windows = floor_power_of_two(
        min(target.vector_bytes // layer.element.size, registers, whole // strips or 1)
    )
    rows_ahead = ceil_div(_PREFETCH_BYTES, row_bytes * rows.kernel) * rows.stride
    parameters = {
        **layer_parameters(problem),
        **tiles.share_parameters("band", corner.h, box.h, bands),
        **tiles.share_parameters("strip", corner.w, whole, strips),
        "last_column": corner.w + box.w,
        "channels": box.c,
        "first_plane": corner.d,
        "planes": box.d,
        "ahead": _PREFETCH_BYTES // 2
        if row_bytes > 2 * _PREFETCH_BYTES
        else rows_ahead * strides_of(problem.src).h,
    }
    return Plan(
        Tiled(layer, windows, any(problem.border)), parameters, box.n * box.c * box.d * bands * strips, cost
    )
