"""Pooling of windows that lie side by side in a plane, straight from the input, with vectors along the row.

The rows of a window are combined first, and then shuffles bring its columns together.
"""

from dataclasses import dataclass

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.tensor import strides_of
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import I32, Value
from poolkit.cpu.pooling.layer import Frame, Layer, every, layer_parameters
from poolkit.cpu.pooling.reducers import IntegerMean
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.canonical import Stacks, is_still

_TILE_BYTES = 32 << 10
_PREFETCH_BYTES = 2048
_LEAST_WINDOWS = 16  # Shorter rows do better in stacks.


@dataclass(frozen=True)
class Tiled:
    layer: Layer
    windows: int
    dense: bool
    """Whether rows follow each other. Memory is quickest as one stream, so they are prefetched as one."""

    @property
    def name(self) -> str:
        return self.layer.name("tiled")

    def build(self, b: KernelBuilder) -> None:
        frame = Frame(b, self.layer, True)
        for n, c, d, band, strip in b.items(b["channels"], b["planes"], b["band_parts"], b["strip_parts"]):
            for row in b.range(*tiles.share(b, "band", band)):
                at = {"n": n, "c": c, "d": b["first_plane"] + d, "h": row}
                self._row(frame, at, *tiles.share(b, "strip", strip))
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
            place = line + (left * height + dy * lanes) * element.size if self.dense else cells
            coming = place + b["ahead"]
            for at in range(0, lanes * element.size, 64):
                (coming + at).prefetch()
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


def applies(problem: Stacks) -> bool:
    rows, columns = problem.rows, problem.columns
    return (
        problem.has_fixed_window
        and is_still(problem.slices)
        and not any(problem.border)
        and columns.out >= _LEAST_WINDOWS
        and columns.kernel == columns.stride in (2, 3, 4, 8, 16)
        and rows.kernel <= min(rows.stride, 16)
        and not problem.dilated
        and all(strides_of(t).w == t.dtype.itemsize for t in problem.inputs + problem.outputs)
    )


def plan(problem: Stacks, target: Target, cost: int) -> Plan:
    rows, columns, corner, box = problem.rows, problem.columns, problem.corner, problem.box
    layer = Layer.of(problem, True, rows.extent)
    row_bytes = box.w * columns.kernel * layer.element.size
    strips = max(row_bytes * rows.kernel // (4 * _TILE_BYTES), 1)
    bands = min(ceil_div(box.h * row_bytes * rows.kernel, strips * _TILE_BYTES), box.h)
    registers = 8 * target.vector_bytes // (columns.kernel * layer.total.size)
    windows = floor_power_of_two(min(target.vector_bytes // layer.element.size, registers, box.w // strips))
    size, pitch = layer.element.size, strides_of(problem.src).h
    dense = strips == 1 and rows.kernel == rows.stride and pitch == columns.size * size
    rows_ahead = ceil_div(_PREFETCH_BYTES, row_bytes * rows.kernel) * rows.stride
    parameters = {
        **layer_parameters(problem),
        **tiles.share_parameters("band", corner.h, box.h, bands),
        **tiles.share_parameters("strip", corner.w, box.w, strips),
        "channels": box.c,
        "first_plane": corner.d,
        "planes": box.d,
        "ahead": rows.kernel * pitch + _PREFETCH_BYTES if dense else rows_ahead * pitch,
    }
    return Plan(Tiled(layer, windows, dense), parameters, box.n * box.c * box.d * bands * strips, cost)
