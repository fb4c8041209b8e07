"""Plans one launch of ``pooling/passes.cl``: the stages of a tile, and the runs that lead through them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from poolkit.core.integers import ceil_div
from poolkit.core.tensor import sizes_of
from poolkit.gpu.common import tiles
from poolkit.gpu.common.planning import AXIS_NAMES, PACKET, Defines, Setting
from poolkit.gpu.common.tiles import CHANNEL, COLUMN, PLANE, SLICE, PerAxis, Price, Region, with_entry
from poolkit.gpu.pooling import layer
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.geometry import Axis
from poolkit.ops.pooling.problem import Pooling

#: The cells of a gradient that a work-item takes in a loop.
LOOPED_CELLS = 31
_MOST_PASSES = 3
_UNROLLED_EXTENT = 32
_LONGEST_RUN = 15
_RUN_OVERHEAD = 8  # Finding a run takes as long as so many of its loads or stores.
_TOTAL_COST = 2  # Keeping a total, as bytes that could be moved in that time.
_SPARE_BYTES = 64  # Taking so many unused bytes too may join the lines of a box into one run.


class Totals(NamedTuple):
    """What a work-item holds of one cell."""

    lanes: int
    nbytes: int
    kept_bytes: int
    """In memory."""


class Runs(NamedTuple):
    length: int
    """The kernel's ``RUN``."""
    in_a_line: int
    reads: int


def is_unrolled(axis: Axis) -> bool:
    return not axis.uneven and max(axis.extent, axis.stride) <= _UNROLLED_EXTENT


class Stages(ABC):
    text: ClassVar[str]

    def __init__(
        self, windows: Pooling, order: Sequence[int], region: Region, totals: Totals, setting: Setting
    ) -> None:
        """``order`` has the axis of each pass. The region's tensors are the source and then the results."""
        self.order = order
        self.region = region
        self._windows = windows
        self.totals = totals
        self._setting = setting
        self._axes, self._source_sides = layer.tile_axes(windows), sizes_of(region.operands[0].tensor).spatial
        #: None if not even one window fits in local memory.
        self.tile = region.choose_tile(self._price, tiles.local_budgets(setting), setting)

    @abstractmethod
    def source_side(self, axis: Axis, side: int) -> int:
        """The most source cells under a tile's side, those outside the tensor included."""

    @abstractmethod
    def runs(self, axis: Axis, side: int) -> Runs: ...

    @property
    def extents(self) -> list[PerAxis]:
        """Of each stage."""
        assert self.tile
        return self._stages(self.tile)

    @property
    def cost(self) -> float:
        return self.region.cost(self.tile, self._price(self.tile)) if self.tile else math.inf

    def _stages(self, tile: PerAxis) -> list[PerAxis]:
        source, strides = tile, self.region.operands[0].strides
        for number in self.order:
            side = self.source_side(self._axes[number], tile[number])
            size = self._source_sides[number - SLICE]
            is_whole = tile[number] == self.region.box[number]
            takes_all = side > size or (is_whole and (size - side) * abs(strides[number]) <= _SPARE_BYTES)
            source = with_entry(source, number, size if takes_all else side)
        stages = [source]
        for number in self.order:
            stages.append(with_entry(stages[-1], number, tile[number]))
        return stages

    def _kept(self, extents: PerAxis) -> tuple[PerAxis, int]:
        """The pitches and bytes of a stage of totals. Rows of odd length start in different banks."""
        planes, slices, rows, columns, channels = extents
        column = channels // self.totals.lanes * self.totals.kept_bytes
        row = (columns | (channels == self.totals.lanes)) * column
        pitches = (slices * rows * row, rows * row, row, column, self.totals.kept_bytes // self.totals.lanes)
        return pitches, ceil_div(planes * pitches[PLANE], PACKET) * PACKET

    def _layout(self, stages: list[PerAxis]) -> tuple[list[tiles.Staged], int, int]:
        """The tensors' boxes, and the bytes in each half of the memory."""
        source, *results = self.region.operands
        staged = [source.staged(stages[0], True, self.order[0] == COLUMN)]
        staged += [result.staged(stages[-1], False, self.order[-1] == COLUMN) for result in results]
        kept = (self._kept(stage)[1] for stage in stages[1:-1])
        sizes = [staged[0].nbytes, *kept, sum(box.nbytes for box in staged[1:])]
        return staged, max(sizes[::2]), max(sizes[1::2])

    def _price(self, tile: PerAxis) -> Price:
        stages = self._stages(tile)
        staged, first, second = self._layout(stages)
        totals = sum(map(math.prod, stages[1:-1])) // self.totals.lanes
        return Price(first + second, sum(box.cost for box in staged) + _TOTAL_COST * totals)

    def _run_length(self, side: int, step: int, halo: int, stores: int) -> int:
        """How many of ``side`` steps to take at once. An odd number puts neighbours in different banks."""
        totals = self._setting.family.registers * 2 // min(self.totals.nbytes, 8)
        most = max(min(max(totals - halo, totals // 2) // max(step, stores), _LONGEST_RUN, side), 1)
        most = self._setting.knob("columns", most, most)
        if side >= 4 * most:
            return most - 1 | 1
        lengths = [length for length in range(1, most + 1) if length % 2 or length == side]
        return min(lengths, key=lambda n: ceil_div(side, n) * (n * (step + stores) + halo + _RUN_OVERHEAD))

    def step(self, defines: Defines, name: str) -> Step:
        assert self.tile
        stages, groups = self._stages(self.tile), self.region.define(defines, self.tile)
        staged, first, second = self._layout(stages)
        for label, operand, box in zip(("SRC", "DST", "IDX"), self.region.operands, staged, strict=False):
            operand.define(defines, label, box)
        tiles.define_extents(defines, "SOURCE", stages[0])
        for label, size, side in zip(AXIS_NAMES, self._source_sides, stages[0][SLICE:CHANNEL], strict=True):
            (defines.passed if size > side else defines.fixed)(**{f"{label}_ROOM": size - side})
        longest = max(self._define_pass(defines, stages, index) for index in range(_MOST_PASSES))
        defines.fixed(PASSES=len(self.order), LONGEST_LINE=longest)
        defines.fixed(DST_SIZE=self.region.operands[1].tensor.dtype.itemsize)
        defines.passed(SECOND_HALF=first, INDICES_AT=staged[1].nbytes)
        # Few large tiles fit on a compute unit, so each needs more work-items.
        is_large = first + second > tiles.local_budgets(self._setting)[0]
        work_group = self._setting.work_group(self._setting.family.work_group << is_large)
        files = "pooling/lines.cl", "pooling/passes.cl", self.text
        return defines.step(name, files, groups, work_group, tiles.capacity(first + second))

    def _define_pass(self, defines: Defines, stages: list[PerAxis], index: int) -> int:
        """A pass that does not run is described as the last that does. Returns the length of its line."""
        real = min(index, len(self.order) - 1)
        number, result = self.order[real], stages[real + 1]
        runs = self.runs(self._axes[number], result[number])
        shape = with_entry(
            with_entry(result, number, runs.in_a_line), CHANNEL, result[CHANNEL] // self.totals.lanes
        )
        tiles.define_shape(defines, f"RUNS{index}", shape, defines.sized)
        defines.fixed(**{f"AXIS_{index}": number, f"RUN_{index}": runs.length})
        defines.fixed(**{f"IS_RAGGED_{index}": runs.length * runs.in_a_line > result[number]})
        if index:
            for axis, pitch in enumerate(self._kept(stages[real])[0]):
                (defines.sized if axis < COLUMN else defines.fixed)(**{f"PITCH{index}_{axis}": pitch})
        return runs.reads


class Pool(Stages):
    text = "pooling/pool_pass.cl"

    def source_side(self, axis: Axis, side: int) -> int:
        return ceil_div(side * axis.size, axis.out) + 1 if axis.uneven else axis.span(side)

    def runs(self, axis: Axis, side: int) -> Runs:
        if not is_unrolled(axis) or not self._windows.has_fixed_window:
            return Runs(0, side, 1)
        windows = self._run_length(side, axis.stride, axis.extent - axis.stride, 1)
        return Runs(windows, ceil_div(side, windows), axis.span(windows))


class Spread(Stages):
    text = "pooling/spread_pass.cl"

    def source_side(self, axis: Axis, side: int) -> int:
        return layer.covering(axis, side)

    def runs(self, axis: Axis, side: int) -> Runs:
        if not is_unrolled(axis) or not self._windows.has_fixed_window:
            return Runs(0, ceil_div(side, LOOPED_CELLS), 1)
        phase = axis.before % axis.stride if side == axis.size else axis.stride - 1
        steps, halo = ceil_div(side + phase, axis.stride), layer.covering(axis, 1) - 1
        length = self._run_length(steps, 1, halo, axis.stride)
        return Runs(length, ceil_div(steps, length), length + halo)
