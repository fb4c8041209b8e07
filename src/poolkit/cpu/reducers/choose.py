"""The reducer of a pooling problem, whether its windows slide or are blocks."""

import math
from dataclasses import replace

from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import F32, F64
from poolkit.cpu.reducers import lp
from poolkit.cpu.reducers.argmax import FirstExtreme
from poolkit.cpu.reducers.base import Reducer
from poolkit.cpu.reducers.extreme import extreme
from poolkit.cpu.reducers.moments import MOST_SQUARES, Count, Moments, Squares
from poolkit.cpu.reducers.nodata import Holes, Skipping
from poolkit.cpu.reducers.rank import Sorted
from poolkit.cpu.reducers.results import Results
from poolkit.cpu.reducers.sum import FloatSum, IntegerSum
from poolkit.ops.pooling.filters import Filter
from poolkit.ops.pooling.problem import Pooling


def reducer_for(problem: Pooling, target: Target, positions: int = 0) -> Reducer:
    """``positions`` bounds those that the schedule compares, if the problem has indices."""
    holes = Holes.of(problem)
    op = problem.reduction.op
    if op == "count" or (problem.reduction.is_spread and not _has_exact_squares(problem)):
        results = Results.of(problem)
        return (Count if op == "count" else Moments)(results, op, holes or Holes(results.element, "none"))
    reducer = _of_all_cells(problem, target, positions)
    return Skipping(reducer, holes, problem.may_hit_mark) if holes else reducer


def _of_all_cells(problem: Pooling, target: Target, positions: int) -> Reducer:
    results = Results.of(problem)
    element = results.element
    reduction = problem.reduction
    if reduction.power:
        return lp.reducer_for(results, reduction)
    if problem.has_indices:
        return FirstExtreme(results, reduction.op, FirstExtreme.bits_for(element, positions))
    if reduction.is_extreme:
        return extreme(results, reduction.op, target, _comparisons(problem, target))
    if reduction.is_spread:
        return Squares(results, reduction.op)
    if reduction.op == "median":
        return Sorted(results, reduction.op)
    if not element.is_float:
        return IntegerSum(results, reduction.op)
    if not problem.placement.blocks:
        return FloatSum(results, reduction.op, element.real)
    if reduction.narrow_sums:
        return FloatSum(results, reduction.op, F32, hands_over(problem))
    return FloatSum(results, reduction.op, F64)


def _has_exact_squares(problem: Pooling) -> bool:
    element = Element(problem.src.dtype)
    return element.size <= (4 if element.is_float else 2) and problem.taps <= MOST_SQUARES


def hands_over(problem: Pooling) -> bool:
    """Whether the float32 sums of blocks can overflow. Their kernel then hands over to `widened`."""
    reduction = problem.reduction
    is_narrow_sum = reduction.narrow_sums and reduction.op in ("avg", "sum")
    return bool(is_narrow_sum) and problem.src.dtype.name in ("float32", "bfloat16")


def widened(problem: Pooling) -> Pooling:
    return replace(problem, reduction=replace(problem.reduction, narrow_sums=False))


def _comparisons(problem: Pooling, target: Target) -> float:
    """About how many a cell takes part in; 0 if perhaps none."""
    if target.general or isinstance(problem, Filter) or (not problem.placement.blocks and problem.taps == 1):
        return 0
    if problem.placement.adaptive or problem.placement.blocks:  # Blocks start from the identity.
        return 1
    return problem.taps / math.prod(axis.stride for axis in problem.axes)
