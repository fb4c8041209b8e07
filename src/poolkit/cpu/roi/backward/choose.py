"""The schedules of the ROI operators' gradient, and their division into items."""

import math
from typing import NamedTuple

from poolkit.core.integers import ceil_div, floor_power_of_two, round_up
from poolkit.core.selection import Schedule, Selector, Terms
from poolkit.core.sizes import least, most, where
from poolkit.core.tensor import sides_of, sizes_of
from poolkit.core.window import Window
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.reducers.state import Types
from poolkit.cpu.roi import bundles
from poolkit.cpu.roi.backward.canvas import MARK_LANES, Canvas, StagedCanvas
from poolkit.cpu.roi.backward.max import STREAMS, Chosen, Matched
from poolkit.cpu.roi.backward.mean import Spread, SpreadLines, SpreadRuns
from poolkit.cpu.roi.backward.sums import Gradient, total_type
from poolkit.cpu.roi.boxes import Parameters, Reader
from poolkit.cpu.roi.footprints import Cells
from poolkit.cpu.roi.samples import Merged, footprint_of
from poolkit.cpu.roi.transposes import LEAST_SQUARE, best_lanes, widest_square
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
_STAGED_LANES = 16
_PREFETCHED = 256
#: Far apart, each tap has about so many cells of the canvas cleared and rounded for it.
_PATCH_CELLS = 4


class Cut(NamedTuple):
    """The extent of a canvas."""

    block: int
    """Its channels, counted as in the results."""
    rows: int


class Task:
    def __init__(self, problem: RoiBackward, target: Target) -> None:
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
        self.total_size = total_type(self.element).size
        #: The sums of one channel of the results in one row.
        self.row_bytes = self.row_cells * layer.planes_each * self.total_size
        self.parameters = Parameters(layer)
        self.footprint.reserve(self.parameters)
        boxes_each = most(self.boxes // self.parameters["images"], 1)
        self.room = least(_LONGEST_ITEM // boxes_each, _PIXELS_BYTES if self.is_last else _PLANES_BYTES)

    def cut(self, block: int) -> Cut:
        """The fewest equal bands that fit. Pixels stay whole."""
        block = self.channels if self.is_last else least(block, self.channels)
        bands = ceil_div(self.rows, most(self.room // (self.row_bytes * block), 1))
        if self.is_last:
            images = self.parameters["images"]
            is_ample = self.boxes * self.bins * self.channels >= images * self.rows * self.row_cells * 128
            bands = most(bands, where(is_ample, least(_ENOUGH_ITEMS // images, self.rows // 8), 1))
        return Cut(block, ceil_div(self.rows, bands))

    def planes_cut(self, fewest: int = 1) -> Cut:
        """As many whole planes as half fill the room."""
        return self.cut(most(self.room // 2 // (self.row_bytes * self.rows), fewest))

    def terms(self, cut: Cut) -> dict[str, float]:
        """What all schedules do: they clear and round the canvas, and each item looks at the boxes."""
        looks = self.boxes * ceil_div(self.channels, cut.block)
        bands = self.rows / cut.rows
        taps = self.boxes * self.channels * math.prod(self.footprint.usual_taps(self.parameters))
        return {
            "elements": self.problem.dst.size,
            "reached": least(self.problem.dst.size, _PATCH_CELLS * taps),
            "looks": looks * bands,
            "visits": looks * (1 + bands / 3),
        }

    def plan(self, canvas: Canvas, cut: Cut) -> Plan:
        parameters, channels, bins = self.parameters, self.channels, self.bins
        each, size = self.layer.planes_each, self.element.size
        plane = self.row_cells * self.rows
        dst_cell = self.problem.pixel * size
        parameters.update(dst_n=plane * channels * each * size, dst_row=self.row_cells * dst_cell)
        parameters["dst_c"] = size if self.is_last else plane * size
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

    def _describe_canvas(self, canvas: Canvas, cut: Cut) -> None:
        parameters, each, size = self.parameters, self.layer.planes_each, self.total_size
        is_staged = isinstance(canvas, StagedCanvas)
        patch = max(canvas.patch, 1) * size
        if is_staged or self.is_last:
            cell, plane, is_one_run = cut.block * each * size, size, True
            nbytes = cut.rows * self.row_cells * cell
        else:
            cell, plane, is_one_run = size, cut.rows * self.row_cells * size, cut.rows == self.rows
            plane = where(is_one_run, plane, round_up(plane, patch))
            nbytes = cut.block * each * plane
        row = self.row_cells * cell
        parameters.update(sum_w=cell, sum_h=parameters.size("w") * cell, sum_d=row, sum_row=row)
        parameters.update(sum_plane=plane, is_one_run=is_one_run, sum_c=size if is_staged else plane * each)
        parameters["sum_bin"] = (cut.block * size if is_staged else plane) * (each > 1)
        marks = 0 if is_staged else ceil_div(nbytes, patch)
        parameters.reserve("canvas", round_up(nbytes, patch))
        parameters.reserve("marks", marks + MARK_LANES)
        parameters["cleared"] = parameters["canvas" if is_staged else "marks"]
        parameters["cleared_bytes"] = nbytes if is_staged else marks


# The schedule for any layer: one bin at a time, in vectors along the channels if those lie side by side.


def _widths(task: Task) -> tuple[int, ...]:
    """The vectors that the sums can take along their channels, widest first."""
    if not task.is_last or task.layer.planes_each > 1:
        return (1,)
    widest = floor_power_of_two(task.channels)
    widths = {least(lanes, widest) for lanes in (4 * task.vector, task.vector, 4, 1)}
    return tuple(sorted(widths, reverse=True))


def _bins_terms(task: Task) -> Terms:
    vectors, left = 0, task.channels
    for lanes in _widths(task):
        vectors += left // lanes
        left %= lanes
    taps = task.boxes * math.prod(task.footprint.usual_taps(task.parameters))
    own = {"bins": task.boxes * task.bins * vectors, "taps": taps * vectors, "lanes": taps * task.channels}
    return task.terms(task.planes_cut()) | own


def _bins_gradient(task: Task) -> Gradient:
    element, footprint, widths = task.element, task.footprint, _widths(task)
    if not task.layer.has_indices:
        kind = SpreadRuns if isinstance(footprint, Cells) and not task.is_last else Spread
        return kind(element, footprint, widths, packed=task.is_last)
    by_pixels = task.is_last and task.channels >= 2 * STREAMS
    if by_pixels and isinstance(footprint, Cells):
        return Matched(element, footprint, by_pixels, min(widths[0], task.vector))
    return Chosen(element, footprint, by_pixels or task.bins < STREAMS)


def _plan_bins(task: Task) -> Plan:
    return task.plan(Canvas(_bins_gradient(task), task.reader), task.planes_cut())


# The schedule for few channels, and for long rows of bins: bundles of lines.


def _supports_lines(task: Task) -> bool:
    pixel = task.problem.pixel
    is_plain = isinstance(task.footprint, Merged) and task.layer.planes_each == 1
    return is_plain and pixel < 2 * task.vector and bundles.fits(task.parameters, pixel)


def _lines_cut(task: Task) -> Cut:
    """A block of planes has enough lines to fill a bundle."""
    return task.planes_cut(ceil_div(16, task.bins // task.parameters.bins("w")))


def _lines_terms(task: Task) -> Terms:
    own = bundles.terms(task.footprint, task.parameters, sizes_of(task.problem.src), task.problem.pixel)
    return task.terms(_lines_cut(task)) | own


def _plan_lines(task: Task) -> Plan:
    assert isinstance(task.footprint, Merged)
    pixel, width = task.problem.pixel, task.parameters.bins("w")
    shape = bundles.Shape(task.bins // width * task.channels // pixel, pixel, width)
    types = Types([task.element.real])
    walk = bundles.plan(task.footprint, task.parameters, shape, types, task.target, exact=True)
    gradient = SpreadLines(task.element, task.footprint, walk)
    return task.plan(Canvas(gradient, task.reader), _lines_cut(task))


# The schedule for many planes under many bins: vectors along the channels, which a transpose turns to planes.


def _staged_lanes(task: Task) -> int:
    return best_lanes(task.channels, _STAGED_LANES)


def _square(task: Task) -> int:
    return min(_staged_lanes(task), widest_square(task.target))


def _supports_staged(task: Task) -> bool:
    if task.is_last or task.layer.has_indices or task.channels < LEAST_SQUARE:
        return False
    last_band = (task.rows - 1) % task.cut(_staged_lanes(task)).rows + 1
    return last_band * task.row_cells >= _square(task)


def _staged_terms(task: Task) -> Terms:
    lanes = _staged_lanes(task)
    vectors = task.boxes * ceil_div(task.channels, lanes)
    taps = vectors * math.prod(task.footprint.usual_taps(task.parameters))
    bins = vectors * task.bins
    own = {"bins": bins, "results": bins * lanes, "taps": taps, "lanes": taps * lanes}
    return task.terms(task.cut(lanes)) | own


def _plan_staged(task: Task) -> Plan:
    lanes = _staged_lanes(task)
    gradient = Spread(task.element, task.footprint, (lanes,), packed=task.bins == 1)
    return task.plan(StagedCanvas(gradient, task.reader, lanes, _square(task)), task.cut(lanes))


SELECTOR = Selector[Task, Plan](
    "box_gradients",
    "poolkit.cpu.roi",
    (
        Schedule("bins", lambda task: True, _bins_terms, _plan_bins),
        Schedule("lines", _supports_lines, _lines_terms, _plan_lines),
        Schedule("staged", _supports_staged, _staged_terms, _plan_staged),
    ),
)


def plans(problem: RoiBackward, region: Window, target: Target) -> list[Plan]:
    return [SELECTOR.plan(Task(problem, target), "any")]
