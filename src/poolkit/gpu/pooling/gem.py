"""Plans generalised means: ``gem_reducer.cl`` in teams, and ``gem_backward.cl``."""

from dataclasses import replace

from poolkit.core.dtypes import short_name
from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.tensor import ORIGIN, sizes_of
from poolkit.core.window import Window
from poolkit.gpu.common.planning import PACKET, Defines, Planner, Setting
from poolkit.gpu.pooling import teams
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.gem import NOTES, Gem, GemBackward
from poolkit.ops.pooling.info import PoolingInfo
from poolkit.ops.pooling.problem import resolve

_NOTE_PLACES = {name.upper(): place for place, name in enumerate(NOTES)}


def _steps(problem: Gem, region: Window, setting: Setting) -> list[Step]:
    """A global mean with another reducer, and with the power between its input and its output."""
    mean, notes = (
        resolve(problem.src, problem.dst, PoolingInfo("avg")),
        len(NOTES) * (len(problem.outputs) - 1),
    )

    def adapt(defines: Defines) -> None:
        at = defines.files.index("pooling/reducer.cl")
        defines.files[at : at + 1] = "pooling/powers.cl", "pooling/gem_reducer.cl"
        defines.reaches(problem.outputs[-1].nbytes)
        defines.fixed(OUTPUT="ARRAY(2)", WORKSPACE=f"ARRAY({len(problem.inputs + problem.outputs)})")
        defines.fixed(NOTES=notes, SLOPES=problem.slopes, **_NOTE_PLACES)
        defines.passed(EXPONENT=0.0, FLOOR=problem.floor, PLANE_CELLS=problem.cells)
        defines.passed(CHANNELS=sizes_of(problem.src).c)

    reducer = teams.Reducer(f"gem_{short_name(problem.src.dtype)}_teams", 8 + 4 * problem.slopes, adapt)
    setting = replace(setting, alignments=setting.alignments[::2])
    found = teams.steps(mean, ORIGIN, sizes_of(problem.dst), setting, reducer)
    return [replace(step, outputs=len(problem.outputs)) for step in found]


def _backward_steps(problem: GemBackward, region: Window, setting: Setting) -> list[Step]:
    layer, size, defines = problem.forward, problem.dst.size, Defines(problem)
    lanes = min(setting.dense_lanes(problem.src.dtype.itemsize, PACKET), floor_power_of_two(layer.cells))
    defines.fixed(LANES=lanes, PIXEL=layer.pixel, NOTES=len(NOTES), **_NOTE_PLACES)
    defines.passed(CELLS=layer.cells, FLOOR=layer.floor, ELEMENTS=size)
    name, files = (
        f"gem_{short_name(problem.src.dtype)}_backward",
        ("pooling/powers.cl", "pooling/gem_backward.cl"),
    )
    return [defines.step_over(name, files, ceil_div(size, lanes), setting.work_group())]


PLANNER, BACKWARD_PLANNER = Planner(_steps), Planner(_backward_steps)
