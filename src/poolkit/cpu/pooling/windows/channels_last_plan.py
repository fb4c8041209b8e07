"""The vectors, the unrolling and the tiles of the channels-last schedule."""

import math

from poolkit.core.integers import ceil_div, floor_power_of_two, round_up
from poolkit.core.selection import Schedule
from poolkit.core.sizes import clamp, least, most, where
from poolkit.core.tensor import strides_of
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.runs import Run, has_masks
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.pooling.shared.layer import FEW_CHANNELS, Layer, Task, are_packed, layer_parameters
from poolkit.cpu.pooling.windows.channels_last import STREAMS, ChannelsLast, Interior
from poolkit.cpu.pooling.windows.separable import plan as separable
from poolkit.cpu.reducers.base import STRETCH
from poolkit.cpu.reducers.state import Types
from poolkit.cpu.runtime.job import SHARED_COST, Plan

_TILE_BYTES = 96 << 10
#: How far ahead an unrolled window prefetches. Loops go through memory faster, and look further.
_PREFETCH_BYTES = 1024
#: Under unrolled windows, the processor's own prefetcher does as well on longer pixels.
_PREFETCHED_PIXEL_BYTES = 320
_ENOUGH_ITEMS = 64
_FEW_PIXELS = 16
_MOST_UNROLLED_TAPS = 25
_WIDE_PIXEL_BYTES = 512
#: A window of more bytes than this leaves the first cache.
_LARGE_WINDOW_BYTES = 64 << 10
#: A smaller window's positions are not worth moving through scratch, and on Arm neither are its totals.
_LEAST_STREAMED_TAPS = 64
#: Threads that read shorter parts of a pixel fetch each other's cache lines. No vector is as long.
_LEAST_PART_BYTES = 384


def _supports(task: Task) -> bool:
    """It is right for any layer, but adds floats in an order of its own, so few channels keep off it."""
    return bool(task.adjacent > FEW_CHANNELS) or not separable.SCHEDULE.supports(task)


def is_preferred(task: Task) -> bool:
    """The costs were fitted on x86. On Arm, a pass through scratch repays only large windows that overlap."""
    problem, target = task
    is_apart = problem.placement.adaptive or all(axis.kernel <= axis.stride for axis in problem.axes)
    if target.is_x86:  # The odd tiny image, under windows of its whole width, does not repay a second kernel.
        suits = problem.placement.adaptive and (problem.columns.out == 1) & (problem.taps <= _FEW_PIXELS)
    else:
        suits = is_apart or problem.taps <= 9
    return bool(suits) and task.adjacent >= target.vector_bytes // 2


def _arm_registers(target: Target) -> int:
    """Those of a loop's totals. With fewer, addresses and branches take half the instructions."""
    return 2 if target.name == "thumb" else 8


def _is_unrolled(task: Task) -> bool:
    problem = task.problem
    return not problem.placement.adaptive and task.adjacent > 1 and problem.taps <= _MOST_UNROLLED_TAPS


def _block(task: Task) -> tuple[int, int]:
    """The rows and the pixels of windows that are done together. A long body compiles slowly."""
    problem, target = task
    rows = 2 if problem.rows.kernel > problem.rows.stride and not problem.has_indices else 1
    overlaps = problem.columns.stride < problem.columns.extent
    if not target.is_x86:
        is_light = not problem.has_indices and problem.taps <= 9
        if is_light and rows > 1 and problem.rows.stride == problem.columns.stride == 1:
            return 3, 3
        return 1, (4 if overlaps else 2) // (1 if is_light else 2)
    if problem.has_indices:
        return 1, 2 if overlaps else 1
    is_line = problem.taps == problem.columns.kernel
    if is_line or target.vector_bytes < 64 or problem.src.dtype.itemsize < task.lane_bytes:
        return rows, 4 // rows if overlaps else 2
    # Memory bounds vectors that are a whole cache line and need no lifting, so only a deep overlap repays
    # the further streams of a block.
    kernel, stride = problem.rows.kernel, problem.rows.stride
    if kernel - stride >= 2 and kernel >= 2 * stride:
        return 3, 3 if kernel >= 4 * stride else 2
    return (1, 1 + overlaps) if problem.taps > 9 else (rows, 1)


def _interior(task: Task, layer: Layer, masks: bool) -> Interior:
    problem, target = task
    size = layer.element.size
    register = max(target.vector_bytes // layer.total.size, 1)
    lanes = min(target.vector_bytes // size, 2 * register)
    if size == 4 and target.vector_bytes == 32 and not problem.has_indices:
        lanes *= 2  # A whole cache line is used while it is there.
    rows, pixels = _block(task)
    if not target.is_x86 and not problem.has_indices:
        lanes = register * _arm_registers(target) // (4 if rows > 1 else 2)
    channels = problem.box.c
    if masks and not problem.has_indices and channels <= 2 * register:
        lanes = 2 * register  # A loop over so few channels costs as much as their loads.
    return Interior(rows, pixels, Run.of(channels, lanes, masks), bool(channels <= lanes))


def _is_long_run(task: Task) -> bool:
    """Whether a window is whole rows of short pixels, too many to be read twice."""
    problem = task.problem
    pixel_bytes = task.adjacent * problem.src.dtype.itemsize
    if not task.target.is_x86 or not problem.placement.adaptive or pixel_bytes >= _WIDE_PIXEL_BYTES:
        return False
    return bool((problem.columns.out == 1) & (problem.taps * pixel_bytes > _LARGE_WINDOW_BYTES))


def _streamed(task: Task, layer: Layer, lanes: int) -> Types | None:
    """Otherwise a window takes a pass for each so many ``lanes`` of a pixel."""
    problem = task.problem
    is_wide = task.adjacent * layer.element.size >= _WIDE_PIXEL_BYTES
    if _is_unrolled(task) or not (is_wide or (task.adjacent > lanes and _is_long_run(task))):
        return None
    if (layer.reducer.needs_order or not task.target.is_x86) and problem.taps <= _LEAST_STREAMED_TAPS:
        return None
    lasting = layer.reducer.lasting(layer.total)
    parts = problem.slices.kernel * problem.rows.kernel * ceil_div(problem.columns.kernel, STREAMS)
    return layer.total if lasting == layer.total or (is_wide and parts <= 2 * STRETCH) else lasting


def _variant(task: Task) -> ChannelsLast:
    problem, target = task
    layer = Layer.of(task, problem.rows.extent).in_order()
    if target.general:
        return ChannelsLast(layer, Run(1), False, None, None)
    packed = are_packed(problem.outputs, "c")
    unrolled = _is_unrolled(task)
    registers = _arm_registers(target) if not target.is_x86 else 2 if unrolled else 4
    lanes = registers * max(target.vector_bytes // layer.total.size, 1)
    streamed = _streamed(task, layer, lanes)
    masks = packed and has_masks(target) and not streamed
    channels = least(task.adjacent, problem.box.c)
    if target.is_x86 and not unrolled and lanes < channels < 4 * lanes and 0 < channels % lanes <= lanes // 2:
        lanes //= 2  # The last vector would mostly repeat its neighbour.
    run = Run.of(channels, lanes, masks)
    if unrolled:
        prefetches = bool(problem.box.c * layer.element.size <= _PREFETCHED_PIXEL_BYTES)
        return ChannelsLast(layer, run, packed, _interior(task, layer, masks), None, prefetches)
    prefetches = layer.element.size >= 4 and run.lanes > 1 and not problem.has_indices and _is_long_run(task)
    return ChannelsLast(layer, run, packed, None, streamed, prefetches)


def plan(task: Task) -> Plan:
    problem = task.problem
    variant = _variant(task)
    interior = variant.interior
    corner = problem.corner
    box = problem.box
    pixel_bytes = box.c * variant.layer.element.size
    cost = task.work(every_tap=task.target.general or not task.adjacent > FEW_CHANNELS)

    bands = most(box.h // interior.rows, 1) if interior else box.h
    lines = box.n * box.d * bands
    new_cells = math.prod(least(axis.kernel, axis.stride) for axis in problem.axes[1:])
    parts = ceil_div(box.w * pixel_bytes * new_cells, _TILE_BYTES)
    strips = clamp(parts, 1, box.w // 8)
    channel_parts = 1
    if variant.run.lanes > 1 and not interior:
        # Channels are cut only to give the threads enough items.
        lacking = where(cost >= SHARED_COST, ceil_div(_ENOUGH_ITEMS, lines * strips), 1)
        channel_parts = floor_power_of_two(least(parts // strips, pixel_bytes // _LEAST_PART_BYTES, lacking))

    kept = variant.streamed or variant.layer.total
    field_bytes = round_up((box.c + variant.run.lanes) * kept.widest, 64) if variant.streamed else 0
    step = (interior.pixels if interior else 1) * problem.columns.stride * strides_of(problem.src).w
    ahead = _PREFETCH_BYTES * (8 if variant.streamed else 1 if interior else 2)
    parameters = {
        **layer_parameters(problem),
        **tiles.share_parameters("strip", corner.w, box.w, strips),
        **tiles.share_parameters("channel", 0, box.c, channel_parts),
        "first_slice": corner.d,
        "depth": box.d,
        **tiles.share_parameters("band", corner.h, box.h, bands),
        "channels": box.c,
        "field_bytes": field_bytes,
        "ahead": ceil_div(ahead, most(abs(step), 1)) * step,
    }
    return Plan(variant, parameters, lines * strips * channel_parts, cost, len(kept) * field_bytes)


def _terms(task: Task) -> dict[str, float]:
    """In vectors of states, but for the pixels."""
    problem = task.problem
    columns = problem.columns
    pixels = problem.dst.size // task.adjacent
    vectors = ceil_div(task.adjacent * task.lane_bytes, task.target.vector_bytes)
    unrolled = border = loads = 0
    if _is_unrolled(task):
        inner = (where(axis.before > 0, most(axis.out - 2, 0), axis.out) for axis in problem.axes)
        unrolled = pixels // math.prod(axis.out for axis in problem.axes) * math.prod(inner)
        border = pixels - unrolled
        rows, width = _block(task)
        loads = problem.slices.kernel * problem.rows.span(rows) * columns.span(width) // (rows * width)
    looped = pixels - unrolled - border
    lines = problem.taps // columns.kernel
    every_load = (unrolled * loads + (border + looped) * problem.taps) * vectors
    return task.terms(
        lifts=every_load,
        odd_loads=every_load * task.is_odd,
        streams=problem.src.nbytes * least(lines, 8),
        loads=unrolled * vectors * loads,
        combines=unrolled * vectors * problem.taps,
        border=border * vectors * problem.taps,
        taps=looped * vectors * problem.taps,
        tap_steps=looped * problem.taps,
        loops=looped * lines * ceil_div(vectors, 4),
        results=pixels * vectors,
        pixels=looped + border,
        unrolled_pixels=unrolled,
        adaptive_pixels=looped * problem.placement.adaptive,
        narrow_taps=pixels * problem.taps * (task.adjacent * task.lane_bytes < task.target.vector_bytes),
        rows=pixels // columns.out,
        overlapping_rows=pixels // columns.out * (problem.rows.kernel > problem.rows.stride),
    )


SCHEDULE = Schedule("channels_last", _supports, _terms, plan)
