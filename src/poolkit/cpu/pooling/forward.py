"""Pooling on the CPU: the choice of schedule."""

import math
from dataclasses import replace
from typing import Any

from poolkit.core.tensor import sizes_of, strides_of
from poolkit.core.window import Window
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.pooling import descending_plan, pixels_plan, planes, retrying, ribbon, separable_plan, tiled
from poolkit.cpu.pooling.blocks import forward as blocks
from poolkit.cpu.pooling.layer import FEW_CHANNELS
from poolkit.cpu.pooling.neon import NativeExtreme
from poolkit.cpu.pooling.ordered import QuickOrderedMaximum
from poolkit.cpu.pooling.ranged import RangedExtreme
from poolkit.cpu.pooling.reducers import QuickMaximum, Reducer
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.canonical import Stacks, as_stacks
from poolkit.ops.pooling.problem import Pooling


def plans(problem: Pooling, region: Window, target: Target) -> list[Plan]:
    if problem.placement.blocks:
        return blocks.plans(problem, target)
    plan = _plan(as_stacks(problem, region), target)
    variant: Any = plan.variant
    reducer = variant.layer.reducer
    if problem.taps == 1:  # The reducers below do their work in combining.
        return [plan]

    def using(other: Reducer) -> Any:
        return replace(variant, layer=replace(variant.layer, reducer=other))

    native = NativeExtreme.replaces(reducer, target)
    # Keys cost at each load and not at each comparison, so they win where windows overlap much.
    if not native and problem.taps <= 9 * math.prod(axis.stride for axis in problem.axes):
        native = RangedExtreme.replaces(reducer, target)
    exact = replace(plan, variant=using(native)) if native else plan
    quick = QuickMaximum.replaces(reducer, target) or QuickOrderedMaximum.replaces(reducer, target)
    return retrying.plans(using(quick), exact) if quick else [exact]


def _plan(problem: Stacks, target: Target) -> Plan:
    """The schedule follows from the whole problem, so every region adds its floats in the same order."""
    cost = _cost(problem)
    if planes.applies(problem):
        return planes.plan(problem, target, cost)
    if _suits_pixels(problem):
        return pixels_plan.plan(problem, target, problem.taps <= 16 and not problem.uneven, cost)
    if flat := ribbon.plan(problem, target, cost):
        return flat
    descends = descending_plan.plan(problem, target, cost)
    # Side-by-side windows are best read row after row, unless their positions are wanted.
    if tiled.applies(problem) and not (descends and (problem.has_indices or problem.rows.size == 1)):
        return tiled.plan(problem, target, cost)
    if descends:
        return descends
    if separable_plan.applies(problem):
        return separable_plan.plan(problem, target, cost)
    return pixels_plan.plan(problem, target, False, _cost(problem, every_tap=True))


def _suits_pixels(problem: Stacks) -> bool:
    """Whether the channels fill vectors, and windows overlap so little that each may load all its taps."""
    size, channels = problem.src.dtype.itemsize, sizes_of(problem.src).c
    if strides_of(problem.src).c != size or channels * size < 16 or channels <= FEW_CHANNELS:
        return False
    overlaps = any(axis.kernel > axis.stride + problem.uneven for axis in problem.axes)
    # The loads for each cell that the separable schedule costs as much as. Positions make its totals dear,
    # and a narrow pixel does not hide the loops over the taps.
    loads = min(channels * size / 12, 10) if problem.has_indices else min(channels * size / 56, 4.5)
    most_taps = max(9, loads * math.prod(axis.stride for axis in problem.axes))
    return problem.taps <= most_taps or not overlaps or problem.is_global


def _cost(problem: Stacks, every_tap: bool = False) -> int:
    """Overlapping windows share most of their work, unless they are dilated or ``every_tap`` is loaded."""
    size = problem.src.dtype.itemsize
    if every_tap:
        read = math.prod(min(axis.kernel, axis.size) for axis in problem.axes)
    else:
        read = math.prod(min(axis.kernel, axis.stride + 1) for axis in problem.axes)
        read += sum(axis.kernel for axis in problem.axes if axis.dilation > 1) + problem.slices.kernel // 4
    read *= 2 if problem.reduction.divides and size < 4 else 1  # Such sums are twice as wide as their terms.
    return math.prod(problem.box) * (read * size + sum(t.dtype.itemsize for t in problem.outputs))
