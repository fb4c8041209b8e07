"""Plans the forward pass of every ROI operator, on one of three schedules."""

import math
from dataclasses import replace

from poolkit.core.dtypes import is_float
from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.selection import Schedule, Selector, Terms
from poolkit.core.sizes import clamp, isqrt, least, most, where
from poolkit.core.tensor import is_channels_last
from poolkit.core.window import Window, image_box
from poolkit.gpu.common.planning import WAVE, Planner, Setting
from poolkit.gpu.roi.boxes import Lanes, box_bytes, choose_lanes, sampling_ratio, takes_maximum
from poolkit.gpu.roi.forward.task import Task
from poolkit.gpu.runtime.step import Step
from poolkit.ops.roi.problem import UPRIGHT, RoiAlign, RoiProblem, RoiPyramid

#: The knob ``staged`` is the number of a schedule in `SELECTOR`.
_SEARCH = {
    "staged": (0, 1, 2),
    "packet_bytes": (4, 8, 16),
    "cells_together": (4, 8, 16, 32),
    "cells_each": (1, 2, 4, 8, 16, 32),
    "chunk": (4, 16, 64, 256, 1024),
    "tile_kib": (16, 24, 32, 44),
    "work_group": (32, 64, 128, 256, 512),
}
#: At least the size of any ``Total``.
_TOTAL_BYTES = 128
#: The work-items of ``staged.cl`` that keep a compute unit busy.
_BUSY_ITEMS = 1024
#: The cells of channels in a group of ``patches.cl``.
_CELLS_EACH = 8


def _terms(task: Task, groups: int) -> dict[str, float]:
    """A plan sees no box. It counts on bins of a few cells, and on some that follow the map's size."""
    results = task.problem.dst.size
    reads = results * isqrt(task.largest_bin)
    in_a_group = {"results_each": results / groups, "reads_each": reads / groups}
    return {"launches": 1, "groups": groups, "results": results, "reads": reads} | in_a_group


def _direct(task: Task) -> Step:
    problem, setting, bins = task.problem, task.setting, task.bins
    channels_last = is_channels_last(problem.src)
    lanes = choose_lanes(
        task.box.c, task.most_lanes, min(task.packets()), problem.src.dtype.itemsize, channels_last
    )
    cells = ceil_div(bins.c, task.most_lanes)
    by_lines = not channels_last or cells == 1
    box_items = cells * math.prod(bins.spatial)
    unit_items = most(box_items * bins.n // setting.traits.compute_units, 1)  # For each compute unit.

    largest = task.largest_bin
    terms_each = 4 if isinstance(problem, RoiAlign) else 8
    is_ordered = (
        isinstance(problem, RoiAlign) and not takes_maximum(problem) and not is_float(problem.src.dtype)
    )
    is_small = sampling_ratio(problem) > 0 and largest <= 2 * terms_each
    has_teams = setting.family.team > 1 and not is_ordered and not is_small
    # A group is no larger than a box's items can use, unless the boxes are too few to fill the device.
    usual = setting.family.work_group
    useful = clamp(box_items * (16 if has_teams else 2) - 1, WAVE, usual)
    work_group = setting.work_group(2 * usual if has_teams and unit_items < 16 else useful)
    work_group = floor_power_of_two(min(work_group, setting.traits.local_bytes // _TOTAL_BYTES))
    widest_team = min(setting.family.team, work_group if by_lines else work_group // min(cells, 8))
    team = floor_power_of_two(
        where(largest > 2 * terms_each, least(largest // 2, widest_team), 1) if has_teams else 1
    )

    # Chunks are short enough to fill the device and to cut up the largest box, until groups cost too much.
    longest = floor_power_of_two(clamp(unit_items // 16, work_group, 8 * work_group))
    chunk = least(unit_items // 16, most(work_group * 256 // largest, unit_items // 128), longest)
    chunk = floor_power_of_two(setting.knob("chunk", chunk, 1 << 16, work_group // team))

    widest = 1 if by_lines else setting.knob("cells_together", 32 if lanes.interleaved else 16, 256)
    together = ceil_div(lanes.cells, ceil_div(lanes.cells, widest))
    items = ceil_div(lanes.cells, together) * together * math.prod(task.box.spatial)
    defines = task.defines(lanes)
    defines.fixed(HAS_TEAMS=has_teams, BY_LINES=by_lines, TOGETHER=together, TERMS_EACH=terms_each)
    defines.passed(TEAM=team, ITEMS=items, BOX_ITEMS=min(box_items, work_group))
    defines.passed(LEAST_CHUNK=chunk, MOST_CHUNK=most(chunk, longest))
    return task.step("direct", defines, task.box.n * ceil_div(items, chunk), work_group)


def _has_planes(task: Task) -> bool:
    """Whether local memory is worth filling with parts of the map's planes."""
    problem = task.problem
    is_flat = len(problem.info.output_size) == 2 and not problem.info.position_sensitive
    return is_flat and task.setting.family.tile_kib > 0 and not is_channels_last(problem.src)


def _staged_group(setting: Setting) -> int:
    return setting.work_group((4 if setting.traits.spare_local_bytes else 2) * setting.family.work_group)


def _staged_room(task: Task) -> int:
    """The local memory that the list of boxes leaves."""
    traits = task.setting.traits
    listed = (box_bytes(task.problem) + 4) * _staged_group(task.setting)
    return (traits.local_bytes + traits.spare_local_bytes - listed - 512) // 16 * 16


def _staged_lanes(task: Task, channels: int) -> Lanes:
    return Lanes(channels, floor_power_of_two(min(task.most_lanes, channels)))


def _staged_bytes(task: Task, channels: int) -> int:
    return task.size.h * task.size.w * _staged_lanes(task, channels).width * task.problem.src.dtype.itemsize


def _can_stage(task: Task) -> bool:
    is_one_map = len(task.problem.inputs) == 2
    return _has_planes(task) and is_one_map and _staged_bytes(task, task.bins.c) <= _staged_room(task)


def _staged_shares(task: Task, cells: int) -> int:
    """Few planes would leave the device idle. Groups then share the boxes, while each repays its copy."""
    setting, problem = task.setting, task.problem
    lacking = _BUSY_ITEMS * setting.traits.compute_units // (_staged_group(setting) * task.size.n * cells)
    return most(least(lacking, 2 * problem.dst.size // problem.src.size, task.bins.n), 1)


def _staged(task: Task) -> Step:
    lanes = _staged_lanes(task, task.box.c)
    shares = _staged_shares(task, lanes.cells)
    defines = task.defines(lanes)
    defines.passed(SHARES=shares)
    defines.divisor(WIDTH=task.size.w)
    groups = task.size.n * lanes.cells * shares
    step = task.step("staged", defines, groups, _staged_group(task.setting), _staged_room(task))
    return replace(step, local_bytes=_staged_bytes(task, task.box.c))


def _staged_terms(task: Task) -> Terms:
    """It gains least with many bins, few channels, or large planes, which leave room for few groups."""
    bins, results = task.bins, task.problem.dst.size
    cells = _staged_lanes(task, bins.c).cells
    shares = _staged_shares(task, cells)
    losses = {"planes": results * task.size.h * task.size.w, "bins": results * bins.h * bins.w}
    losses |= {"pixels": results // bins.c, "copied": task.problem.src.size * shares}
    return _terms(task, task.size.n * cells * shares) | losses


def _can_patch(task: Task) -> bool:
    problem = task.problem
    is_plain = isinstance(problem, RoiAlign) and problem.columns == UPRIGHT and not takes_maximum(problem)
    return is_plain and _has_planes(task)


def _patches(task: Task) -> Step:
    setting = task.setting
    lanes = Lanes(task.box.c, floor_power_of_two(min(task.most_lanes, task.box.c, 4)))
    each = setting.knob("cells_each", _CELLS_EACH, lanes.cells)
    kib = setting.knob("tile_kib", setting.family.tile_kib, 44)
    defines = task.defines(lanes)
    defines.fixed(MAP_CAPACITY=min(kib << 10, setting.traits.local_bytes - 1024), CELLS_EACH=each)
    return task.step("patches", defines, task.box.n * ceil_div(lanes.cells, each), setting.work_group())


def _patches_terms(task: Task) -> Terms:
    """One work-item sums a column of a patch, for all the rows of bins."""
    bins = task.bins
    groups = bins.n * ceil_div(bins.c, 4 * _CELLS_EACH)
    return _terms(task, groups) | {"heights": task.problem.dst.size * bins.h}


SELECTOR = Selector(
    "roi",
    "poolkit.gpu.roi",
    (
        Schedule("direct", lambda task: True, lambda task: _terms(task, task.bins.n), _direct),
        Schedule("staged", _can_stage, _staged_terms, _staged),
        Schedule("patches", _can_patch, _patches_terms, _patches),
    ),
)


def steps(problem: RoiProblem, region: Window, setting: Setting) -> list[Step]:
    task = Task(problem, *image_box(region, problem.dst), setting)
    tuned = {number: schedule.name for number, schedule in enumerate(SELECTOR.schedules)}
    # A detector's boxes are at times so few that `_direct` is quicker, but never by what its compiling takes.
    usual = "patches" if isinstance(problem, RoiPyramid) else None
    return [SELECTOR.plan(task, "h100", tuned.get(setting.knobs.get("staged", -1), usual))]


PLANNER = Planner(steps, _SEARCH)
