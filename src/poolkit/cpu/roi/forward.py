"""The ROI operators on the CPU: the choice of method and of schedule."""

import math

from poolkit.core.tensor import sides_of
from poolkit.core.window import Window
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import F32
from poolkit.cpu.pooling.reducers import Extreme, IntegerMean, QuickMaximum
from poolkit.cpu.roi import channels, lines, methods
from poolkit.cpu.roi.footprints import Cells
from poolkit.cpu.roi.methods import Method
from poolkit.cpu.roi.samples import Merged, Samples, Turned
from poolkit.cpu.roi.work import Work
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.roi.problem import RoiAlign, RoiProblem

# In the time to transpose one cell, the schedule of lines takes so many taps of the largest possible box.
_USUAL_BOX = 64
#: The time for a line, in the same unit.
_LINE = 32


def cells(problem: RoiProblem, backward: bool = False) -> Cells:
    """As in torchvision, position-sensitive bins stop before the map's edge, and their gradients do not."""
    by_position = problem.info.position_sensitive
    return Cells("hw", F32, problem.info.convention.roi_bins, not by_position, by_position and not backward)


def samples(problem: RoiAlign) -> Samples:
    info, element = problem.info, Element(problem.src.dtype)
    fields = "dhw"[-len(info.output_size) :], element.real, info.sampling_ratio, info.aligned
    if info.rotated:
        return Turned(*fields, info.clockwise)
    return Merged(*fields) if element.is_float and info.mode == "avg" else Samples(*fields)


def _methods(problem: RoiProblem, target: Target) -> list[Method]:
    """The first does the work, and may hand over to the next."""
    element, ties = Element(problem.src.dtype), problem.info.convention.ties
    if isinstance(problem, RoiAlign):
        if problem.info.mode == "max":
            return [methods.GreatestTerm(element, samples(problem), ties, problem.has_indices)]
        if element.is_float:
            return [methods.FloatMean(element, samples(problem))]
        return [methods.SampledIntegers(element, samples(problem), ties)]
    if problem.info.position_sensitive:
        if element.is_float:
            return [methods.FloatMean(element, cells(problem))]
        mean = IntegerMean(element, "avg", ties, problem.rescale.changes)
        return [
            methods.ExactMean(
                element, cells(problem), mean, mean.accumulator(math.prod(sides_of(problem.src)))
            )
        ]
    if problem.has_indices:
        return [methods.FirstMaximum(element, cells(problem))]
    exact = Extreme(element, "max", ties, problem.rescale.changes)
    reducers = filter(None, [QuickMaximum.replaces(exact, target), exact])
    return [methods.Maximum(element, cells(problem), reducer) for reducer in reducers]


def _repays_staging(work: Work, by_lines: bool) -> bool:
    """Whether transposing a planar map saves more than it costs, against lines or else against gathers."""
    boxes = work.extent.n / work.size.n
    if not by_lines:
        return boxes * work.bins * 8 >= work.cells
    taps = work.footprint.most_taps(work.parameters) // _USUAL_BOX
    return boxes * (work.bins // work.extent.w * _LINE + taps) >= work.cells


def _plan(work: Work, method: Method, target: Target) -> Plan:
    pixel, vector = lines.pixel(work, method), target.vector_bytes // 4
    staged = channels.can_stage(work) and _repays_staging(work, pixel > 0)
    # Lines move short rows of results in narrow vectors.
    enough = 8 if staged and work.extent.w < 8 else max(vector, 8)
    by_lines = pixel and (work.extent.c < enough or (pixel == 1 and not staged))
    return lines.plan(work, method, target) if by_lines else channels.plan(work, method, target, staged)


def plans(problem: RoiProblem, region: Window, target: Target) -> list[Plan]:
    return [
        _plan(Work(problem, region, method.footprint), method, target) for method in _methods(problem, target)
    ]
