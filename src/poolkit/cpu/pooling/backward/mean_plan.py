"""The tiles and passes of the backward pass of a mean."""

import math

from poolkit.core.integers import ceil_div, floor_power_of_two, round_up
from poolkit.core.sizes import clamp, least, where
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.runs import Run, has_masks, widest_within
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.pooling.backward.mean import Pass, Spreading
from poolkit.cpu.pooling.shared.axes import AXES, Steps, axis_parameters, covering_parameters, most_covering
from poolkit.cpu.reducers.base import STRETCH
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.canonical import as_dense, is_whole
from poolkit.ops.pooling.geometry import Axis
from poolkit.ops.pooling.problem import Pooling, PoolingBackward

_TILE_BYTES = 24 << 10
_LEAST_LINES = 8
_UNROLLED_TAPS = 5
_NARROW_VECTORS = 3
#: Loads from scratch are whole vectors.
_SLACK = 256


def _windows(axis: Axis, cells: int) -> int:
    """The most windows that cover so many cells."""
    spanned = ceil_div(cells * axis.out, axis.size) if axis.uneven else ceil_div(cells, axis.stride)
    return least(spanned + most_covering(axis), axis.out)


def _tile(axes: list[Axis], planes: int, channels: int, room: int, lanes: int) -> tuple[int, list[int]]:
    """The planes of a tile, and the number of tiles along each axis, for about ``room`` elements in one.

    Only the two outermost axes are cut, so that the last pass writes unbroken runs.
    """
    lengths = [axis.size for axis in axes]
    # What a pass works out for a short run must serve several lines, unless it only repeats one window.
    run = channels * math.prod(lengths if is_whole(axes[0]) else lengths[1:])
    fewest_planes = where(run <= _NARROW_VECTORS * lanes, _LEAST_LINES, 1)
    group = least(clamp(room // (channels * math.prod(lengths)), fewest_planes, planes), planes)
    for i, axis in enumerate(axes[:2]):
        others = group * channels * math.prod(lengths[:i] + lengths[i + 1 :])
        # Windows that two tiles share go through the earlier passes twice.
        fewest = where((most_covering(axis) > 1) | (len(axes) > 1), 4 * most_covering(axis), 1)
        if len(axes) > 1 and not i:  # Its windows are the lines of the inner passes.
            fewest = clamp(_LEAST_LINES * least(axis.stride, 4), fewest, axis.size)
        lengths[i] = least(clamp(room * (1 + i) // others, fewest, axis.size), axis.size)
    return group, [axis.size // length for axis, length in zip(axes, lengths, strict=True)]


def _across(axis: Axis, run: Run, narrow: bool) -> Pass:
    taps = most_covering(axis)
    if taps > STRETCH:
        return Pass(0, True, run, narrow, "queued")
    if axis.uneven:
        return Pass(2, True, run, narrow)
    return Pass(int(least(taps, _UNROLLED_TAPS)), bool(taps > _UNROLLED_TAPS), run, narrow)


def _passes(axes: list[Axis], channels: int, sides: list[int], lanes: int, target: Target) -> list[Pass]:
    """For the terms, and then for each axis of a tile with these sides. Its lines are of a few classes."""
    *outer, inner = axes
    line = sides[-1] * channels
    masks = has_masks(target)
    has_few_channels = 2 * channels <= lanes
    enlarges = has_few_channels and inner.uneven and inner.out > inner.size
    narrow = bool(enlarges or line <= _NARROW_VECTORS * lanes)
    pixel = Run.of(channels, lanes, masks)
    if not narrow:
        run = Run(lanes)
    elif enlarges or not has_few_channels:
        run = Run(lanes, True) if masks else pixel
    elif masks:
        run = Run(lanes if 2 * line > lanes else lanes // 2, True)
    else:
        run = Run(widest_within(line, lanes, max(lanes // 2, 1)))

    last = _across(inner, pixel, bool(channels <= _NARROW_VECTORS * lanes))
    if has_few_channels and channels < run.lanes and not enlarges and most_covering(inner) <= 2 * STRETCH:
        # A vector holds whole cells. Without masks they must fill it.
        cells = Run(run.lanes, masks or bool(channels != floor_power_of_two(channels)))
        repeats = not narrow and is_whole(inner)
        taps = 2 if inner.uneven else most_covering(inner)
        loops = bool(taps > _UNROLLED_TAPS)
        last = Pass(0 if loops else int(taps), loops, cells, True, "repeated" if repeats else "permuted")
    terms = Pass(1, False, Run(run.lanes, masks), narrow)
    passes = [_across(axis, run, narrow) for axis in outer]
    if len(outer) == 2 and narrow and 2 * line >= lanes and sides[1] > 1:
        # The runs of the outermost pass hold several lines.
        passes[0] = _across(outer[0], Run(lanes), False)
    return [terms, *passes, last]


def plan(problem: PoolingBackward, layer: Pooling, target: Target) -> Plan:
    element = Element(problem.dst.dtype)
    size = element.real.size
    lanes = target.vector_bytes // size
    axes, channels = as_dense(layer.axes, problem.pixel)
    names = AXES[-len(axes) :]
    plane_cells = channels * math.prod(axis.size for axis in axes)
    plane_windows = channels * math.prod(axis.out for axis in axes)
    planes = problem.dst.size // plane_cells
    group, parts = _tile(axes, planes, channels, _TILE_BYTES // size, lanes)
    shortest = [axis.size // count for axis, count in zip(axes, parts, strict=True)]
    longest = [axis.size // count + axis.size % count for axis, count in zip(axes, parts, strict=True)]
    windows = list(map(_windows, axes, longest))

    terms, *passes = _passes(axes, channels, shortest, lanes, target)
    divisors = tuple(Steps.of(layer, axis, False) for axis in axes) if layer.divisor_varies else None
    parameters = axis_parameters(layer, axes)
    used = (most_covering(axes[-1]) + 1) * channels * size
    # The next tile lies along the innermost axis that is cut, or else in the next planes.
    ahead = group * plane_cells
    terms_ahead = group * plane_windows
    for i, (name, axis) in enumerate(zip(names, axes, strict=True)):
        parameters |= covering_parameters(name, axis)
        parameters |= tiles.share_parameters(f"{name}_tile", 0, axis.size, parts[i])
        parameters[f"{name}_cells"] = cell_step = channels * math.prod(later.size for later in axes[i + 1 :])
        parameters[f"{name}_windows"] = step = channels * math.prod(later.out for later in axes[i + 1 :])
        ahead = where(parts[i] > 1, shortest[i] * cell_step, ahead)
        terms_ahead = where(parts[i] > 1, windows[i] * step, terms_ahead)
    for i in reversed(range(len(axes))):
        source = group * math.prod(windows[: i + 1]) * math.prod(longest[i + 1 :]) * channels
        parameters[f"{names[i]}_buffer"] = used = round_up(used + source * size + _SLACK, 64)
    queue = used + windows[-1] * channels * size + _SLACK
    queued = sum(
        (n + 2) * way.run.lanes for n, way in zip(windows, passes, strict=True) if way.way == "queued"
    )
    parameters |= {
        "channels": channels,
        "planes": planes,
        "group": group,
        "plane_cells": plane_cells,
        "plane_windows": plane_windows,
        "divisor": layer.divisor,
        "inner_taps": least(most_covering(axes[-1]), axes[-1].out),
        "pixels": passes[-1].run.lanes // channels,
        "weights": used,
        "queue": queue,
        "ahead": ahead * element.size,
        "terms_ahead": terms_ahead * element.size,
    }
    taps = sum(least(most_covering(axis), 2 * STRETCH) for axis in axes)
    cost = problem.src.nbytes + problem.dst.nbytes * (1 + taps // 4)
    variant = Spreading(element, divisors, terms, tuple(passes))
    return Plan(variant, parameters, ceil_div(planes, group) * math.prod(parts), cost, queue + queued * size)
