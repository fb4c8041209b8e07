"""The schedules of the ROI operators' gradient."""

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.selection import Schedule, Selector, Terms
from poolkit.core.sizes import least, most
from poolkit.core.tensor import sizes_of
from poolkit.core.window import Window
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.costs import table_for
from poolkit.cpu.reducers.state import Types
from poolkit.cpu.roi import bundles
from poolkit.cpu.roi.backward.canvas import Canvas, StagedCanvas
from poolkit.cpu.roi.backward.max import STREAMS, Chosen, Matched
from poolkit.cpu.roi.backward.mean import Spread, SpreadLines, SpreadPixels, SpreadPlanes, SpreadRuns
from poolkit.cpu.roi.backward.sums import Gradient
from poolkit.cpu.roi.backward.task import Cut, Task
from poolkit.cpu.roi.footprints import Cells
from poolkit.cpu.roi.samples import Merged
from poolkit.cpu.roi.transposes import best_lanes, widest_square
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.roi.problem import RoiBackward

_STAGED_LANES = 64


def _has_runs(task: Task) -> bool:
    """Whether the cells in a row of a bin lie side by side, and all take the same share."""
    return isinstance(task.footprint, Cells) and not task.is_last


def _vector_terms(task: Task, lanes: int) -> dict[str, float]:
    """The work of a mean's gradient, in vectors along the channels."""
    vectors = task.boxes * ceil_div(task.channels, lanes) * (not task.layer.has_indices)
    rows, columns = task.footprint.usual_taps(task.parameters)
    bins = vectors * task.bins
    taps = vectors * rows * columns
    lines = vectors * rows * task.parameters.bins("w")
    terms = {"bins": bins, "results": bins * lanes, "lines": lines, "taps": taps, "lanes": taps * lanes}
    return terms | {"single_taps": taps * (not _has_runs(task))}


# The schedule for any layer: one bin at a time, in vectors along the channels if those lie side by side.


def _pixel_lanes(task: Task) -> int:
    if not task.is_last or task.layer.planes_each > 1:
        return 1
    return best_lanes(task.channels, 4 * task.vector)


def _bins_terms(task: Task) -> Terms:
    results = task.problem.src.size * task.layer.has_indices
    matched = results * (_pixel_lanes(task) >= 2 * STREAMS)
    own = {"matched": matched, "chosen": results - matched}
    return task.terms(task.usual_cut()) | _vector_terms(task, _pixel_lanes(task)) | own


def _bins_gradient(task: Task) -> Gradient:
    element, footprint, lanes = task.element, task.footprint, _pixel_lanes(task)
    if task.layer.has_indices:
        by_pixels = lanes >= 2 * STREAMS
        if by_pixels and isinstance(footprint, Cells):
            return Matched(element, footprint, by_pixels, lanes)
        return Chosen(element, footprint, by_pixels or task.bins < STREAMS)
    if lanes > 1:
        return SpreadPixels(element, footprint, lanes)
    if _has_runs(task):
        return SpreadRuns(element, footprint, 1, int(least(floor_power_of_two(task.row_cells), task.vector)))
    return Spread(element, footprint, 1)


def _plan_bins(task: Task) -> Plan:
    return task.plan(Canvas(_bins_gradient(task), task.reader, task.storage), task.usual_cut())


# The same on a float64 canvas. Where narrow vectors add many terms, that costs less than counting them.


def _widened(task: Task) -> Task:
    return Task(task.problem, task.target, is_wide=True)


# The schedule for few channels, and for long rows of bins: bundles of lines.


def _supports_lines(task: Task) -> bool:
    pixel = task.problem.pixel
    is_plain = isinstance(task.footprint, Merged) and task.layer.planes_each == 1
    return is_plain and pixel < 2 * task.vector and bundles.fits(task.parameters, pixel)


def _lines_cut(task: Task) -> Cut:
    """A block of planes has enough lines to fill a bundle."""
    return task.usual_cut(ceil_div(16, task.bins // task.parameters.bins("w")))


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
    return task.plan(Canvas(gradient, task.reader, task.storage), _lines_cut(task))


# The schedule for many channels that lie apart: a canvas in scratch has them side by side.


def _staged_lanes(task: Task) -> int:
    return best_lanes(task.channels, _STAGED_LANES)


def _square(task: Task) -> int:
    return 0 if task.is_last else min(_staged_lanes(task), widest_square(task.target))


def _supports_staged(task: Task) -> bool:
    lie_apart = not task.is_last or task.layer.planes_each > 1
    if not lie_apart or task.layer.has_indices or task.channels < 2:
        return False
    last_band = (task.rows - 1) % task.cut(_staged_lanes(task)).rows + 1
    return last_band * task.row_cells >= _square(task)


def _staged_terms(task: Task) -> Terms:
    """The last block repeats some channels, and pixels are stored one number at a time."""
    lanes = _staged_lanes(task)
    staged = task.problem.dst.size * (lanes * ceil_div(task.channels, lanes) / task.channels)
    own = {"staged": staged, "scattered": staged * task.is_last}
    return task.terms(task.cut(lanes)) | _vector_terms(task, lanes) | own


def _plan_staged(task: Task) -> Plan:
    lanes = _staged_lanes(task)
    gradient = Spread(task.element, task.footprint, lanes)
    if not task.is_last and task.bins > 1:
        square = int(least(floor_power_of_two(task.bins), _square(task)))
        line = most(task.parameters.bins("w"), square) * lanes
        task.parameters.reserve("line", line * task.element.real.size)
        gradient = SpreadPlanes(task.element, task.footprint, lanes, square)
    storage = task.storage._replace(is_planar=False)
    return task.plan(StagedCanvas(gradient, task.reader, storage, lanes, _square(task)), task.cut(lanes))


SELECTOR = Selector[Task, Plan](
    "box_gradients",
    "poolkit.cpu.roi",
    (
        Schedule("bins", lambda task: True, _bins_terms, _plan_bins),
        Schedule(
            "wide_bins",
            lambda task: task.storage.can_spill,
            lambda task: _bins_terms(_widened(task)),
            lambda task: _plan_bins(_widened(task)),
        ),
        Schedule("lines", _supports_lines, _lines_terms, _plan_lines),
        Schedule("staged", _supports_staged, _staged_terms, _plan_staged),
    ),
)


def plans(problem: RoiBackward, region: Window, target: Target) -> list[Plan]:
    return [SELECTOR.plan(Task(problem, target), table_for(target))]
