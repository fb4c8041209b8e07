"""Plans ``pooling/passes.cl``, for pooling and for the gradient of a mean."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Self

from poolkit.core.integers import ceil_div
from poolkit.core.tensor import ORIGIN, Dims, TensorInfo, sizes_of
from poolkit.gpu.common import tiles
from poolkit.gpu.common.planning import AXIS_NAMES, PACKET, Defines, Setting, packet_lanes
from poolkit.gpu.common.tiles import CHANNEL, COLUMN, PLANE, SLICE, PerAxis, Price, Region, with_entry
from poolkit.gpu.pooling import layer
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.geometry import Axis
from poolkit.ops.pooling.problem import Pooling, PoolingBackward

_MOST_PASSES = 3
_UNROLLED_EXTENT = 32
_LONGEST_RUN = 15
_RUN_OVERHEAD = 8  # Finding a run takes as long as so many of its loads or stores.
_TOTAL_COST = 2  # Keeping a total, as bytes that could be moved in that time.
_SPARE_BYTES = 64  # Taking so many unused bytes too may join the lines of a box into one run.
_BUSY_LANES = 24
_SHORT_PLACES = 2**15 - 1


class _Runs(NamedTuple):
    length: int
    """The kernel's ``RUN``."""
    in_a_line: int
    reads: int


class _Passes(ABC):
    """The stages of a tile, and the runs that lead from each to the next."""

    def __init__(self, windows: Pooling, tensors: Sequence[TensorInfo], setting: Setting) -> None:
        """The tensors are the source and then the results."""
        self._windows, self._tensors, self._setting = windows, tensors, setting
        self._axes = dict(enumerate((windows.slices, windows.rows, windows.columns), SLICE))
        self._order = [number for number, axis in self._axes.items() if not layer.is_unit(axis)] or [COLUMN]
        if not windows.has_fixed_window:  # A loop costs much for each window, so the longest go first.
            self._order.sort(key=lambda number: -self._axes[number].kernel)
        self._source_sides = sizes_of(tensors[0]).spatial
        self._plan(ORIGIN, sizes_of(tensors[-1]))

    @abstractmethod
    def _source_side(self, axis: Axis, side: int) -> int:
        """The most source cells under a tile's side, those outside the tensor included."""

    @abstractmethod
    def _runs(self, axis: Axis, side: int) -> _Runs: ...

    def _plan(self, corner: Dims, box: Dims) -> None:
        setting, windows, itemsize = self._setting, self._windows, self._tensors[0].dtype.itemsize
        self._region = Region(self._tensors, corner, box, setting.alignments)
        aligned = (setting.alignment(i, t, "c", corner.c, box.c) for i, t in enumerate(self._tensors[:2]))
        self._lanes = min(packet_lanes(setting, itemsize, 8), *aligned, self._region.channel_unit)
        if self._region.operands[-1].strides[CHANNEL] != self._tensors[-1].dtype.itemsize:
            self._lanes = 1
        # A long line of wide totals would not fit in registers.
        room = PACKET if max(axis.extent for axis in windows.axes) <= 8 else PACKET // 2
        while self._lanes > 1 and layer.total_bytes(windows, self._lanes, short_places=True) > room:
            self._lanes //= 2
        self._total_bytes = layer.total_bytes(windows, self._lanes, short_places=True)
        keeps_cells = windows.reduction.is_extreme and not windows.has_indices
        self._kept_bytes = self._lanes * itemsize if keeps_cells else self._total_bytes
        self._tile = self._region.choose_tile(self._price, tiles.local_budgets(setting), setting)

    def _stages(self, tile: PerAxis) -> list[PerAxis]:
        source, strides = tile, self._region.operands[0].strides
        for number in self._order:
            side, size = (
                self._source_side(self._axes[number], tile[number]),
                self._source_sides[number - SLICE],
            )
            is_whole = tile[number] == self._region.box[number]
            takes_all = side > size or (is_whole and (size - side) * abs(strides[number]) <= _SPARE_BYTES)
            source = with_entry(source, number, size if takes_all else side)
        stages = [source]
        for number in self._order:
            stages.append(with_entry(stages[-1], number, tile[number]))
        return stages

    def _kept(self, extents: PerAxis) -> tuple[PerAxis, int]:
        """The pitches and bytes of a stage of totals. Rows of odd length start in different banks."""
        planes, slices, rows, columns, channels = extents
        column = channels // self._lanes * self._kept_bytes
        row = (columns | (channels == self._lanes)) * column
        pitches = (slices * rows * row, rows * row, row, column, self._kept_bytes // self._lanes)
        return pitches, ceil_div(planes * pitches[PLANE], PACKET) * PACKET

    def _layout(self, stages: list[PerAxis]) -> tuple[list[tiles.Staged], int, int]:
        """The tensors' boxes, and the bytes in each half of the memory."""
        source, *results = self._region.operands
        staged = [source.staged(stages[0], True), *(result.staged(stages[-1], False) for result in results)]
        kept = (self._kept(stage)[1] for stage in stages[1:-1])
        sizes = [staged[0].nbytes, *kept, sum(box.nbytes for box in staged[1:])]
        return staged, max(sizes[::2]), max(sizes[1::2])

    def _price(self, tile: PerAxis) -> Price:
        stages = self._stages(tile)
        staged, first, second = self._layout(stages)
        totals = sum(map(math.prod, stages[1:-1])) // self._lanes
        return Price(first + second, sum(box.cost for box in staged) + _TOTAL_COST * totals)

    def _run_length(self, side: int, step: int, halo: int, stores: int) -> int:
        """How many of ``side`` steps to take at once. An odd number puts neighbours in different banks."""
        totals = self._setting.family.registers * 2 // min(self._total_bytes, 8)
        most = max(min(max(totals - halo, totals // 2) // max(step, stores), _LONGEST_RUN, side), 1)
        most = self._setting.knob("columns", most, most)
        if side >= 4 * most:
            return most - 1 | 1
        lengths = [length for length in range(1, most + 1) if length % 2 or length == side]
        return min(lengths, key=lambda n: ceil_div(side, n) * (n * (step + stores) + halo + _RUN_OVERHEAD))

    def _step(self, defines: Defines, name: str, file: str) -> Step:
        assert self._tile
        stages, groups = self._stages(self._tile), self._region.define(defines, self._tile)
        staged, first, second = self._layout(stages)
        for label, operand, box in zip(("SRC", "DST", "IDX"), self._region.operands, staged, strict=False):
            operand.define(defines, label, box)
        tiles.define_extents(defines, "SOURCE", stages[0])
        for label, size, side in zip(AXIS_NAMES, self._source_sides, stages[0][SLICE:CHANNEL], strict=True):
            (defines.passed if size > side else defines.fixed)(**{f"{label}_ROOM": size - side})
        longest = max(self._define_pass(defines, stages, index) for index in range(_MOST_PASSES))
        defines.fixed(PASSES=len(self._order), CAPACITY=tiles.capacity(first + second), LONGEST_LINE=longest)
        defines.passed(SECOND_HALF=first, INDICES_AT=staged[1].nbytes)
        # Few large tiles fit on a compute unit, so each needs more work-items.
        is_large = first + second > tiles.local_budgets(self._setting)[0]
        work_group = self._setting.work_group(self._setting.family.work_group << is_large)
        return defines.step(name, ("pooling/lines.cl", "pooling/passes.cl", file), groups, work_group)

    def _define_pass(self, defines: Defines, stages: list[PerAxis], index: int) -> int:
        """A pass that does not run is described as the last that does. Returns the length of its line."""
        real = min(index, len(self._order) - 1)
        number, result = self._order[real], stages[real + 1]
        runs = self._runs(self._axes[number], result[number])
        shape = with_entry(
            with_entry(result, number, runs.in_a_line), CHANNEL, result[CHANNEL] // self._lanes
        )
        tiles.define_shape(defines, f"RUNS{index}", shape, defines.sized)
        defines.fixed(**{f"AXIS_{index}": number, f"RUN_{index}": runs.length})
        if index:
            for axis, pitch in enumerate(self._kept(stages[real])[0]):
                (defines.sized if axis < COLUMN else defines.fixed)(**{f"PITCH{index}_{axis}": pitch})
        return runs.reads


def _is_unrolled(axis: Axis) -> bool:
    return not axis.uneven and max(axis.extent, axis.stride) <= _UNROLLED_EXTENT


class Pool(_Passes):
    @classmethod
    def of(cls, problem: Pooling, setting: Setting) -> Self | None:
        """None if not even one window fits in local memory."""
        passes = cls(problem, problem.inputs + problem.outputs, setting)
        return passes if passes._fits() else None

    def _fits(self) -> bool:
        if not self._tile:
            return False
        slices, rows, columns = self._stages(self._tile)[0][SLICE:CHANNEL]
        places = (
            (slices - 1) * self._windows.rows.extent + rows - 1
        ) * self._windows.columns.extent + columns
        is_narrow = self._windows.has_indices and self._windows.src.dtype.itemsize < 4
        return not is_narrow or places < _SHORT_PLACES

    @property
    def halo(self) -> float:
        """How many times over the tiles read the input."""
        assert self._tile
        read = math.prod(self._stages(self._tile)[0]) * math.prod(self._region.box) / math.prod(self._tile)
        return read / self._windows.src.size

    @property
    def has_busy_lanes(self) -> bool:
        """Whether the first pass has enough lines, in different banks, and finds whole pixels in them."""
        assert self._tile
        number, (source, first, *_) = self._order[0], self._stages(self._tile)
        axis, itemsize = self._axes[number], self._windows.src.dtype.itemsize
        if self._runs(axis, first[number]).length:
            return True
        clashes = (
            number == COLUMN and source[CHANNEL] == 1 and axis.stride * itemsize % 32 == 0 and not axis.uneven
        )
        return (
            math.prod(first) >= _BUSY_LANES and not clashes and source[CHANNEL] == self._region.box[CHANNEL]
        )

    def step(self, corner: Dims, box: Dims) -> Step | None:
        """The order of a sum does not depend on the tile, so a region has tiles of its own."""
        problem = self._windows
        if box != sizes_of(problem.dst):
            self._plan(corner, box)
        if not self._fits():
            return None
        defines = layer.window_defines(problem, self._lanes, follow_size=not problem.has_fixed_window)
        defines.fixed(ANY_ORDER=len(self._order) > 1, SHORT_PLACES=1)
        for name, axis in zip(AXIS_NAMES, self._axes.values(), strict=True):
            is_looped = not self._runs(axis, 1).length
            defines.fixed(**{f"{name}_OVERHANG": 0 if is_looped else axis.overhang})
        return self._step(defines, layer.kernel_name(problem, "passes"), "pooling/pool_pass.cl")

    def _source_side(self, axis: Axis, side: int) -> int:
        return ceil_div(side * axis.size, axis.out) + 1 if axis.uneven else axis.span(side)

    def _runs(self, axis: Axis, side: int) -> _Runs:
        if not _is_unrolled(axis) or not self._windows.has_fixed_window:
            return _Runs(0, side, 1)
        windows = self._run_length(side, axis.stride, axis.extent - axis.stride, 1)
        return _Runs(windows, ceil_div(side, windows), axis.span(windows))


class Spread(_Passes):
    @classmethod
    def step_of(cls, problem: PoolingBackward, name: str, setting: Setting) -> Step | None:
        """None if the windows are uneven or large."""
        forward = problem.forward
        if not forward.has_fixed_window or not all(map(_is_unrolled, forward.axes)):
            return None
        passes = cls(forward, (problem.src, problem.dst), setting)
        defines = layer.window_defines(forward, passes._lanes)
        defines.fixed(DIVIDES=0)
        return passes._step(defines, name, "pooling/spread_pass.cl") if passes._tile else None

    def _source_side(self, axis: Axis, side: int) -> int:
        return layer.covering(axis, side)

    def _runs(self, axis: Axis, side: int) -> _Runs:
        phase = axis.before % axis.stride if side == axis.size else axis.stride - 1
        steps, halo = ceil_div(side + phase, axis.stride), layer.covering(axis, 1) - 1
        length = self._run_length(steps, 1, halo, axis.stride)
        return _Runs(length, ceil_div(steps, length), length + halo)
