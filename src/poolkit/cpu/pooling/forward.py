"""2-D pooling on the CPU: the choice of schedule."""

from dataclasses import replace
from typing import Any

from poolkit.core.tensor import Dims, sizes_of, strides_of
from poolkit.core.window import Window, image_box
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.pooling import pixels, planes, separable, tiled
from poolkit.cpu.pooling.reducers import QuickMaximum
from poolkit.cpu.pooling.separable import Separable
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.problem import Pooling


def plans(problem: Pooling, region: Window, target: Target) -> list[Plan]:
    exact = _plan(problem, *image_box(region, problem.dst), target)
    variant: Any = exact.variant
    quick = QuickMaximum.replaces(variant.layer.reducer, target)
    if (
        quick is None
        or problem.taps == 1
        or (isinstance(variant, Separable) and not variant.combines_only_cells)
    ):
        return [exact]
    return [replace(exact, variant=replace(variant, layer=replace(variant.layer, reducer=quick))), exact]


def _plan(problem: Pooling, corner: Dims, box: Dims, target: Target) -> Plan:
    """The schedule follows from the whole problem, so every window adds its floats in the same order."""
    rows, columns, size = problem.rows, problem.columns, problem.src.dtype.itemsize
    read = min(rows.kernel, rows.stride + 2) * min(columns.kernel, columns.stride + 1) * size
    read *= 2 if problem.reduction.divides and size < 4 else 1  # Such sums are twice as wide as their terms.
    cost = box.n * box.c * box.h * box.w * (read + sum(t.dtype.itemsize for t in problem.outputs))

    if planes.applies(problem):
        return planes.plan(problem, corner, box, target, cost)
    fills_vectors = strides_of(problem.src).c == size and sizes_of(problem.src).c * size >= 16
    overlaps = any(axis.kernel > axis.stride + problem.uneven for axis in (rows, columns))
    # A position makes the separable schedule's totals dear, so it needs more overlap to repay.
    most_taps = max(9, 4 * rows.stride * columns.stride * problem.has_indices)
    if fills_vectors and (problem.taps <= most_taps or not overlaps or problem.is_global):
        return pixels.plan(problem, corner, box, target, problem.taps <= 16 and not problem.uneven, cost)
    if tiled.applies(problem):
        return tiled.plan(problem, corner, box, target, cost)
    if separable.applies(problem):
        return separable.plan(problem, corner, box, target, cost)
    return pixels.plan(problem, corner, box, target, False, cost)
