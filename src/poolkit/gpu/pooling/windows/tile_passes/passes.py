"""Plans ``passes.cl``: the stages of a tile, and the runs that lead through them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from poolkit.core.integers import ceil_div, round_up
from poolkit.core.selection import Terms
from poolkit.core.sizes import least, most, where
from poolkit.core.tensor import Dims, TensorInfo, sizes_of
from poolkit.gpu.common import staging, tiles
from poolkit.gpu.common.planning import PACKET, WAVE, Defines, packet_lanes
from poolkit.gpu.common.staging import AXES, CHANNEL, COLUMN, PLANE, SLICE, PerAxis, Staged, with_entry
from poolkit.gpu.pooling.shared import axes
from poolkit.gpu.pooling.shared.task import Task
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.canonical import is_still
from poolkit.ops.pooling.geometry import Axis

_MOST_PASSES = 3
_UNROLLED_EXTENT = 32
#: Up to this side, a window that follows the size adds in the same order whether it is unrolled or not.
_SMALL_SIDE = 4
_LONGEST_RUN = 15
#: By the number of passes, the run of a kernel for any size. A longer one would often pass its tile's end.
_ANY_SIZE_RUNS = 7, 5, 3
#: Finding a run takes as long as so many of its loads or stores.
_RUN_OVERHEAD = 8
#: Keeping a total costs as much as moving so many bytes.
_TOTAL_COST = 2
#: Taking so many unused bytes too may join the lines of a box into one run.
_SPARE_BYTES = 64
#: A tile should have room for so many windows that do not overlap.
_ROOMY_WINDOWS = 16


class Runs(NamedTuple):
    length: int
    """The kernel's ``RUN``."""
    in_a_line: int
    reads: int


class Passes(ABC):
    text: ClassVar[str]

    def __init__(
        self,
        task: Task,
        tensors: Sequence[TensorInfo],
        corner: Dims,
        box: Dims,
        backwards: bool,
        short_places: bool,
    ) -> None:
        """The tensors are the source and then the results. The passes go inwards, or ``backwards``."""
        assert task.image
        self.task = task
        self.layer = layer = task.image.layer
        self._setting = task.setting
        self._short_places = short_places
        self._axes = axes.tile_axes(layer)
        self._source_sides = sizes_of(tensors[0]).spatial
        self._region = tiles.Region(
            tensors, corner, box, len(layer.axes), task.image.channels_last, task.setting
        )
        #: The axis of each pass.
        self.order = sorted(
            (n for n, axis in self._axes.items() if not is_still(axis)), reverse=backwards
        ) or [COLUMN]

        lanes = 1
        if task.image.channels_last:
            aligned = (task.setting.alignment(i, tensors[i], "c", corner.c, box.c) for i in range(2))
            lanes = min(packet_lanes(task.setting, tensors[0].dtype.itemsize, 8), *aligned)
        # A long line of wide totals would not fit in registers.
        is_long = not task.follows_size and max(axis.extent for axis in layer.axes) > 8
        while lanes > 1 and task.reducer.total_bytes(lanes, short_places) > PACKET >> is_long:
            lanes //= 2
        self._lanes = lanes
        self._total_bytes = task.reducer.total_bytes(lanes, short_places)
        self._kept_bytes = task.reducer.kept_bytes(lanes, short_places)
        self._demand = self._estimate_demand()
        self._budget = self._estimate_budget()

    @abstractmethod
    def source_side(self, axis: Axis, side: int) -> int:
        """The most source cells under a tile's side, those outside the tensor included."""

    @abstractmethod
    def runs(self, axis: Axis, side: int) -> Runs: ...

    def is_unrolled(self, axis: Axis) -> bool:
        if not self.task.follows_size:
            return max(axis.extent, axis.stride) <= _UNROLLED_EXTENT
        return not self._setting.any_size and not axis.uneven and axis.kernel <= _SMALL_SIDE

    def run_length(self, side: int, step: int, halo: int, stores: int) -> int:
        """How many of ``side`` steps to take at once. An odd number puts neighbours in different banks."""
        totals = self._setting.family.registers * 2 // min(self._total_bytes, 8)
        longest = max(min(max(totals - halo, totals // 2) // max(step, stores), _LONGEST_RUN), 1)
        usual = _ANY_SIZE_RUNS[len(self.order) - 1] if self._setting.any_size else longest
        longest = self._setting.knob("columns", usual, longest)
        if self._setting.any_size or side >= 4 * longest:
            return longest - 1 | 1
        lengths = [length for length in range(1, min(longest, side) + 1) if length % 2 or length == side]
        return min(lengths, key=lambda n: ceil_div(side, n) * (n * (step + stores) + halo + _RUN_OVERHEAD))

    def stages(self, tile: PerAxis) -> list[PerAxis]:
        """The extents of each."""
        source = tile
        strides = self._region.operands[0].strides
        for number in self.order:
            side = self.source_side(self._axes[number], tile[number])
            size = self._source_sides[number - SLICE]
            is_near = (tile[number] == self._region.box[number]) & (
                (size - side) * abs(strides[number]) <= _SPARE_BYTES
            )
            source = with_entry(source, number, where(is_near, size, least(side, size)))
        stages = [source]
        for number in self.order:
            stages.append(with_entry(stages[-1], number, tile[number]))
        return stages

    def _kept(self, extents: PerAxis) -> tuple[PerAxis, int]:
        """The pitches and bytes of a stage of totals. Rows of odd length start in different banks."""
        planes, slices, rows, columns, channels = extents
        column = channels // self._lanes * self._kept_bytes
        row = (columns | (channels == self._lanes)) * column
        pitches = (slices * rows * row, rows * row, row, column, self._kept_bytes // self._lanes)
        live = tuple(pitch if axis in self._region.live else 0 for axis, pitch in enumerate(pitches))
        return live, round_up(planes * pitches[PLANE], PACKET)

    def _layout(self, stages: list[PerAxis]) -> tuple[list[Staged], int, int]:
        """The tensors' boxes, and the bytes in each half of the memory."""
        source, *results = self._region.operands
        staged = [source.staged(stages[0], True, self.order[0] == COLUMN)]
        staged += [result.staged(stages[-1], False, self.order[-1] == COLUMN) for result in results]
        kept = (self._kept(stage)[1] for stage in stages[1:-1])
        sizes = [staged[0].nbytes, *kept, sum(box.nbytes for box in staged[1:])]
        return staged, most(*sizes[::2]), most(*sizes[1::2])

    def _price(self, tile: PerAxis) -> tiles.Price:
        stages = self.stages(tile)
        staged, first, second = self._layout(stages)
        totals = sum(map(math.prod, stages[1:-1])) // self._lanes
        return tiles.Price(first + second, sum(box.cost for box in staged) + _TOTAL_COST * totals)

    def _estimate_demand(self) -> tiles.Demand:
        source, *results = (operand.tensor.dtype.itemsize for operand in self._region.operands)
        far = 1 << 10
        growth = {
            n: self.source_side(self._axes[n], 2 * far) - self.source_side(self._axes[n], far)
            for n in self.order
        }
        halos = {
            n: most(ceil_div(self.source_side(self._axes[n], 1) * far, most(growth[n], 1)) - 1, 0)
            for n in self.order
        }
        cells = [math.prod(growth[n] / far for n in self.order[done:]) for done in range(len(self.order) + 1)]
        sizes = [source * cells[0], *(self._kept_bytes // self._lanes * n for n in cells[1:-1]), sum(results)]
        per_axis = tuple(halos.get(axis, 0) for axis in AXES)
        cell_bytes = most(*sizes[::2]) + most(*sizes[1::2])
        return tiles.Demand(math.ceil(cell_bytes), per_axis, least(2 * sizes[0] / cell_bytes, 1.0))

    def _estimate_budget(self) -> int:
        """For a tile that is estimated. It is the same at any size."""
        usual, *_, large = 2 * tiles.local_budgets(self._setting)
        if self.task.follows_size or len(self.order) == _MOST_PASSES:
            return large
        cells = math.prod(halo + 1 for halo in self._demand.halos) * self._region.channel_unit
        return usual if _ROOMY_WINDOWS * cells * self._demand.cell_bytes <= usual else large

    @property
    def fits(self) -> bool:
        return bool(self._price(self._region.least_tile).local_bytes <= self._budget)

    def _estimated(self) -> PerAxis:
        return self._region.estimate_tile(self._price, self._demand, self._budget)

    def choose_tile(self) -> PerAxis:
        if self._setting.any_size:
            return self._estimated()
        return self._region.search_tile(self._price, tiles.local_budgets(self._setting))

    def _runs_in(self, result: PerAxis, number: int) -> tuple[Runs, PerAxis]:
        """The runs of the pass that leads to a stage, and how many there are along each axis."""
        runs = self.runs(self._axes[number], result[number])
        return runs, with_entry(
            with_entry(result, number, runs.in_a_line), CHANNEL, result[CHANNEL] // self._lanes
        )

    def terms(self) -> Terms:
        tile = self._estimated()
        stages = self.stages(tile)
        terms = dict.fromkeys(("runs", "reads", "words", "looped_runs", "looped_reads", "reads_in_turn"), 0.0)
        terms["summed_words"] = 0
        words = self.task.reducer.words(self._lanes, self._short_places)
        for number, result in zip(self.order, stages[1:], strict=True):
            runs, shape = self._runs_in(result, number)
            items = round_up(math.prod(shape), WAVE)
            kind = "" if runs.length else "looped_"
            terms[f"{kind}runs"] += items
            terms[f"{kind}reads"] += items * runs.reads
            terms["words"] += items * runs.reads * words
            # Windows that round share little, since each must add in the same order.
            taps = runs.length * self._axes[number].kernel
            terms["summed_words"] += self.task.reducer.rounds * items * taps * words
            terms["reads_in_turn"] += ceil_div(items, self._setting.family.work_group) * runs.reads
        terms |= {"groups": 1, "moves": self._price(tile).cost}
        terms = {name: amount * self._region.groups(tile) for name, amount in terms.items()}
        terms |= {"bytes": self.task.nbytes, "indices": self.layer.has_indices * self.layer.dst.size}
        return tiles.weighted(terms, self._setting)

    def steps(self, tile: PerAxis, **constants: int) -> list[Step]:
        stages = self.stages(tile)
        staged, first, second = self._layout(stages)
        defines = self.task.image_defines(self._lanes, self._short_places, any_order=len(self.order) > 1)
        self._region.define(defines, tile)
        for label, operand, box in zip(("SRC", "DST", "IDX"), self._region.operands, staged, strict=False):
            operand.define(defines, label, box)
        staging.define_extents(defines, "SOURCE", stages[0], self._region.live)
        rooms = (0, *(size - side for size, side in zip(self._source_sides, stages[0][SLICE:], strict=False)))
        staging.define_extents(defines, "ROOM", rooms, self.order)
        longest = max(self._define_pass(defines, stages, index) for index in range(_MOST_PASSES))
        defines.fixed(PASSES=len(self.order), LONGEST_LINE=longest, **constants)
        defines.sized(SECOND_HALF=first, INDICES_AT=staged[1].nbytes)
        local_bytes = self._budget if self._setting.any_size else int(first + second)
        # Few large tiles fit on a compute unit, so each needs more work-items.
        is_large = local_bytes > tiles.local_budgets(self._setting)[0]
        work_group = self._setting.work_group(self._setting.family.work_group << is_large)
        files = "pooling/shared/lines.cl", "pooling/windows/tile_passes/passes.cl", self.text
        groups = self._region.groups(tile)
        return [defines.step(f"{self.task.name}_tile_passes", files, groups, work_group, local_bytes)]

    def _define_pass(self, defines: Defines, stages: list[PerAxis], index: int) -> int:
        """A pass that does not run is described as the last that does. Returns the length of its line."""
        real = min(index, len(self.order) - 1)
        number = self.order[real]
        result = stages[real + 1]
        runs, shape = self._runs_in(result, number)
        is_ragged = defines.any_size or runs.length * runs.in_a_line > result[number]
        has_zeros = self.layer.placement.border == "constant"
        cells_in_tap = math.prod(self._axes[done].kernel for done in self.order[:real] if has_zeros)
        staging.define_shape(defines, f"RUNS{index}", shape, self._region.live)
        defines.fixed(
            **{f"AXIS_{index}": number, f"RUN_{index}": runs.length, f"IS_RAGGED_{index}": is_ragged}
        )
        defines.fixed(**{f"CELLS_IN_TAP_{index}": cells_in_tap})
        if index:
            staging.define_extents(
                defines, f"PITCH{index}", self._kept(stages[real])[0], self._region.live[1:]
            )
        return runs.reads if runs.length else 1
