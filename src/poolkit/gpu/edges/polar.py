"""Plans ``edges/polar.cl``."""

import math

from poolkit.core import dtypes
from poolkit.core.dtypes import DType
from poolkit.core.sizes import gcd, least
from poolkit.core.window import Window
from poolkit.gpu.common.planning import Defines, Planner, Setting, packet_lanes
from poolkit.gpu.runtime.step import Step, literal
from poolkit.ops.edges import angles
from poolkit.ops.edges.polar import Loop, MagnitudePhaseInfo, Polar, wraps_at_180

_SEARCH = {"packet_bytes": (4, 8, 16), "work_group": (32, 64, 128, 256, 512)}


def math_defines(defines: Defines, info: MagnitudePhaseInfo, dtype: DType) -> None:
    """For ``edges/polar_math.cl``."""
    steps = angles.steps_per_octant(info.signed)
    defines.fixed(
        MAGNITUDE=info.outputs != "phase",
        PHASE=info.outputs != "magnitude",
        L1_NORM=info.norm == "l1",
        PHASE_SIGNED=info.signed,
        WRAPS_AT_180=wraps_at_180(info),
        DOUBT=angles.DOUBT,
        ATAN_IN_STEPS=", ".join(literal(c * steps * 4 / math.pi) for c in angles.ATAN_COARSE),
        ATAN_FINE=", ".join(map(literal, angles.ATAN_FINE)),
        BOUNDARY_FRACTIONS=", ".join(
            f"{max(p, 0)}u, {q}u" for p, q in angles.boundary_fractions(info.signed)
        ),
        LARGEST_PHASE=angles.largest_phase(dtype, info.signed) if dtypes.is_float(dtype) else 0.0,
    )


def steps(problem: Polar, region: Window, setting: Setting) -> list[Step]:
    """The inner loop goes in packets, and a second launch takes what is left of it."""
    offsets, (*outer, inner) = problem.traverse(region)
    lanes = packet_lanes(setting, problem.src.dtype.itemsize)
    for i, tensor in enumerate(problem.inputs + problem.outputs):
        aligned = gcd(setting.alignments[i], offsets[i], *(loop.strides[i] for loop in outer))
        itemsize = tensor.dtype.itemsize
        lanes = int(least(lanes, aligned // itemsize)) if inner.strides[i] == itemsize else 1
    packets, rest = divmod(inner.count, lanes)
    in_packets = Loop(packets, tuple(lanes * stride for stride in inner.strides))
    ends = [offset + packets * step for offset, step in zip(offsets, in_packets.strides, strict=True)]
    parts = (offsets, in_packets, lanes), (ends, Loop(rest, inner.strides), 1)
    return [_step(problem, starts, [*outer, loop], n, setting) for starts, loop, n in parts if loop.count]


def _step(problem: Polar, starts: list[int], loops: list[Loop], lanes: int, setting: Setting) -> Step:
    outputs = [name.upper() for name in ("magnitude", "phase") if problem.info.outputs in (name, "both")]
    defines = Defines(problem, operands=("GX", "GY", *outputs))
    spare = [0] * (2 - len(outputs))
    math_defines(defines, problem.info, problem.src.dtype)
    defines.fixed(LANES=lanes, LOOPS=len(loops), TRAVERSE=" ".join(f"LOOP({k})" for k in range(len(loops))))
    defines.passed(**{f"START_{i}": start for i, start in enumerate(starts + spare)})
    for k, loop in enumerate(reversed(loops)):
        defines.passed(**{f"COUNT_{k}": loop.count})
        strides = {f"STRIDE_{k}_{i}": stride for i, stride in enumerate([*loop.strides, *spare])}
        (defines.passed if k else defines.fixed)(**strides)
    name = f"{problem.info.name}_{dtypes.short_name(problem.src.dtype)}"
    items = math.prod(loop.count for loop in loops)
    return defines.step_over(name, ("edges/polar_math.cl", "edges/polar.cl"), items, setting.work_group())


PLANNER = Planner(steps, _SEARCH)
