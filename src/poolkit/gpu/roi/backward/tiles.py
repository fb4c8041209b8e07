"""What both backward schedules plan: the tiles and shares of ``tiles.cl``. The host never sees the boxes."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from poolkit.core.dtypes import short_name
from poolkit.core.integers import ceil_div
from poolkit.core.sizes import isqrt, least, where
from poolkit.core.tensor import Dims, sizes_of
from poolkit.gpu.common.planning import Defines, Setting
from poolkit.gpu.roi.boxes import define_bins, define_boxes
from poolkit.gpu.runtime.step import Step
from poolkit.ops.roi.problem import RoiBackward

#: The most memory that a backward pass takes besides its result.
WORKSPACE_BYTES = 32 << 20
#: ``shares.cl`` adds up so many copies accurately.
_MOST_SHARES = 256
#: From so many images on, ``spans.cl`` has the workspace, and there are no shares.
_LARGE_BATCH = 256
#: Proposals pile up on about this many objects in an image.
_PILES = 3


class Tiling(NamedTuple):
    height: int
    width: int
    block: int
    """The channels, or cells of channels, in a tile."""
    blocks: int
    shares: int


@dataclass(frozen=True)
class Task:
    problem: RoiBackward
    setting: Setting

    @property
    def size(self) -> Dims:
        """Of the map."""
        return sizes_of(self.problem.dst)

    @property
    def bins(self) -> Dims:
        """The boxes, their channels and their bins."""
        return sizes_of(self.problem.src)

    @property
    def pile(self) -> int:
        """The boxes on one object."""
        return ceil_div(self.bins.n, _PILES * self.size.n)

    def shared(self, tiling: Tiling, turns: int) -> Tiling:
        """Shares divide the ``turns`` of a microsecond that a pile takes, and multiply groups and copies."""
        images, elements = self.size.n, self.problem.dst.size
        each_share = self.groups(tiling) + elements // 750 + 10
        balanced = where(turns > 4, isqrt(3 * self.setting.traits.compute_units * turns // each_share), 1)
        copies = where(images < _LARGE_BATCH, WORKSPACE_BYTES // (4 * elements), 1)
        most_shares = least(copies, self.bins.n // images, _MOST_SHARES)
        return tiling._replace(shares=self.setting.knob("shares", balanced, most_shares))

    def groups(self, tiling: Tiling) -> int:
        size = self.size
        tiles = size.d * ceil_div(size.h, tiling.height) * ceil_div(size.w, tiling.width)
        return size.n * tiles * tiling.blocks * tiling.shares

    def defines(self, tiling: Tiling) -> Defines:
        problem, size = self.problem, self.size
        defines = self._defines()
        # Few offsets are worked out, so one kernel has wide ones for all sizes.
        defines.types = {"offset": "i64", "count": "uint"}
        define_boxes(defines, problem.forward)
        define_bins(defines, "SRC", problem.src)
        defines.files.append("roi/backward/tiles.cl")
        defines.fixed(CHANNELS_LAST=problem.channels_last, MAP_CHANNELS=size.c)
        defines.passed(TILE_H=tiling.height, HAS_SPANS=where(size.n < _LARGE_BATCH, 0, 1))
        defines.divisor(TILE_W=tiling.width, BLOCK=tiling.block, BLOCKS=tiling.blocks, SHARES=tiling.shares)
        defines.divisor(
            TILES_DOWN=ceil_div(size.h, tiling.height), TILES_ACROSS=ceil_div(size.w, tiling.width)
        )
        return defines

    def steps(
        self, schedule: str, defines: Defines, tiling: Tiling, work_group: int, local_bytes: int = 0
    ) -> list[Step]:
        files = (f"roi/backward/{schedule}.cl",)
        step = defines.step(self._name(schedule), files, self.groups(tiling), work_group, local_bytes)
        if self.size.n >= _LARGE_BATCH:
            spanning = self._defines()
            define_boxes(spanning, self.problem.forward)
            first = spanning.step(self._name("spans"), ("roi/backward/spans.cl",), 1, work_group)
            return [replace(first, workspace=8 * self.size.n), step]
        if tiling.shares == 1:
            return [step]
        return [
            replace(step, workspace=4 * tiling.shares * self.problem.dst.size),
            self.adding(tiling.shares),
        ]

    def adding(self, shares: int) -> Step:
        defines = self._defines()
        defines.passed(SHARES=shares)
        files = ("roi/backward/shares.cl",)
        return defines.step_over(
            self._name("shares"),
            files,
            self.problem.dst.size,
            self.setting.work_group(2 * self.setting.family.work_group),
        )

    def _name(self, kernel: str) -> str:
        return f"{self.problem.forward.operator}_{short_name(self.problem.src.dtype)}_backward_{kernel}"

    def _defines(self) -> Defines:
        inputs = ("SRC", "ROIS", "IDX")[: len(self.problem.inputs)]
        # Without shares the kernel is the same, and names a workspace that it is not given.
        return Defines(self.problem, operands=(*inputs, "DST", "WORKSPACE"))
