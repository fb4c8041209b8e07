"""Plans unpooling: ``pooling/backward/scatter.cl``, and ``forward.cl`` for irregular indices."""

from poolkit.core.sizes import clamp, least
from poolkit.core.tensor import ORIGIN, Dims, sizes_of, strides_of
from poolkit.core.window import Window, image_box
from poolkit.gpu.common.planning import Defines, Planner, Setting
from poolkit.gpu.pooling.backward.scatter import Action, Scatter, sees_every_index
from poolkit.gpu.pooling.shared import axes
from poolkit.gpu.runtime.step import Step
from poolkit.ops.unpooling.problem import Unpooling

_SEARCH = {"tile_kib": (8, 16, 24, 32, 48, 72, 110), "rows": (4, 8, 16), "work_group": (64, 128, 256, 512)}

ORDERED_GROUP = 128


def steps(problem: Unpooling, region: Window, setting: Setting) -> list[Step]:
    (corner, box), size = image_box(region, problem.dst), sizes_of(problem.dst)
    name = f"max_unpool_b{8 * problem.src.dtype.itemsize}"
    ordered = _ordered(problem, corner, box, f"{name}_ordered", setting)
    if not sees_every_index(problem):
        return [ordered]
    placing = Scatter(problem, problem, Action.PLACE, corner, box, setting)
    place = placing.step(f"{name}_scatter", problem.fill)
    if box == size:
        return [place, ordered]
    # An index from outside the region may point into it.
    check = Scatter(problem, problem, Action.CHECK, ORIGIN, size, setting).step(f"{name}_check")
    return [place, check, ordered]


def _ordered(problem: Unpooling, corner: Dims, box: Dims, name: str, setting: Setting) -> Step:
    size = sizes_of(problem.src)
    images, channels = {"tensor": (size.n, size.c), "item": (1, size.c)}.get(problem.space, (1, 1))
    domains, most_groups = size.n * size.c // (images * channels), 4 * setting.traits.compute_units
    shares = clamp(problem.dst.size // domains // 4096, 1, most_groups // domains)
    groups = least(domains * shares, most_groups)

    operands = "SRC", "IDX", "DST"
    defines = Defines(problem, operands=operands)
    # No stride is compiled in, so that one kernel serves all memory orders.
    for label, tensor in zip(operands, problem.inputs + problem.outputs, strict=True):
        defines.offsets(**{f"{label}_{a.upper()}": step for a, step in strides_of(tensor)._asdict().items()})
    axes.define_image_axes(defines, problem)
    defines.box(corner, box)
    axes.define_numbering(defines, problem.numbering, problem.space, problem.inputs[1])
    defines.fixed(LAYOUT_CHANNELS_LAST=(problem.src.layout or "").endswith("C"))
    defines.passed(ALONE=not sees_every_index(problem), FILL=problem.fill)
    defines.passed(DOMAIN_N=images, DOMAIN_C=channels, CHANNELS=size.c)
    defines.passed(SHARES=shares, GROUPS=groups, ITEMS=domains * shares)
    work_group = min(ORDERED_GROUP, setting.traits.max_work_group)
    return defines.step(name, ("unpooling/forward.cl",), groups, work_group)


PLANNER = Planner(steps, _SEARCH)
