"""The backward pass of pooling: the choice of schedule."""

from dataclasses import replace

from poolkit.core.window import Window
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.pooling import forward, routing, spreading_plan
from poolkit.cpu.pooling.layer import FEW_CHANNELS
from poolkit.cpu.runtime.job import Plan
from poolkit.cpu.unpooling import forward as unpooling
from poolkit.ops.pooling.geometry import Axis
from poolkit.ops.pooling.problem import Placement, Pooling, PoolingBackward
from poolkit.ops.unpooling.problem import Unpooling


def plans(problem: PoolingBackward, region: Window, target: Target) -> list[Plan]:
    layer = problem.forward
    if layer.reduction.is_extreme:
        # Where no two windows share a cell, nothing is added up.
        if all(axis.kernel <= axis.stride and axis.dilation == 1 and not axis.uneven for axis in layer.axes):
            return unpooling.plans(
                Unpooling(problem.inputs, problem.outputs, "plane", layer.axes), region, target
            )
        return [routing.plan(problem, target)]
    if not layer.divisor_varies and all(_transposes(axis, problem.pixel) for axis in layer.axes):
        return forward.plans(_transposed(problem), region, target)
    return [spreading_plan.plan(problem, target)]


def _transposes(axis: Axis, channels: int) -> bool:
    """With few windows, the transposed layer reads much padding. But few channels are slow to spread."""
    is_enough = channels <= FEW_CHANNELS and axis.out > max(axis.size // 3, 3)
    return axis.stride == 1 and (is_enough or 4 * axis.out > 3 * axis.size)


def _transposed(problem: PoolingBackward) -> Pooling:
    """At stride 1 the windows that cover a cell are a window of the gradient, whose mean is the result."""
    layer = problem.forward
    axes = tuple(
        Axis(a.out, a.size, a.kernel, 1, 1, a.kernel - 1 - a.before, a.kernel - 1 - a.after)
        for a in layer.axes
    )
    placement, reduction = Placement(False, True, False), replace(layer.reduction, counts_padding=True)
    return Pooling(problem.inputs, problem.outputs, axes, placement, reduction, layer.epilogue)
