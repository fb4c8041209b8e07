"""Plans ``unpooling/forward.cl``."""

import math
from dataclasses import replace

from poolkit.core.integers import ceil_div
from poolkit.core.tensor import Dims, dense_like, is_channels_last, sizes_of
from poolkit.core.window import Window, image_box
from poolkit.gpu.common.planning import PACKET, Defines, Planner, Setting, is_small, packet_lanes
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.geometry import UNIT
from poolkit.ops.unpooling.problem import Unpooling

_SEARCH = {"packet_bytes": (4, 8, 16), "work_group": (32, 64, 128, 256, 512)}

_ORDERED_GROUP = 128
_SCREENED_PACKETS = 4


def steps(problem: Unpooling, region: Window, setting: Setting) -> list[Step]:
    corner, box = image_box(region, problem.dst)
    if problem.slices != UNIT:
        return [_ordered(problem, corner, box, setting)]
    return [_gather(problem, corner, box, setting), _ordered(problem, corner, box, setting)]


def _defines(problem: Unpooling, corner: Dims, box: Dims, gather: bool) -> Defines:
    defines = Defines(problem, gather and is_small(problem.rows.out, problem.columns.out))
    for name, tensor in zip(("SRC", "IDX", "DST"), problem.inputs + problem.outputs, strict=True):
        defines.tensor(name, tensor)
    defines.axes(problem)
    defines.box(corner, box)
    defines.numbering(problem.numbering, problem.space, problem.inputs[1])
    defines.fixed(GATHER=gather)
    defines.passed(FILL=problem.fill)
    defines.types["number"] = defines.types["count"]
    return defines


def _gather(problem: Unpooling, corner: Dims, box: Dims, setting: Setting) -> Step:
    (src, indices), rows, columns = problem.inputs, problem.rows, problem.columns
    size, channels_last = sizes_of(src), is_channels_last(problem.dst)
    along, inner = ("c", (size.c,)) if channels_last else ("w", (size.w,))
    outer = (corner.c, box.c) if channels_last else (corner.w, box.w, columns.before)
    index_lanes = setting.alignment(1, indices, along, *inner)
    lanes = min(
        setting.alignment(0, src, along, *inner),
        setting.alignment(2, problem.dst, along, *outer),
        8 if index_lanes * indices.dtype.itemsize == PACKET else index_lanes,
        packet_lanes(setting, src.dtype.itemsize, PACKET if channels_last else PACKET // 2),
    )
    if not channels_last and (columns.kernel > columns.stride or columns.stride > 4):
        lanes = 1
    out_lanes = setting.alignment(
        2, problem.dst, along, *outer, lanes * (1 if channels_last else columns.stride)
    )
    block_rows, block_columns = (max(ceil_div(a.size + a.before, a.stride), a.out) for a in (rows, columns))
    cells, block_columns = (
        (size.c // lanes, block_columns) if channels_last else (size.c, ceil_div(block_columns, lanes))
    )

    defines = _defines(problem, corner, box, gather=True)
    defines.fixed(
        LANES=lanes,
        OUT_LANES=out_lanes,
        CHANNELS_LAST=channels_last,
        INDEX_BYTES=min(lanes * indices.dtype.itemsize, PACKET),
    )
    (defines.fixed if channels_last else defines.passed)(CELLS_ACROSS=cells)
    defines.sized(BLOCK_ROWS=block_rows, BLOCK_COLUMNS=block_columns)
    name = f"max_unpool_b{8 * src.dtype.itemsize}_{'nhwc' if channels_last else 'nchw'}_gather"
    return defines.step_over(
        name, ("unpooling/forward.cl",), size.n * cells * block_rows * block_columns, setting.work_group()
    )


def _ordered(problem: Unpooling, corner: Dims, box: Dims, setting: Setting) -> Step:
    size = sizes_of(problem.src)
    images, channels = {"tensor": (size.n, size.c), "item": (1, size.c)}.get(problem.space, (1, 1))
    domains, most = size.n * size.c // (images * channels), 4 * setting.traits.compute_units
    slices = max(min(most // domains, problem.dst.size // domains // 4096), 1)
    groups = min(domains * slices, most)

    defines = _defines(problem, corner, box, gather=False)
    defines.fixed(LAYOUT_CHANNELS_LAST=(problem.src.layout or "").endswith("C"), ALONE=problem.slices != UNIT)
    defines.passed(
        DOMAIN_N=images,
        DOMAIN_C=channels,
        CHANNELS=size.c,
        SLICES=slices,
        GROUPS=groups,
        ITEMS=domains * slices,
    )
    name = f"max_unpool_b{8 * problem.src.dtype.itemsize}_ordered"
    return defines.step(
        name, ("unpooling/forward.cl",), groups, min(_ORDERED_GROUP, setting.traits.max_work_group)
    )


def screen(problem: Unpooling, setting: Setting) -> Step | None:
    """Indices are a quarter of the traffic, so they are read twice only when that frees the host."""
    defines, indices, work_group = Defines(problem), problem.inputs[1], setting.work_group()
    if not problem.trains or problem.space == "window" or indices.strides != dense_like(indices).strides:
        return None
    packet = math.gcd(setting.alignments[1], indices.nbytes)
    defines.fixed(INDICES=indices.dtype.itemsize, INDEX_BYTES=packet, PACKETS_EACH=_SCREENED_PACKETS)
    defines.passed(ITEMS=indices.nbytes // packet, LIMIT=problem.numbering.count)
    groups = ceil_div(indices.nbytes // packet, _SCREENED_PACKETS * work_group)
    return replace(defines.step("screen_indices", ("unpooling/screen.cl",), groups, work_group), outputs=0)


PLANNER = Planner(steps, _SEARCH, screen)
