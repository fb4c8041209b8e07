"""The ROI operators on the CPU: the choice of method and of schedule."""

import math
from dataclasses import replace

from poolkit.core.integers import ceil_div
from poolkit.core.tensor import sides_of
from poolkit.core.window import Window
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import F32
from poolkit.cpu.reducers.extreme import Extreme
from poolkit.cpu.reducers.results import Results
from poolkit.cpu.reducers.sum import IntegerSum
from poolkit.cpu.roi import channels, lines, methods
from poolkit.cpu.roi.footprints import Cells
from poolkit.cpu.roi.methods import Method
from poolkit.cpu.roi.samples import Merged, Samples, Turned
from poolkit.cpu.roi.work import Work
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.roi.problem import RoiAlign, RoiProblem


def cells(problem: RoiProblem) -> Cells:
    """As in torchvision, position-sensitive bins stop before the map's last row and column."""
    by_position = problem.info.position_sensitive
    return Cells("hw", F32, problem.info.convention.roi_bins, not by_position, by_position)


def samples(problem: RoiAlign) -> Samples:
    info, element = problem.info, Element(problem.src.dtype)
    fields = "dhw"[-len(info.output_size) :], element.real, info.sampling_ratio, info.aligned
    if info.rotated:
        return Turned(*fields, info.clockwise)
    has_few = 0 < info.sampling_ratio * max(info.output_size) <= 2  # Merging would take longer than it saves.
    return Merged(*fields) if element.is_float and info.mode == "avg" and not has_few else Samples(*fields)


def _methods(problem: RoiProblem, target: Target) -> list[Method]:
    """The first does the work, and may hand over to the next."""
    element, ties = Element(problem.src.dtype), problem.info.convention.ties
    results = Results(element, element, ties, bool(problem.rescale.changes))
    if isinstance(problem, RoiAlign):
        if problem.info.mode == "max":
            return [methods.GreatestTerm(element, samples(problem), ties, problem.has_indices)]
        if element.is_float:
            return [methods.FloatMean(element, samples(problem))]
        return [methods.SampledIntegers(element, samples(problem), ties)]
    if problem.info.position_sensitive:
        if element.is_float:
            return [methods.FloatMean(element, cells(problem))]
        mean = IntegerSum(results, "avg")
        return [
            methods.ExactMean(element, cells(problem), mean, mean.types(math.prod(sides_of(problem.src)))[0])
        ]
    if problem.has_indices:
        first = methods.FirstMaximum(element, cells(problem))
        is_quick = element.real == F32 and target.is_x86
        return [methods.QuickFirstMaximum(element, cells(problem)), first] if is_quick else [first]
    exact = Extreme(results, "max")
    reducers = filter(None, [exact.quick(target), exact])
    return [methods.Maximum(element, cells(problem), reducer) for reducer in reducers]


def _planar_times(work: Work, method: Method) -> dict[str, float]:
    """Rough nanoseconds for one channel under one box, by each schedule that can take a planar map."""
    extent, (*down, across) = work.extent, work.usual_taps()
    taps = math.prod(down) * across
    times = {"strided": work.bins * 2 + taps * 0.5}
    if lines.pixel(work, method):
        vectors = min(across / 2, work.size.w / 48) + 1
        times["lines"] = work.bins * (0.3 + 6 / extent.w) + math.prod(down) * vectors * 0.8
    if channels.can_stage(work):
        lanes = channels.best_lanes(extent.c, 64)
        staging = work.cells * work.size.n / extent.n * 0.2
        each = staging + work.bins * (0.3 + 6 / lanes) + taps * max(0.5 / lanes, 0.02)
        times["staged"] = each * ceil_div(extent.c, lanes) * lanes / extent.c
    return times


def _plan(work: Work, method: Method, target: Target) -> Plan:
    pixel = lines.pixel(work, method)
    if pixel > 1:
        vectors = 1 if work.extent.w < 4 else 2
        choice = "lines" if pixel < max(vectors * target.vector_bytes // 4, 8) else "packed"
    else:
        times = _planar_times(work, method)
        choice = min(times, key=times.__getitem__)
    return (
        lines.plan(work, method, target)
        if choice == "lines"
        else channels.plan(work, method, target, choice == "staged")
    )


def plans(problem: RoiProblem, region: Window, target: Target) -> list[Plan]:
    first, *others = (_plan(Work(problem, region, m.footprint), m, target) for m in _methods(problem, target))
    return [first, *(replace(plan, lasts=True) for plan in others)]
