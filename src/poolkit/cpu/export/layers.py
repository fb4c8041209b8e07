"""The layer behind a problem: its options, and its problem for other tensors."""

import inspect
from collections.abc import Sequence
from copy import copy
from typing import Any

from poolkit.core import checks
from poolkit.core.errors import BadValueError
from poolkit.core.tensor import TensorInfo
from poolkit.ops.edges import polar, sobel
from poolkit.ops.pooling import blocks
from poolkit.ops.pooling import problem as pooling
from poolkit.ops.problem import Problem
from poolkit.ops.roi import problem as roi
from poolkit.ops.unpooling import problem as unpooling


def options_of(problem: Problem) -> dict[str, Any]:
    """By name. The output's quantisation is left out, since it belongs to the output."""
    info = _info(problem)
    if isinstance(info, tuple):
        return dict(zip([*inspect.signature(blocks.resolve).parameters][2:], info, strict=False))
    return {name: value for name, value in vars(info).items() if name != "out_quant"} if info else {}


def _info(problem: Problem) -> Any:
    """An info class, the last arguments of `blocks.resolve`, or None."""
    return getattr(problem, "info", problem.options)


def tensors(problem: Problem) -> dict[str, TensorInfo]:
    """By their names in C."""
    inputs = [*problem.input_names, "mask"][: len(problem.inputs)]
    outputs = ["out"] if len(problem.outputs) == 1 else ["out0", "out1"]
    return dict(zip(inputs + outputs, problem.inputs + problem.outputs, strict=True))


def resolved(problem: Problem, inputs: Sequence[TensorInfo], outputs: Sequence[TensorInfo] = ()) -> Problem:
    """The same layer between other tensors. Outputs that are left out are inferred."""
    info, src = copy(_info(problem)), inputs[0]
    first, second, *_ = *outputs, None, None
    if hasattr(info, "out_quant"):
        checks.normalise(info, out_quant=None)  # The output says what it is.
    match problem:
        case pooling.Pooling() if isinstance(info, tuple):
            return blocks.resolve(tuple(inputs), first, *info)
        case pooling.Pooling():
            return pooling.resolve(src, first, info, second)
        case unpooling.Unpooling():
            return unpooling.resolve(src, inputs[1], first, info)
        case roi.RoiPool():
            return roi.resolve_pool(src, inputs[1], first, info)
        case roi.RoiAlign():
            return roi.resolve_align(src, inputs[1], first, info)
        case polar.Polar():
            magnitude, phase = (None, first) if info.outputs == "phase" else (first, second)
            return polar.resolve(src, inputs[1], magnitude, phase, info)
        case sobel.Sobel():
            return sobel.resolve(src, first, second, info)
    raise BadValueError(f"dynamic=True does not apply to {problem.operator}")
