"""A forward pass as its schedules see it: the parameters, the cost, and the division into work items."""

import math
from collections.abc import Iterator

from poolkit.core.integers import ceil_div
from poolkit.core.sizes import clamp, least, most
from poolkit.core.tensor import ORIGIN, sizes_of, strides_of
from poolkit.core.window import Window, image_box
from poolkit.cpu.codegen import rounding, tiles
from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import Value
from poolkit.cpu.roi.boxes import Parameters, Ranges, Reader
from poolkit.cpu.roi.forward.bins import Bins
from poolkit.cpu.runtime.job import Plan, Variant
from poolkit.ops.roi.problem import RoiProblem

#: Enough items to keep the threads busy, unless there is too little to share.
ENOUGH_ITEMS = 32
BOXES_PER_ITEM = 4
#: The names of the results and of any indices.
OUTPUTS = ("dst", "idx")
#: The most that an item may cost with the worst of boxes: about a tenth of a second. Ctrl-C waits for one.
_LONGEST_ITEM = 1 << 32


class Work:
    """The channels of all tensors count from the region's first."""

    def __init__(self, problem: RoiProblem, region: Window, bins: Bins, target: Target) -> None:
        self.problem = problem
        self.bins = bins
        self.target = target
        self.footprint = bins.footprint
        self.axes = bins.footprint.axes
        self.corner, self.extent = image_box(region, problem.dst)
        self.size = sizes_of(problem.src)
        self.src = strides_of(problem.src)
        self.dst = strides_of(problem.dst)
        self.cells = math.prod(self.size.spatial)
        #: Of one box.
        self.bin_count = math.prod(self.extent.spatial)
        self.reader = Reader(Element(problem.rois.dtype), problem.columns, self.footprint.real)
        self.parameters = parameters = Parameters(problem)
        origin = ORIGIN._replace(c=self.corner.c)
        planes = problem.planes_each
        parameters |= rounding.rescale_parameters(problem.rescale)
        parameters |= tiles.tensor_parameters("src", problem.src, origin._replace(c=origin.c * planes))
        parameters |= tiles.tensor_parameters("dst", problem.dst, origin)
        parameters |= tiles.tensor_parameters("idx", problem.outputs[-1], origin)
        parameters.update(
            src_c=self.src.c * planes, src_bin=self.src.c * (planes > 1), channels=self.extent.c
        )
        self.footprint.reserve(parameters)

    def bin_parts(self, channels: int) -> int:
        """Into how many items a box must be cut, if each has so many channels."""
        return ceil_div(self.footprint.worst_cost(self.parameters, channels), _LONGEST_ITEM)

    def share(self, channels: int, runs: int, parts: int, axes: str) -> int:
        """Cut the boxes into runs, and their bins into parts along some axes; finer, if it bounds an item."""
        longest_run = most(_LONGEST_ITEM // self.footprint.worst_cost(self.parameters, channels), 1)
        items = clamp(most(runs, ceil_div(self.extent.n, longest_run)), 1, self.extent.n)
        self.parameters |= tiles.share_parameters("n", self.corner.n, self.extent.n, items)
        parts = most(parts, self.bin_parts(channels))
        for axis in self.axes:
            length = getattr(self.extent, axis)
            cuts = least(parts, length) if axis in axes else 1
            self.parameters |= tiles.share_parameters(axis, getattr(self.corner, axis), length, cuts)
            items *= cuts
            parts = ceil_div(parts, cuts)
        return items

    def plan(self, variant: Variant, items: int) -> Plan:
        cost = self.footprint.cost(self.parameters, self.extent.n, self.extent.c, math.prod(self.extent))
        return Plan(variant, dict(self.parameters), items, cost, self.parameters.scratch_bytes)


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
