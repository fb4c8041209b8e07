"""Plans ``edges/sobel.cl``."""

from poolkit.core.dtypes import short_name
from poolkit.core.integers import ceil_div
from poolkit.core.sizes import least
from poolkit.core.tensor import is_channels_last, sizes_of
from poolkit.core.window import Window, image_box
from poolkit.gpu.common.planning import Defines, Planner, Setting, packet_lanes
from poolkit.gpu.edges.polar import math_defines
from poolkit.gpu.runtime.step import Step
from poolkit.ops.edges.polar import MagnitudePhaseInfo
from poolkit.ops.edges.sobel import Sobel

_SEARCH = {"packet_bytes": (4, 8, 16), "rows": (1, 2, 3, 4, 6, 8), "work_group": (32, 64, 128, 256, 512)}
_OPERANDS = "SRC", "DST", "OTHER"


def steps(problem: Sobel, region: Window, setting: Setting) -> list[Step]:
    corner, box = image_box(region, problem.dst)
    size = sizes_of(problem.src)
    tensors = problem.inputs + problem.outputs
    aligned = [setting.alignment(i, tensor, "w", corner.w, box.w) for i, tensor in enumerate(tensors)]
    lanes = int(least(*aligned, packet_lanes(setting, problem.dst.dtype.itemsize)))
    rows = setting.knob("rows", min(4 if lanes > 1 else 8, setting.family.registers // 12), 16)
    down, across = ceil_div(box.h, rows), box.w // lanes

    defines = Defines(problem, operands=_OPERANDS)
    math_defines(defines, problem.polar or MagnitudePhaseInfo(), problem.working_type)
    defines.box(corner, box)
    for name, tensor in zip(_OPERANDS, tensors, strict=True):
        defines.tensor(name, tensor)
    defines.passed(HEIGHT=size.h, WIDTH=size.w)
    defines.divisor(BLOCK_ROWS=down, BLOCK_COLUMNS=across, CHANNELS=box.c)
    defines.fixed(LANES=lanes, ROWS=rows, CHANNELS_LAST=is_channels_last(problem.src))
    defines.fixed(RADIUS=problem.info.size // 2, POLAR=problem.polar is not None)
    defines.fixed(SMOOTHING=", ".join(map(str, problem.smoothing)))
    defines.fixed(DIFFERENCE=", ".join(map(str, problem.difference)))
    border = problem.info.border
    defines.fixed(MIRRORS=border in ("reflect", "symmetric"), REPEATS_EDGE=border == "symmetric")
    defines.fixed(WRAPS=border == "wrap", ZERO_BORDER=border == "constant")
    defines.fixed(FIRST_SIZE=tensors[1].dtype.itemsize, SECOND_SIZE=tensors[2].dtype.itemsize)
    name = f"{problem.settings}_{short_name(problem.src.dtype)}"
    files = "edges/polar_math.cl", "edges/sobel.cl"
    return [defines.step_over(name, files, box.n * box.c * down * across, setting.work_group())]


PLANNER = Planner(steps, _SEARCH)
