"""The defines of ``boxes.cl`` and ``cells.cl``, which the forward and backward passes share."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.tensor import Dims, TensorInfo, sizes_of, strides_of
from poolkit.gpu.common.planning import Defines
from poolkit.gpu.runtime.step import literal
from poolkit.ops.roi import angles
from poolkit.ops.roi.problem import FARTHEST, MAX_ADAPTIVE_SAMPLES, MAX_SAMPLES, ROTATED, RoiAlign, RoiProblem

#: What a cell costs besides its channels, counted in channels.
_CELL_OVERHEAD = 3


def takes_maximum(problem: RoiProblem) -> bool:
    return (
        problem.info.mode == "max" if isinstance(problem, RoiAlign) else not problem.info.position_sensitive
    )


def sampling_ratio(problem: RoiProblem) -> int:
    """The samples along a bin, or -1 if its samples or cells follow from the size of the box."""
    return problem.info.sampling_ratio if isinstance(problem, RoiAlign) else -1


def box_bytes(problem: RoiProblem) -> int:
    """The size of a ``Box``."""
    return 40 if problem.columns == ROTATED else 12 * len(problem.info.output_size)


def define_boxes(defines: Defines, problem: RoiProblem) -> None:
    info, size, rois = problem.info, sizes_of(problem.src), problem.rois
    defines.files.append("roi/boxes.cl")
    defines.element(rois.dtype, "BOX_")
    defines.by_element["ROIS"] = rois.dtype.itemsize  # Boxes are often a slice of a longer list.
    defines.passed(BOXES=rois.shape[0], BOX_ROW=rois.strides[0], BOX_COLUMN=rois.strides[1])
    defines.passed(IMAGES=size.n, DEPTH=size.d, HEIGHT=size.h, WIDTH=size.w, SCALE=info.spatial_scale)
    slices, rows, columns = sizes_of(problem.dst).spatial
    defines.fixed(RANK=len(info.output_size), BIN_SLICES=slices, BIN_ROWS=rows, BIN_COLUMNS=columns)
    defines.fixed(COLUMNS=len(problem.columns), FARTHEST=FARTHEST, MAX_ANGLE=angles.MAX_ANGLE)
    defines.fixed(
        ALIGNS=isinstance(problem, RoiAlign),
        DISJOINT=info.convention.roi_bins == "disjoint",
        BY_POSITION=info.position_sensitive,
        ROTATED=problem.columns == ROTATED,
        TAKES_MAXIMUM=takes_maximum(problem),
    )
    if isinstance(problem, RoiAlign):
        defines.fixed(SAMPLING_RATIO=problem.info.sampling_ratio, MAX_SAMPLES=MAX_SAMPLES)
        defines.fixed(MAX_ADAPTIVE_SAMPLES=MAX_ADAPTIVE_SAMPLES[len(info.output_size)])
        defines.fixed(ALIGNED=problem.info.aligned, CLOCKWISE=problem.info.clockwise)
    if problem.columns == ROTATED:
        defines.fixed(TURNS_IN_A_RADIAN=float(np.float32(2 / math.pi)))
        defines.constants |= {
            "QUARTER_TURN(f)": _applied(angles.QUARTER_TURN),
            "COSINE_SERIES(f)": _applied(angles.series(0, 4)),
            "SINE_SERIES(f)": _applied(angles.series(1, 4)),
        }


def _applied(numbers: Iterable[float]) -> str:
    return " ".join(f"f({literal(float(np.float32(number)))})" for number in numbers)


def define_bins(defines: Defines, name: str, tensor: TensorInfo) -> None:
    """The strides of a tensor of bins. They belong to the layer, whatever the map and the number of boxes."""
    strides = zip(Dims._fields, strides_of(tensor), strict=True)
    defines.fixed(**{f"{name}_{axis.upper()}": stride for axis, stride in strides})


class Lanes(NamedTuple):
    """How ``channels`` fall into cells."""

    channels: int
    width: int
    run: int = 1
    interleaved: bool = False

    @property
    def step(self) -> int:
        return self.run * (self.channels // self.width if self.interleaved and self.width > self.run else 1)

    @property
    def cells(self) -> int:
        if self.step == self.run:
            return ceil_div(self.channels, self.width)
        return (self.channels - (self.width // self.run - 1) * self.step) // self.run

    def define(self, defines: Defines, src_packet: int, dst_packet: int) -> None:
        """The packets are the most adjacent channels that each tensor can move at once."""
        is_whole = self.step == self.run and self.width == floor_power_of_two(self.width)
        defines.files.append("roi/cells.cl")
        defines.fixed(LANES=self.width, RUN=self.run, LANE_STEP=self.step)
        defines.fixed(CHANNELS=self.channels, CELLS=self.cells)
        defines.fixed(SRC_PACKED=is_whole and src_packet >= self.width)
        defines.fixed(DST_PACKED=is_whole and dst_packet >= self.width)


def choose_lanes(channels: int, widest: int, packet: int, itemsize: int, channels_last: bool) -> Lanes:
    """Without wide packets, channels-last cells interleave, so that neighbours load neighbours."""
    if packet >= min(widest, 4, channels):
        return Lanes(channels, floor_power_of_two(min(widest, packet)))
    run = min(packet, 4 // itemsize)
    choices = (
        Lanes(channels, width, run, channels_last) for width in range(run, min(widest, channels) + 1, run)
    )
    return min(choices, key=lambda lanes: lanes.cells * (lanes.width + _CELL_OVERHEAD))
