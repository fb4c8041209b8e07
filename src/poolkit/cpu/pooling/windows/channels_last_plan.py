"""The vectors, the unrolling and the tiles of the channels-last schedule."""

import math

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.selection import Schedule
from poolkit.core.sizes import clamp, least, most, where
from poolkit.core.tensor import strides_of
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.runs import Run, has_masks
from poolkit.cpu.pooling.shared.layer import FEW_CHANNELS, Layer, Task, are_packed, layer_parameters
from poolkit.cpu.pooling.windows.channels_last import STREAMS, ChannelsLast, Interior
from poolkit.cpu.pooling.windows.separable import plan as separable
from poolkit.cpu.reducers.base import STRETCH
from poolkit.cpu.reducers.state import Types
from poolkit.cpu.runtime.job import SHARED_COST, Plan

_TILE_BYTES = 96 << 10
_PREFETCH_BYTES = 768
_NARROW_VECTORS = 2
_ENOUGH_ITEMS = 64
_MOST_UNROLLED_TAPS = 16
_WIDE_PIXEL_BYTES = 512
_CROWDING_PIXEL_BYTES = 1024
#: Threads that read shorter parts of a pixel fetch each other's cache lines. No vector is as long.
_LEAST_PART_BYTES = 384
#: NEON's registers are so short that with fewer totals, addresses and branches take half the instructions.
_NEON_REGISTERS = 8


def _supports(task: Task) -> bool:
    """It is right for any layer, but adds floats in an order of its own, so few channels keep off it."""
    return bool(task.adjacent > FEW_CHANNELS) or not separable.SCHEDULE.supports(task)


def _is_unrolled(task: Task) -> bool:
    problem = task.problem
    return not problem.placement.adaptive and task.adjacent > 1 and problem.taps <= _MOST_UNROLLED_TAPS


def _interior(task: Task, layer: Layer, masks: bool) -> Interior:
    problem, target = task
    columns = problem.columns
    size = layer.element.size
    indexed = problem.has_indices
    channels = problem.box.c
    register = max(target.vector_bytes // layer.total.size, 1)
    pixels = 4 if columns.stride < columns.extent else 2
    if indexed or problem.taps > 9:
        pixels //= 2  # A long body compiles slowly, and gains nothing.
    lanes = min(target.vector_bytes // size, 2 * register)
    if size == 4 and target.vector_bytes == 32 and not indexed:
        pixels = min(pixels, 3)
        lanes *= 2  # A whole cache line is used while it is there.
    if target.name == "neon" and not indexed:
        lanes = min(64 // size, _NEON_REGISTERS * register)  # This is a cache line, which loads in pairs.
    # Lifting a 16-bit cell costs more than fetching its total, so such pixels repay carrying sooner.
    # With vectors a whole cache line wide, registers win for longer.
    wide = _WIDE_PIXEL_BYTES // (4 if size == 2 else 1) if target.vector_bytes < 64 else _CROWDING_PIXEL_BYTES
    slides = columns.stride == columns.dilation == 1 < columns.kernel
    carries = slides and not indexed and bool(channels * size >= wide)
    # Each wide pixel is a stream of its own, and many would crowd into one set of the cache.
    if carries or (not slides and channels * size >= _CROWDING_PIXEL_BYTES):
        pixels = 1
    return Interior(
        pixels, Run.of(channels, lanes, masks), carries, bool(channels <= _NARROW_VECTORS * lanes)
    )


def _streamed(task: Task, layer: Layer) -> Types | None:
    problem = task.problem
    if _is_unrolled(task) or task.adjacent * layer.element.size < _WIDE_PIXEL_BYTES:
        return None
    if layer.reducer.needs_order and problem.taps <= STREAMS**2:
        return None  # Its totals are dear to move through scratch.
    lasting = layer.reducer.lasting(layer.total)
    parts = problem.slices.kernel * problem.rows.kernel * ceil_div(problem.columns.kernel, STREAMS)
    return layer.total if lasting == layer.total or parts <= 2 * STRETCH else lasting


def _variant(task: Task) -> ChannelsLast:
    problem, target = task
    layer = Layer.of(task, problem.rows.extent).in_order()
    if target.general:
        return ChannelsLast(layer, Run(1), False, None, None)
    packed = are_packed(problem.outputs, "c")
    unrolled = _is_unrolled(task)
    streamed = _streamed(task, layer)
    masks = packed and has_masks(target) and not streamed
    registers = _NEON_REGISTERS if target.name == "neon" else 2 if unrolled else 4
    lanes = registers * max(target.vector_bytes // layer.total.size, 1)
    run = Run.of(least(task.adjacent, problem.box.c), lanes, masks)
    return ChannelsLast(layer, run, packed, _interior(task, layer, masks) if unrolled else None, streamed)


def plan(task: Task) -> Plan:
    problem = task.problem
    variant = _variant(task)
    interior = variant.interior
    corner = problem.corner
    box = problem.box
    pixel_bytes = box.c * variant.layer.element.size
    cost = task.work(every_tap=task.target.general or not task.adjacent > FEW_CHANNELS)

    lines = box.n * box.d * box.h
    new_cells = math.prod(least(axis.kernel, axis.stride) for axis in problem.axes[1:])
    parts = ceil_div(box.w * pixel_bytes * new_cells, _TILE_BYTES)
    strips = clamp(parts, 1, box.w // 8)
    channel_parts = 1
    if variant.run.lanes > 1 and not interior:
        # Channels are cut only to give the threads enough items.
        lacking = where(cost >= SHARED_COST, ceil_div(_ENOUGH_ITEMS, lines * strips), 1)
        channel_parts = floor_power_of_two(least(parts // strips, pixel_bytes // _LEAST_PART_BYTES, lacking))

    kept = variant.streamed or variant.layer.total
    # An odd number of cache lines keeps the slots in different sets.
    slot_bytes = (ceil_div((box.c + variant.run.lanes) * kept.widest, 64) | 1) * 64
    slots = problem.columns.kernel if interior and interior.carries else int(bool(variant.streamed))
    step = (interior.pixels if interior else 1) * problem.columns.stride * strides_of(problem.src).w
    parameters = {
        **layer_parameters(problem),
        **tiles.share_parameters("strip", corner.w, box.w, strips),
        **tiles.share_parameters("channel", 0, box.c, channel_parts),
        "first_slice": corner.d,
        "depth": box.d,
        "first_row": corner.h,
        "height": box.h,
        "slot_bytes": slot_bytes,
        "field_bytes": slots * slot_bytes,
        "ahead": ceil_div(_PREFETCH_BYTES, most(abs(step), 1)) * step,
    }
    return Plan(variant, parameters, lines * strips * channel_parts, cost, len(kept) * slots * slot_bytes)


def _terms(task: Task) -> dict[str, float]:
    """In vectors of states, but for the pixels. Windows at the border are never unrolled."""
    problem = task.problem
    columns = problem.columns
    pixels = problem.dst.size // task.adjacent
    vectors = ceil_div(task.adjacent * task.lane_bytes, task.target.vector_bytes)
    unrolled = 0
    if _is_unrolled(task):
        inner = (where(axis.before > 0, most(axis.out - 2, 0), axis.out) for axis in problem.axes)
        unrolled = pixels // math.prod(axis.out for axis in problem.axes) * math.prod(inner)
    looped = pixels - unrolled
    lines = problem.taps // columns.kernel
    return task.terms(
        loads=unrolled * vectors * lines * least(columns.kernel, columns.stride),
        combines=unrolled * vectors * columns.kernel,
        taps=looped * vectors * problem.taps,
        tap_steps=looped * problem.taps,
        loops=looped * lines * ceil_div(vectors, 4),
        results=pixels * vectors,
        pixels=looped,
    )


SCHEDULE = Schedule("channels_last", _supports, _terms, plan)
