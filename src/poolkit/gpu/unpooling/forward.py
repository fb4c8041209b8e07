"""Plans unpooling: ``pooling/scatter.cl``, and ``forward.cl`` for irregular indices."""

import math
from dataclasses import replace

from poolkit.core.integers import ceil_div
from poolkit.core.tensor import ORIGIN, Dims, dense_like, sizes_of
from poolkit.core.window import Window, image_box
from poolkit.gpu.common.planning import Defines, Planner, Setting
from poolkit.gpu.pooling.scatter import Action, Scatter, sees_every_index
from poolkit.gpu.runtime.step import MOST_SCREENS, Step
from poolkit.ops.unpooling.problem import Unpooling

_SEARCH = {"tile_kib": (8, 16, 24, 32, 48, 72, 110), "rows": (4, 8, 16), "work_group": (64, 128, 256, 512)}

ORDERED_GROUP = 128
_SCREENED_PACKETS = 4
_MOST_SCREENED_BYTES = 128 << 20  # An H100 reads so many in the time that it idles after a wait.


def steps(problem: Unpooling, region: Window, setting: Setting) -> list[Step]:
    (corner, box), size = image_box(region, problem.dst), sizes_of(problem.dst)
    name = f"max_unpool_b{8 * problem.src.dtype.itemsize}"
    ordered = _ordered(problem, corner, box, f"{name}_ordered", setting)
    if not sees_every_index(problem):
        return [ordered]
    place = Scatter(problem, problem, Action.PLACE, corner, box, setting).step(
        f"{name}_scatter", problem.fill
    )
    if box == size:
        return [place, ordered]
    # An index from outside the region may point into it.
    check = Scatter(problem, problem, Action.CHECK, ORIGIN, size, setting).step(f"{name}_check")
    return [place, check, ordered]


def _ordered(problem: Unpooling, corner: Dims, box: Dims, name: str, setting: Setting) -> Step:
    size = sizes_of(problem.src)
    images, channels = {"tensor": (size.n, size.c), "item": (1, size.c)}.get(problem.space, (1, 1))
    domains, most = size.n * size.c // (images * channels), 4 * setting.traits.compute_units
    shares = max(min(most // domains, problem.dst.size // domains // 4096), 1)
    groups = min(domains * shares, most)

    defines = Defines(problem)
    for label, tensor in zip(("SRC", "IDX", "DST"), problem.inputs + problem.outputs, strict=True):
        defines.tensor(label, tensor)
    defines.axes(problem, follow_size=True)
    defines.box(corner, box)
    defines.numbering(problem.numbering, problem.space, problem.inputs[1])
    defines.fixed(LAYOUT_CHANNELS_LAST=(problem.src.layout or "").endswith("C"))
    defines.passed(ALONE=not sees_every_index(problem), FILL=problem.fill)
    defines.passed(DOMAIN_N=images, DOMAIN_C=channels, CHANNELS=size.c)
    defines.passed(SHARES=shares, GROUPS=groups, ITEMS=domains * shares)
    work_group = min(ORDERED_GROUP, setting.traits.max_work_group)
    return defines.step(name, ("unpooling/forward.cl",), groups, work_group)


def screen(problem: Unpooling, setting: Setting) -> Step | None:
    """Reading the indices twice frees the host while the kernel runs, unless they are very many."""
    defines, indices = Defines(problem), problem.inputs[1]
    is_worthwhile = problem.trains or indices.nbytes <= _MOST_SCREENED_BYTES
    if not is_worthwhile or problem.space == "window" or indices.strides != dense_like(indices).strides:
        return None
    packet = math.gcd(setting.alignments[1], indices.nbytes)
    work_group = min(1024, setting.traits.max_work_group)
    groups = min(ceil_div(indices.nbytes // packet, _SCREENED_PACKETS * work_group), MOST_SCREENS)
    defines.fixed(INDICES=indices.dtype.itemsize, INDEX_BYTES=packet, PACKETS_EACH=_SCREENED_PACKETS)
    defines.passed(ITEMS=indices.nbytes // packet, GROUPS=groups, LIMIT=problem.numbering.count)
    step = defines.step("screen_indices", ("unpooling/screen.cl",), groups, work_group)
    return replace(step, outputs=0, screens=groups)


PLANNER = Planner(steps, _SEARCH, screen)
