"""The maps, and the macros with which a kernel picks a box's level. One map is a pyramid of one level."""

from collections.abc import Callable

from poolkit.core.tensor import Dims, is_channels_last, sizes_of, strides_of
from poolkit.gpu.common.planning import Defines
from poolkit.ops.roi.problem import RoiProblem, RoiPyramid


def map_names(problem: RoiProblem) -> list[str]:
    return [f"MAP_{level}" for level in range(len(problem.inputs) - 1)]


def define_maps(defines: Defines, problem: RoiProblem) -> None:
    """What describes a map is a parameter, which ``DESCRIBE_LEVEL`` overwrites with that of a box's level."""
    *maps, _ = problem.inputs
    scales, areas = (problem.scales, problem.areas) if isinstance(problem, RoiPyramid) else ((), ())
    strides = [strides_of(x) for x in maps]
    sizes = {"HEIGHT": [sizes_of(x).h for x in maps], "WIDTH": [sizes_of(x).w for x in maps]}
    steps = {f"SRC_{axis.upper()}": [getattr(s, axis) for s in strides] for axis in Dims._fields}
    # A position-sensitive map is described as one bin sees it.
    steps["SRC_C"] = [step * problem.planes_each for step in steps["SRC_C"]]

    inner = "SRC_C" if is_channels_last(problem.src) else "SRC_W"
    adjacent = problem.src.dtype.itemsize * (problem.planes_each if inner == "SRC_C" else 1)
    assignments = []
    for name, values in (sizes | steps | ({"SCALE": [*scales]} if scales else {})).items():
        define: Callable[..., None] = defines.offsets if name in steps else defines.passed
        if name == inner and all(value == adjacent for value in values):
            defines.fixed(**{name: adjacent})
            continue
        define(**{name: values[0]})
        if len(maps) > 1:
            each = {f"{name}_{level}": value for level, value in enumerate(values)}
            define(**each)
            assignments.append(f"{name} = {_chosen([*each])};")
    defines.passed(**{f"AREA_{i}": area for i, area in enumerate(areas)})
    defines.constants |= {
        "SRC_BIN": f"(SRC_C / {problem.planes_each})",
        "LEVEL_OF(area)": " + ".join(f"(area >= AREA_{i})" for i in range(len(areas))) or "0",
        "DESCRIBE_LEVEL(level)": " ".join(assignments),
        "MAP_OF(level)": _chosen([f"ARRAY({name})" for name in map_names(problem)]),
    }


def _chosen(options: list[str]) -> str:
    earlier = "".join(f"level == {i} ? {option} : " for i, option in enumerate(options[:-1]))
    return f"({earlier}{options[-1]})"
