"""A backward pass as its schedules see it: the extent and strides of a canvas, and the work items."""

import math
from typing import NamedTuple

from poolkit.core.integers import ceil_div, round_up
from poolkit.core.sizes import least, most, where
from poolkit.core.tensor import sides_of, sizes_of
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import F64
from poolkit.cpu.roi.backward import spills
from poolkit.cpu.roi.backward.canvas import Canvas, StagedCanvas
from poolkit.cpu.roi.backward.sums import Storage
from poolkit.cpu.roi.boxes import Parameters, Reader
from poolkit.cpu.roi.samples import footprint_of
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.roi.problem import RoiBackward

#: The most that a canvas of planes takes, unless a single row needs more. It should stay in the cache.
_PLANES_BYTES = 1 << 20
#: The same for whole pixels, whose rows are far longer.
_PIXELS_BYTES = 4 << 20
#: Ctrl-C waits for an item. So the canvas shrinks until its bytes times its image's boxes are within this.
_LONGEST_ITEM = 1 << 32
#: Pixels under many bins are cut into bands until there are so many items.
_ENOUGH_ITEMS = 8
_PREFETCHED = 256


class Cut(NamedTuple):
    """The extent of a canvas."""

    block: int
    """Its channels, counted as in the results."""
    rows: int


class Task:
    def __init__(self, problem: RoiBackward, target: Target, is_wide: bool = False) -> None:
        """If ``is_wide``, the sums are float64."""
        self.problem = problem
        self.target = target
        self.layer = layer = problem.forward
        self.element = Element(problem.dst.dtype)
        self.footprint = footprint_of(layer)
        self.reader = Reader(Element(layer.rois.dtype), layer.columns, self.footprint.real)
        self.vector = target.vector_bytes // self.element.real.size
        self.is_last = problem.channels_last
        self.boxes, self.channels = sizes_of(problem.src)[:2]
        self.bins = math.prod(layer.info.output_size)
        self.rows, *inner = sides_of(problem.dst)
        self.row_cells = math.prod(inner)
        total = F64 if is_wide else self.element.real
        # The sums of 16-bit floats are far more exact than their results, however many terms they have.
        can_spill = self.element.size == total.size == 4
        self.storage = Storage(total, can_spill, is_planar=not self.is_last)
        #: The sums of one channel of the results in one row.
        self.row_bytes = self.row_cells * layer.planes_each * total.size
        self.parameters = Parameters(layer)
        self.footprint.reserve(self.parameters)
        boxes_each = most(self.boxes // self.parameters["images"], 1)
        self.room = least(_LONGEST_ITEM // boxes_each, _PIXELS_BYTES if self.is_last else _PLANES_BYTES)

    def cut(self, block: int) -> Cut:
        """The fewest equal bands that fit."""
        block = least(block, self.channels)
        bands = ceil_div(self.rows, most(self.room // (self.row_bytes * block), 1))
        if self.is_last:
            images = self.parameters["images"]
            is_ample = self.boxes * self.bins * self.channels >= images * self.rows * self.row_cells * 128
            bands = most(bands, where(is_ample, least(_ENOUGH_ITEMS // images, self.rows // 8), 1))
        return Cut(block, ceil_div(self.rows, bands))

    def usual_cut(self, fewest: int = 1) -> Cut:
        """Whole pixels, or as many whole planes as half fill the room."""
        if self.is_last:
            return self.cut(self.channels)
        return self.cut(most(self.room // 2 // (self.row_bytes * self.rows), fewest))

    def terms(self, cut: Cut) -> dict[str, float]:
        """What all schedules do: they clear the canvas, and each item looks at the boxes."""
        looks = self.boxes * ceil_div(self.channels, cut.block)
        bands = self.rows / cut.rows
        return {"elements": self.problem.dst.size, "looks": looks * bands, "visits": looks * (1 + bands / 3)}

    def plan(self, canvas: Canvas, cut: Cut) -> Plan:
        parameters, channels, bins = self.parameters, self.channels, self.bins
        self._describe_gradient()
        self._describe_canvas(canvas, cut)
        blocks = ceil_div(channels, cut.block)
        bands = ceil_div(self.rows, cut.rows)
        parameters.update(boxes=self.boxes, channels=channels, bins=bins)
        parameters.update(rows=self.rows, row_cells=self.row_cells)
        parameters.update(block=cut.block, blocks=blocks, band_rows=cut.rows, bands=bands)
        parameters["result_n"] = channels * bins
        parameters["result_c"], parameters["result_bin"] = (1, channels) if self.is_last else (bins, 1)
        parameters["ahead"] = bins * (channels if self.is_last else 1) + _PREFETCHED
        groups = parameters.group_images(self.boxes)
        adding = self.footprint.cost(parameters, self.boxes, channels, self.problem.src.size)
        cost = 2 * (adding + self.problem.dst.nbytes)
        return Plan(canvas, dict(parameters), groups * blocks * bands, cost, parameters.scratch_bytes)

    def _describe_gradient(self) -> None:
        size = self.element.size
        plane = self.row_cells * self.rows * size
        cell = self.problem.pixel * size
        self.parameters["dst_n"] = plane * self.channels * self.layer.planes_each
        self.parameters.update(
            dst_c=size if self.is_last else plane, dst_row=self.row_cells * cell, dst_w=cell
        )

    def _describe_canvas(self, canvas: Canvas, cut: Cut) -> None:
        parameters, each, size = self.parameters, self.layer.planes_each, self.storage.total.size
        is_staged = isinstance(canvas, StagedCanvas)
        if canvas.storage.is_planar:
            cell, plane, is_one_run = size, cut.rows * self.row_cells * size, cut.rows == self.rows
            plane = where(is_one_run, plane, round_up(plane, spills.PATCH_BYTES))
            nbytes = cut.block * each * plane
        else:
            cell, plane, is_one_run = cut.block * each * size, size, True
            nbytes = cut.rows * self.row_cells * cell
        row = self.row_cells * cell
        parameters.update(sum_w=cell, sum_h=parameters.size("w") * cell, sum_d=row, sum_row=row)
        parameters.update(sum_plane=plane, is_one_run=is_one_run, sum_c=size if is_staged else plane * each)
        parameters["sum_bin"] = (cut.block * size if is_staged else plane) * (each > 1)
        parameters["run_step"] = parameters["dst_c"] if canvas.is_in_place else plane
        gap = parameters["run_step"] - plane
        parameters.update(gap_c=gap * each, gap_bin=gap * (each > 1))
        if not canvas.is_in_place:
            parameters.reserve("canvas", nbytes)
        if canvas.storage.can_spill:
            spills.reserve(parameters, nbytes, canvas.gradient.grains)
