"""Plans ``roi/forward.cl`` and ``roi/patches.cl``, for both ROI operators."""

from dataclasses import replace

from poolkit.core.dtypes import short_name
from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.tensor import is_channels_last, sizes_of
from poolkit.core.window import Window, image_box
from poolkit.gpu.common.planning import PACKET, Defines, Planner, Setting, packet_lanes
from poolkit.gpu.runtime.step import Step
from poolkit.ops.roi.problem import FARTHEST, MAX_SAMPLES, RoiAlign, RoiProblem

_SEARCH = {
    "staged": (0, 1),
    "packet_bytes": (4, 8, 16),
    "cells_together": (1, 2, 4, 8, 16, 32),
    "cells_each": (1, 2, 4, 8, 16, 32),
    "tile_kib": (16, 24, 32, 44),
    "work_group": (32, 64, 128, 256, 512),
}

_FILES = ("common/rounding.cl", "pooling/reducer.cl", "roi/boxes.cl", "roi/forward.cl")
_LIST_BYTES = 28  # What a staged group keeps about one box.


def geometry_defines(defines: Defines, problem: RoiProblem) -> None:
    """For ``roi/boxes.cl``."""
    info, size, rois = problem.info, sizes_of(problem.src), problem.inputs[1]
    defines.element(rois.dtype, "BOX_")
    defines.fixed(BIN_ROWS=info.output_size[0], BIN_COLUMNS=info.output_size[1], FARTHEST=FARTHEST)
    defines.passed(IMAGES=size.n, HEIGHT=size.h, WIDTH=size.w, SCALE=info.spatial_scale)
    defines.passed(BOX_ROW=rois.strides[0], BOX_COLUMN=rois.strides[1])
    defines.fixed(ALIGNS=isinstance(problem, RoiAlign), DISJOINT=info.convention.roi_bins == "disjoint")
    if isinstance(problem, RoiAlign):
        defines.fixed(
            SAMPLING_RATIO=problem.info.sampling_ratio, ALIGNED=problem.info.aligned, MAX_SAMPLES=MAX_SAMPLES
        )


def steps(problem: RoiProblem, region: Window, setting: Setting) -> list[Step]:
    corner, box = image_box(region, problem.dst)
    size, itemsize = sizes_of(problem.src), problem.src.dtype.itemsize
    src_lanes = setting.alignment(0, problem.src, "c", corner.c, box.c)
    lanes = min(
        packet_lanes(setting, itemsize), floor_power_of_two(box.c), src_lanes if src_lanes > 1 else PACKET
    )
    lanes = min(lanes, 4) if problem.has_indices else lanes

    work_group = setting.work_group(2 * setting.family.work_group)
    room = setting.traits.local_bytes - _LIST_BYTES * work_group - 1024
    fitting = room // (size.h * size.w * itemsize)
    # The schedule decides the order of a float sum, so it follows from the whole problem.
    repays = src_lanes == 1 and fitting * itemsize >= 8 and problem.dst.size >= problem.src.size
    staged = fitting > 0 and bool(setting.knob("staged", repays and setting.family.tile_kib > 0, 1, 0))
    wants_patches = isinstance(problem, RoiAlign) and not is_channels_last(problem.src) and not staged
    patched = wants_patches and bool(setting.knob("staged", setting.family.tile_kib > 0, 1, 0))
    if staged:
        lanes = min(lanes, floor_power_of_two(fitting))
    if patched:
        lanes = min(lanes, 4)
    cells = ceil_div(box.c, lanes)

    defines = Defines(problem)
    defines.reducer("max", problem.rescale, problem.info.convention.ties, 1)
    geometry_defines(defines, problem)
    defines.tensor("SRC", problem.src)
    defines.tensor("DST", problem.dst)
    defines.box(corner, box)
    # The bins' sizes belong to the layer, not to the image.
    for name in ("BOX_H", "BOX_W", "DST_H"):
        defines.constants[name] = defines.parameters.pop(name)
    packed = setting.alignment(2, problem.dst, "c", corner.c, box.c) >= lanes
    defines.fixed(
        LANES=lanes,
        INDICES=4 * problem.has_indices,
        ANY_ORDER=0,
        STAGED=staged,
        PATCHED=patched,
        SRC_PACKED=src_lanes >= lanes,
        DST_PACKED=packed,
        CELLS_ACROSS=cells,
    )
    schedule = "staged" if staged else "patches" if patched else "bins"
    name = f"{problem.operator}_{short_name(problem.src.dtype)}_{schedule}"
    if staged:
        defines.fixed(
            MAP_CAPACITY=min(ceil_div(size.h * size.w * lanes * itemsize, 4096) * 4096, room + 512) // 16 * 16
        )
        # Few planes would leave the device idle. Groups then share the boxes, while each repays its copy.
        lacking = 4 * setting.traits.compute_units // (size.n * cells)
        shares = max(min(lacking, 2 * problem.dst.size // problem.src.size, box.n), 1)
        defines.passed(SHARES=shares)
        return [defines.step(name, _FILES, size.n * cells * shares, work_group)]
    if patched:
        each = setting.knob("cells_each", 8, cells)
        capacity = min(
            setting.knob("tile_kib", setting.family.tile_kib, 44) << 10, setting.traits.local_bytes - 1024
        )
        defines.fixed(MAP_CAPACITY=capacity, CELLS_EACH=each)
        return [
            defines.step(
                name, (*_FILES, "roi/patches.cl"), box.n * ceil_div(cells, each), setting.work_group()
            )
        ]
    together = setting.knob("cells_together", 16 if src_lanes > 1 else 1, cells)
    each = setting.knob("cells_each", 2 if src_lanes > 1 else 4, ceil_div(cells, together))
    groups = ceil_div(cells, together * each)
    defines.fixed(CELLS_TOGETHER=together, CELLS_EACH=each)
    return [defines.step_over(name, _FILES, box.n * groups * box.h * box.w * together, work_group)]


def screen(problem: RoiProblem, setting: Setting) -> Step:
    defines, files = Defines(problem), ("roi/boxes.cl", "roi/screen.cl")
    geometry_defines(defines, problem)
    return replace(
        defines.step_over("screen_boxes", files, problem.inputs[1].shape[0], setting.work_group()), outputs=0
    )


PLANNER = Planner(steps, _SEARCH, screen)
