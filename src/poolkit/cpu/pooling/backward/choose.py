"""The backward pass of pooling: the choice of schedule."""

import math
from collections.abc import Sequence
from dataclasses import replace

from poolkit.core.window import Window
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.pooling import choose as forward
from poolkit.cpu.pooling.backward import max as routing
from poolkit.cpu.pooling.backward import mean_plan
from poolkit.cpu.pooling.shared.axes import for_any_size
from poolkit.cpu.pooling.shared.layer import FEW_CHANNELS
from poolkit.cpu.runtime.job import Plan
from poolkit.cpu.unpooling import choose as unpooling
from poolkit.ops.pooling.geometry import Axis
from poolkit.ops.pooling.problem import Placement, Pooling, PoolingBackward
from poolkit.ops.unpooling.problem import Unpooling


def plans(problem: PoolingBackward, region: Window, target: Target) -> list[Plan]:
    layer = for_any_size(problem.forward)
    if layer.reduction.is_extreme:
        # Where no two windows share a cell, nothing is added up.
        if all(not axis.uneven and axis.kernel <= axis.stride and axis.dilation == 1 for axis in layer.axes):
            return unpooling.plans(
                Unpooling(problem.inputs, problem.outputs, "plane", layer.axes), region, target
            )
        return [routing.plan(problem, layer, target)]
    is_regular = not (layer.placement.adaptive or layer.divisor_varies)
    if is_regular and _transposes(layer.axes, problem.pixel):
        return forward.plans(_transposed(problem), region, target)
    return [mean_plan.plan(problem, layer, target)]


def _transposes(axes: Sequence[Axis], channels: int) -> bool:
    """With few windows, the transposed layer reads much padding. But few channels are slow to spread."""
    if any(axis.stride > 1 for axis in axes):
        return False
    if channels > FEW_CHANNELS:
        return all(4 * axis.out > 3 * axis.size for axis in axes)
    return 4 * math.prod(axis.out for axis in axes) > math.prod(axis.size for axis in axes)


def _transposed(problem: PoolingBackward) -> Pooling:
    """At stride 1 the windows that cover a cell are a window of the gradient, whose mean is the result."""
    layer = problem.forward
    axes = tuple(
        Axis(a.out, a.size, a.kernel, 1, 1, a.kernel - 1 - a.before, a.kernel - 1 - a.after)
        for a in layer.axes
    )
    placement, reduction = Placement(False, True, False), replace(layer.reduction, counts_padding=True)
    return Pooling(problem.inputs, problem.outputs, axes, placement, reduction, layer.epilogue)
