"""The vectors, the unrolling and the tiles of the pixels schedule."""

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.tensor import strides_of
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.runs import Run, has_masks
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.pooling.layer import Layer, layer_parameters
from poolkit.cpu.pooling.ordered import OrderedExtreme
from poolkit.cpu.pooling.pixels import STREAMS, Interior, Pixels
from poolkit.cpu.runtime.job import SHARED_COST, Plan
from poolkit.ops.pooling.canonical import Stacks

_TILE_BYTES = 96 << 10
_PREFETCH_BYTES = 768
_NARROW_VECTORS = 2
_ENOUGH_ITEMS = 64
_WIDE_PIXEL_BYTES = 512
#: Of a pixel. Threads that read shorter parts fetch each other's cache lines. No vector is as long.
_LEAST_PART_BYTES = 384
#: Of totals. They are so short that with fewer, addresses and branches take half the instructions.
_NEON_REGISTERS = 8
_CROWDING_PIXEL_BYTES = 1024


def _interior(problem: Stacks, register: int, target: Target, masks: bool) -> Interior:
    columns, size, indexed = problem.columns, problem.src.dtype.itemsize, problem.has_indices
    channels = problem.box.c
    # Positions and wide windows make a long body, which compiles slowly and gains nothing.
    pixels = (4 if columns.stride < columns.extent else 2) // (1 + (indexed or problem.taps > 9))
    lanes = min(target.vector_bytes // size, 2 * register)
    if size == 4 and target.vector_bytes == 32 and not indexed:
        pixels, lanes = min(pixels, 3), 2 * lanes  # A whole cache line is used while it is there.
    if target.name == "neon" and not indexed:
        lanes = min(64 // size, _NEON_REGISTERS * register)  # A cache line, which loads in pairs.
    # Lifting a 16-bit cell costs more than fetching its total, so those repay it sooner.
    # With vectors a whole cache line wide, registers win for longer.
    wide = _WIDE_PIXEL_BYTES // (4 if size == 2 else 1) if target.vector_bytes < 64 else _CROWDING_PIXEL_BYTES
    slides = columns.stride == columns.dilation == 1 < columns.kernel
    carries = channels * size >= wide and slides and not indexed
    # Each wide pixel is a stream of its own, and many would crowd into one set of the cache.
    if channels * size >= _CROWDING_PIXEL_BYTES and not slides:
        pixels = 1
    return Interior(
        1 if carries else pixels, Run.of(channels, lanes, masks), carries, channels <= _NARROW_VECTORS * lanes
    )


def plan(problem: Stacks, target: Target, unrolled: bool, cost: int) -> Plan:
    rows, columns, corner, box = problem.rows, problem.columns, problem.corner, problem.box
    layer = Layer.of(problem, unrolled or not problem.placement.adaptive, rows.extent).ordered()
    size, stride = layer.element.size, strides_of(problem.src)
    adjacent, lines = box.c if stride.c == size else 1, box.n * box.d * box.h

    row_bytes = box.w * box.c * size * min(rows.kernel, rows.stride) * min(columns.kernel, columns.stride)
    parts = ceil_div(row_bytes, _TILE_BYTES)
    strips = max(min(parts, box.w // 8), 1)
    # Channels are cut only to give the threads enough items.
    lacking = ceil_div(_ENOUGH_ITEMS, lines * strips) if cost >= SHARED_COST and not unrolled else 1
    channel_parts = floor_power_of_two(min(parts // strips, adjacent * size // _LEAST_PART_BYTES, lacking))
    packed = all(strides_of(t).c == t.dtype.itemsize for t in problem.outputs)

    streams = not unrolled and adjacent * size >= _WIDE_PIXEL_BYTES
    if isinstance(layer.reducer, OrderedExtreme):
        streams &= problem.taps > STREAMS**2  # Its totals are dear to move through scratch.
    register, masks = max(target.vector_bytes // layer.total.size, 1), packed and has_masks(target)
    registers = _NEON_REGISTERS if target.name == "neon" else 2 if unrolled else 4
    run = Run.of(adjacent, registers * register, masks)
    interior = _interior(problem, register, target, masks) if unrolled else None

    slot_bytes = (ceil_div(box.c * layer.total.size, 64) | 1) * 64
    scratch = streams * 2 * (box.c + run.lanes) * layer.total.size
    step = (interior.pixels if interior else 1) * columns.stride * stride.w
    parameters = {
        **layer_parameters(problem),
        **tiles.share_parameters("strip", corner.w, box.w, strips),
        **tiles.share_parameters("channel", 0, box.c, channel_parts),
        "first_slice": corner.d,
        "depth": box.d,
        "first_row": corner.h,
        "height": box.h,
        "slot_bytes": slot_bytes,
        "ahead": ceil_div(_PREFETCH_BYTES, abs(step) or 1) * step,
    }
    if interior and interior.carries:
        scratch = columns.kernel * slot_bytes
    variant = Pixels(layer, run, packed, interior, streams)
    return Plan(variant, parameters, lines * strips * channel_parts, cost, scratch)
