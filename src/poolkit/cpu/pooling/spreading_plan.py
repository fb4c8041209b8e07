"""The tiles and passes of the backward pass of a mean."""

import math

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.runs import Run, ceil_power_of_two, has_masks
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.pooling.along import AXES, Steps, axis_parameters, covering_parameters
from poolkit.cpu.pooling.spreading import Pass, Spreading
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.canonical import is_still, is_whole
from poolkit.ops.pooling.geometry import Axis
from poolkit.ops.pooling.problem import PoolingBackward

_TILE_BYTES = 24 << 10
_LEAST_LINES = 8
_UNROLLED_TAPS = 5
_NARROW_VECTORS = 3
_SLACK = 256  # Loads from scratch are whole vectors.


def _simplified(problem: PoolingBackward) -> tuple[list[Axis], int]:
    """The axes that need a pass, and the elements in a cell. The tensors are dense, so the others merge."""
    axes, channels = list(problem.forward.axes), problem.pixel
    while len(axes) > 1 and is_still(axes[0]):
        del axes[0]
    while len(axes) > 1 and is_still(axes[-1]):
        channels *= axes.pop().size
    while len(axes) > 1 and is_whole(axes[-1]) and is_whole(axes[-2]):
        size = axes[-2].size * axes[-1].size
        axes[-2:] = [Axis(size, 1, size, size)]
    return axes, channels


def _taps(axis: Axis) -> int:
    """The most windows that cover a cell."""
    return min(
        ceil_div(axis.out, axis.size) + 1 if axis.uneven else ceil_div(axis.extent, axis.stride), axis.out
    )


def _windows(axis: Axis, cells: int) -> int:
    """The most windows that cover so many cells."""
    spanned = ceil_div(cells * axis.out, axis.size) if axis.uneven else ceil_div(cells, axis.stride)
    return min(spanned + _taps(axis), axis.out)


def _repeats(axis: Axis, channels: int, lanes: int) -> bool:
    """Whether a line is one window, and long enough for a loop of its own."""
    return is_whole(axis) and axis.size * channels > _NARROW_VECTORS * lanes


def _tile(axes: list[Axis], planes: int, channels: int, room: int, lanes: int) -> tuple[int, list[int]]:
    """The planes of a tile, and the number of tiles along each axis, for about ``room`` elements in one.

    Only the two outermost axes are cut, so that the last pass writes unbroken runs.
    """
    lengths = [axis.size for axis in axes]
    # What a pass works out for a short run must serve several.
    short = channels * math.prod(lengths[1:]) <= _NARROW_VECTORS * lanes and not _repeats(
        axes[0], channels, lanes
    )
    group = min(max(room // (channels * math.prod(lengths)), _LEAST_LINES if short else 1), planes)
    for i, axis in enumerate(axes[:2]):
        others = group * channels * math.prod(lengths) // lengths[i]
        # Windows that two tiles share go through the earlier passes twice.
        least = 4 * _taps(axis) if len(axes) > 1 or _taps(axis) > 1 else 1
        if len(axes) > 1 and not i:  # Its windows are the lines of the inner passes.
            least = max(least, _LEAST_LINES * min(axis.stride, 4))
        lengths[i] = min(max(room * (1 + i) // others, least), axis.size)
    return group, [axis.size // length for axis, length in zip(axes, lengths, strict=True)]


def _pass(axis: Axis, run: int, lanes: int, target: Target) -> Pass:
    taps = _taps(axis) if _taps(axis) <= _UNROLLED_TAPS else None
    return Pass(
        taps, Run.of(run, lanes if taps else 4 * lanes, has_masks(target)), run <= _NARROW_VECTORS * lanes
    )


def _permuting(axis: Axis, taps: int | None, channels: int, cells: int, lanes: int, target: Target) -> Pass:
    """A vector holds whole cells. Without masks it must fill its lanes, and fit the line."""
    masked = has_masks(target) or channels != floor_power_of_two(channels)
    width = (ceil_power_of_two if masked else floor_power_of_two)(cells * channels)
    return Pass(
        taps,
        Run(min(width, lanes), masked),
        True,
        "repeated" if _repeats(axis, channels, lanes) else "permuted",
    )


def plan(problem: PoolingBackward, target: Target) -> Plan:
    forward, element, (axes, channels) = problem.forward, Element(problem.dst.dtype), _simplified(problem)
    size, names, inner = element.real.size, AXES[-len(axes) :], axes[-1]
    lanes, plane_cells = target.vector_bytes // size, channels * math.prod(axis.size for axis in axes)
    planes, plane_windows = problem.dst.size // plane_cells, channels * math.prod(axis.out for axis in axes)
    group, parts = _tile(axes, planes, channels, _TILE_BYTES // size, lanes)
    shortest = [axis.size // count for axis, count in zip(axes, parts, strict=True)]
    longest = [axis.size // count + axis.size % count for axis, count in zip(axes, parts, strict=True)]
    windows = list(map(_windows, axes, longest))

    passes = [
        _pass(axis, channels * math.prod(shortest[i + 1 :]), lanes, target) for i, axis in enumerate(axes)
    ]
    if 2 * channels <= lanes and shortest[-1] > 1 and not (inner.uneven and inner.out > inner.size):
        passes[-1] = _permuting(inner, passes[-1].taps, channels, shortest[-1], lanes, target)
    line = windows[-1] * channels
    run = (
        Run(min(ceil_power_of_two(line), lanes), True)
        if has_masks(target) and line > 1
        else Run.of(line, lanes, False)
    )
    divisors = tuple(Steps.of(forward, axis, False) for axis in axes) if forward.divisor_varies else None
    variant = Spreading(element, divisors, Pass(1, run, line <= _NARROW_VECTORS * lanes), tuple(passes))

    parameters, used = axis_parameters(forward, axes), (_taps(inner) + 1) * channels * size
    for i in reversed(range(len(axes))):
        name, axis = names[i], axes[i]
        source = group * math.prod(windows[: i + 1]) * math.prod(longest[i + 1 :]) * channels
        used = ceil_div(used + source * size + _SLACK, 64) * 64
        parameters |= covering_parameters(name, axis) | tiles.share_parameters(
            f"{name}_tile", 0, axis.size, parts[i]
        )
        parameters[f"{name}_buffer"] = used
        parameters[f"{name}_cells"] = channels * math.prod(axis.size for axis in axes[i + 1 :])
        parameters[f"{name}_windows"] = channels * math.prod(axis.out for axis in axes[i + 1 :])
    # The next tile lies along the innermost axis that is cut, or else in the next planes.
    cut = [i for i, count in enumerate(parts) if count > 1][-1:]
    ahead = shortest[cut[0]] * parameters[f"{names[cut[0]]}_cells"] if cut else group * plane_cells
    terms_ahead = windows[cut[0]] * parameters[f"{names[cut[0]]}_windows"] if cut else group * plane_windows
    parameters |= {
        "channels": channels,
        "planes": planes,
        "group": group,
        "plane_cells": plane_cells,
        "plane_windows": plane_windows,
        "taps": forward.taps,
        "inner_taps": _taps(inner),
        "pixels": passes[-1].run.lanes // channels,
        "weights": used,
        "ahead": ahead * element.size,
        "terms_ahead": terms_ahead * element.size,
    }
    cost = problem.src.nbytes + problem.dst.nbytes * (1 + sum(map(_taps, axes)) // 4)
    items = ceil_div(planes, group) * math.prod(parts)
    return Plan(variant, parameters, items, cost, used + line * size + _SLACK)
