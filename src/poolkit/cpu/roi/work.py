"""A forward pass as its schedules see it: the parameters, the cost, and the division into work items."""

import math
from collections.abc import Iterator

from poolkit.core.integers import ceil_div
from poolkit.core.tensor import ORIGIN, sizes_of, strides_of
from poolkit.core.window import Window, image_box
from poolkit.cpu.codegen import rounding, tiles
from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.values import Value
from poolkit.cpu.roi.boxes import Parameters, Ranges, Reader
from poolkit.cpu.roi.footprints import Footprint
from poolkit.cpu.runtime.job import Plan, Variant
from poolkit.ops.roi.problem import RoiProblem

#: Enough items to keep the threads busy, unless there is too little to share.
ENOUGH_ITEMS = 32
#: The most that an item may cost with the worst of boxes: about a tenth of a second. Ctrl-C waits for one.
_LONGEST_ITEM = 1 << 32
_TAP_COST, _SAMPLE_COST, _BOX_COST = 48, 64, 1024
#: A job's cost counts on this part of the worst, so that a job of the worst boxes is still cut into slices.
_USUAL_PART = 32


def worst_box_cost(footprint: Footprint, parameters: Parameters, channels: int) -> int:
    taps = footprint.most_taps(parameters) * ceil_div(channels, 8)
    return taps * _TAP_COST + footprint.most_samples(parameters) * _SAMPLE_COST


def cost(footprint: Footprint, parameters: Parameters, boxes: int, channels: int, results: int) -> int:
    worst = worst_box_cost(footprint, parameters, channels)
    return boxes * (_BOX_COST + worst // _USUAL_PART) + results * 24


class Work:
    """The channels of all tensors count from the region's first."""

    def __init__(self, problem: RoiProblem, region: Window, footprint: Footprint) -> None:
        self.problem, self.footprint, self.axes = problem, footprint, footprint.axes
        self.corner, self.extent = image_box(region, problem.dst)
        self.size = sizes_of(problem.src)
        self.src = strides_of(problem.src)
        self.dst = strides_of(problem.dst)
        self.reader = Reader(Element(problem.rois.dtype), problem.columns, footprint.real)
        self.parameters = parameters = Parameters(problem)
        origin, planes = ORIGIN._replace(c=self.corner.c), problem.planes_each
        parameters |= rounding.rescale_parameters(problem.rescale)
        parameters |= tiles.tensor_parameters("src", problem.src, origin._replace(c=origin.c * planes))
        parameters |= tiles.tensor_parameters("dst", problem.dst, origin)
        parameters |= tiles.tensor_parameters("idx", problem.outputs[-1], origin)
        parameters.update(
            src_c=self.src.c * planes, src_bin=self.src.c * (planes > 1), channels=self.extent.c
        )
        footprint.reserve(parameters)

    @property
    def bins(self) -> int:
        return math.prod(self.extent.spatial)

    @property
    def cells(self) -> int:
        return math.prod(self.size.spatial)

    def usual_taps(self) -> list[float]:
        """Along each axis, of a box that spans a third of the map. A plan knows no box."""
        parameters, each = self.parameters, self.footprint.taps_in_entry
        return [
            each
            * min(
                parameters[f"capacity_{axis}"],
                2 * parameters[f"bins_{axis}"] + parameters[f"size_{axis}"] / 3,
            )
            for axis in self.axes
        ]

    def bin_parts(self, channels: int) -> int:
        """Into how many items a box must be cut, if each has so many channels."""
        return ceil_div(worst_box_cost(self.footprint, self.parameters, channels), _LONGEST_ITEM)

    def share(self, channels: int, runs: int, parts: int, axes: str) -> int:
        """Cut the boxes into runs, and their bins into parts along some axes; finer, if it bounds an item."""
        most = max(_LONGEST_ITEM // worst_box_cost(self.footprint, self.parameters, channels), 1)
        items = min(max(runs, ceil_div(self.extent.n, most), 1), self.extent.n)
        self.parameters |= tiles.share_parameters("n", self.corner.n, self.extent.n, items)
        parts = max(parts, self.bin_parts(channels))
        for axis in self.axes:
            first, length = getattr(self.corner, axis), getattr(self.extent, axis)
            cuts = min(parts, length) if axis in axes else 1
            self.parameters |= tiles.share_parameters(axis, first, length, cuts)
            items, parts = items * cuts, ceil_div(parts, cuts)
        return items

    def plan(self, variant: Variant, items: int) -> Plan:
        total = cost(self.footprint, self.parameters, *self.extent[:2], math.prod(self.extent))
        return Plan(variant, self.parameters, items, total, self.parameters.scratch_bytes)


def items(
    b: KernelBuilder, axes: str, *inner: Value
) -> Iterator[tuple[list[Value], tuple[Value, Value], Ranges]]:
    """Each item's coordinates on a schedule's own grid, its run of boxes, and its bins."""
    for place in b.items(*inner, *(b[f"{axis}_parts"] for axis in "n" + axes)):
        parts = zip("n" + axes, place[len(inner) + 1 :], strict=True)
        ranges = {axis: _even_share(b, axis, part) for axis, part in parts}
        yield place[: len(inner) + 1], ranges.pop("n"), ranges


def _even_share(b: KernelBuilder, name: str, part: Value) -> tuple[Value, Value]:
    """As `tiles.share`, but the first parts take one each of the rest, so that none is long."""
    start, share = b[f"{name}_start"], b[f"{name}_share"]
    rest = b[f"{name}_stop"] - start - share * b[f"{name}_parts"]
    first = start + part * share + part.min(rest)
    return first, first + share + (part < rest).to(first.type)
