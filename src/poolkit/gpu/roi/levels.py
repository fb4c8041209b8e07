"""The macros with which a kernel picks a box's level of a pyramid. One map is a pyramid of one level."""

from poolkit.core.tensor import sizes_of, strides_of
from poolkit.gpu.common.planning import Defines
from poolkit.ops.roi.problem import RoiProblem, RoiPyramid


def define(defines: Defines, problem: RoiProblem) -> None:
    """What differs between the levels becomes a parameter, which ``DESCRIBE_LEVEL`` overwrites."""
    scales, areas = (problem.scales, problem.areas) if isinstance(problem, RoiPyramid) else ((), ())
    described = []
    for src, scale in zip(problem.inputs, scales, strict=False):
        size, stride = sizes_of(src), strides_of(src)
        steps = {"SRC_N": stride.n, "SRC_C": stride.c, "SRC_H": stride.h, "SRC_W": stride.w}
        described.append({"HEIGHT": size.h, "WIDTH": size.w, "SCALE": scale, **steps})
    assignments = []
    for name in described[0] if described else ():
        values = [level[name] for level in described]
        if name in defines.parameters or len({*values}) > 1:
            defines.constants.pop(name, None)
            # A parameter's type follows from its value, and must hold every level's.
            defines.passed(**{name: max(values, key=abs)}, **{f"{name}_{i}": v for i, v in enumerate(values)})
            assignments.append(f"{name} = {_chosen([f'{name}_{i}' for i in range(len(values))])};")
    defines.passed(**{f"AREA_{i}": area for i, area in enumerate(areas)})
    defines.constants |= {
        "LEVEL_OF(area)": " + ".join(f"(area >= AREA_{i})" for i in range(len(areas))) or "0",
        "DESCRIBE_LEVEL(level)": " ".join(assignments),
        "MAP_OF(level)": _chosen([f"ARRAY({i})" for i in range(len(problem.inputs) - 1)]),
    }


def _chosen(options: list[str]) -> str:
    earlier = "".join(f"level == {i} ? {option} : " for i, option in enumerate(options[:-1]))
    return f"({earlier}{options[-1]})"
