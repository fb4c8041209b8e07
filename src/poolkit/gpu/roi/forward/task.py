"""What the forward schedules share: the reducer, the maps, and the region to compute."""

import math
from dataclasses import dataclass

import numpy as np

from poolkit.core.dtypes import short_name
from poolkit.core.integers import ceil_div
from poolkit.core.sizes import least, most
from poolkit.core.tensor import Dims, sizes_of
from poolkit.gpu.common.planning import PACKET, Defines, Setting, packet_lanes
from poolkit.gpu.reducers.choose import Arithmetic, Reducer, choose_reducer
from poolkit.gpu.roi.boxes import Lanes, define_bins, define_boxes, sampling_ratio, takes_maximum
from poolkit.gpu.roi.forward.levels import define_maps, map_names
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.reduction import Epilogue, Reduction
from poolkit.ops.roi.problem import RoiAlign, RoiProblem, sample_limits

#: Integer sums have room for so many cells at the least, so that small maps share a kernel.
_COUNTED_CELLS = 1 << 15


class _Weighted(Reducer):
    texts = ("weighted",)

    def __init__(self, arithmetic: Arithmetic) -> None:
        super().__init__(arithmetic)
        # Integers have one order of terms, and a 16-bit float hides the errors of any order.
        self.rounds = arithmetic.source == np.float32 and not arithmetic.reduction.is_extreme

    def tally_bytes(self, short_places: bool) -> int:
        return 8 if self.arithmetic.reduction.is_extreme else 4


@dataclass(frozen=True)
class Task:
    """The schedule and its teams decide the order of a float sum, so neither may follow from the region."""

    problem: RoiProblem
    corner: Dims
    box: Dims
    setting: Setting

    @property
    def size(self) -> Dims:
        """Of the map."""
        return sizes_of(self.problem.src)

    @property
    def bins(self) -> Dims:
        """The boxes, their channels and their bins."""
        return sizes_of(self.problem.dst)

    @property
    def most_lanes(self) -> int:
        problem = self.problem
        return min(packet_lanes(self.setting, problem.src.dtype.itemsize), 8 if problem.has_indices else 16)

    @property
    def largest_bin(self) -> int:
        """The cells or samples in a bin of a box as large as the map."""
        rank = len(self.problem.info.output_size)
        if (ratio := sampling_ratio(self.problem)) > 0:
            return int(ratio**rank)
        counts = [*map(ceil_div, self.size.spatial, self.bins.spatial)][-rank:]
        if isinstance(self.problem, RoiAlign):
            return math.prod(map(least, counts, sample_limits(self.problem)))
        return math.prod(counts)

    def packets(self) -> tuple[int, int]:
        """The most adjacent channels that the maps, and the results, can move at once."""
        problem, setting = self.problem, self.setting
        *maps, _ = problem.inputs
        channels = self.corner.c, self.box.c
        src = min(setting.alignment(i, x, "c", *channels) for i, x in enumerate(maps))
        dst = setting.alignment(len(problem.inputs), problem.dst, "c", *channels)
        has_odd_indices = problem.has_indices and setting.alignments[len(problem.inputs) + 1] < PACKET
        return 1 if problem.info.position_sensitive else int(src), 1 if has_odd_indices else int(dst)

    def defines(self, lanes: Lanes) -> Defines:
        problem, corner, box = self.problem, self.corner, self.box
        outputs = ("DST", "IDX")[: len(problem.outputs)]
        defines = Defines(problem, operands=(*map_names(problem), "ROIS", *outputs))
        define_boxes(defines, problem)
        self._reducer().define(defines, lanes.width)
        lanes.define(defines, *self.packets())
        define_maps(defines, problem)
        define_bins(defines, "DST", problem.dst)
        defines.passed(FIRST_N=corner.n, FIRST_C=corner.c)
        defines.divisor(BOX_N=box.n)
        # Regions of one shape share a kernel, wherever they start.
        first = defines.fixed if box.spatial == self.bins.spatial else defines.passed
        first(FIRST_D=corner.d, FIRST_H=corner.h, FIRST_W=corner.w)
        defines.fixed(BOX_D=box.d, BOX_H=box.h, BOX_W=box.w)
        return defines

    def step(
        self, schedule: str, defines: Defines, groups: int, work_group: int, local_bytes: int = 0
    ) -> Step:
        name = f"{self.problem.operator}_{short_name(self.problem.src.dtype)}_{schedule}"
        files = "roi/forward/bins.cl", f"roi/forward/{schedule}.cl"
        return defines.step(name, files, groups, work_group, local_bytes)

    def _reducer(self) -> Reducer:
        problem = self.problem
        reduction = Reduction("max" if takes_maximum(problem) else "avg")
        epilogue = Epilogue(problem.rescale, problem.info.convention.ties, "plane")
        cells = most(self.size.h * self.size.w, _COUNTED_CELLS)
        arithmetic = Arithmetic(
            reduction, epilogue, problem.src.dtype, problem.dst.dtype, cells, problem.has_indices
        )
        if isinstance(problem, RoiAlign) or problem.has_indices:
            return _Weighted(arithmetic)
        return choose_reducer(arithmetic, self.setting.traits)
