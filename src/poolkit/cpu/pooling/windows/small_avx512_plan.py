"""Which layers the schedule of small windows takes, and the shape of its blocks and tiles."""

import math

from poolkit.core.integers import ceil_div
from poolkit.core.selection import Schedule
from poolkit.core.sizes import clamp, least, most, where
from poolkit.core.tensor import strides_of
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.runs import ceil_power_of_two, has_masks
from poolkit.cpu.pooling.shared.layer import OPERANDS, Layer, Task, layer_parameters
from poolkit.cpu.pooling.shared.pieces import UNROLLED_TAPS, Pieces
from poolkit.cpu.pooling.windows.small_avx512 import ADVANCE_BITS, Body, SmallWindows
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.canonical import Stacks

_TILE_BYTES = 12 << 10
_BAND_ROWS = 64
#: The blocks of longer rows leave the first-level cache before their neighbours come.
_LONG_ROW_BYTES = 2048
_MOST_STRIDE = 16
#: The registers that hold earlier rows.
_MOST_KEPT = 24
#: The loads for one row of a block's windows.
_MOST_LOADS = 64
#: The taps for the same, of a reducer that needs them in order and so shuffles each.
_MOST_TAPS = 48
#: The most bodies in a kernel.
_BODIES = 5


def _layer(task: Task) -> Layer:
    slices, rows, columns = task.problem.axes
    layer = Layer.of(task, rows.span(2 * _BAND_ROWS))
    # A reducer that needs order goes through all of a slice again for each window that holds it.
    is_small = columns.kernel <= UNROLLED_TAPS and slices.kernel <= slices.stride + 1
    return layer.in_order() if is_small else layer


def _pieces(problem: Stacks, layer: Layer) -> Pieces:
    slices, rows, columns = problem.axes
    if layer.reducer.idempotent and columns.stride == 1:
        return Pieces.doubling(columns.kernel, layer.total)
    return Pieces.of(columns, layer.reducer, slices.kernel * rows.kernel)


def _supports(task: Task) -> bool:
    problem, target = task
    _, rows, columns = problem.axes
    if not has_masks(target) or problem.placement.adaptive or problem.placement.border or problem.dilated:
        return False
    if not task.dense_channels or columns.stride > _MOST_STRIDE:
        return False
    if problem.has_indices and problem.positions(rows.span(2 * _BAND_ROWS)) >= 2**31 - 1:
        return False
    layer = _layer(task)
    reducer = layer.reducer
    # A float sum over more rows would add in another order than in the separable schedule.
    keeps_order = rows.kernel <= UNROLLED_TAPS + 1 or (reducer.idempotent and rows.stride == 1)
    return (
        keeps_order
        and layer.total.size <= 8
        and (reducer.needs_order or _pieces(problem, layer).shuffles)
        and _capacity(task, layer) >= 1
    )


def _lanes(task: Task, layer: Layer) -> int:
    return max(task.target.vector_bytes // layer.total.widest, 16 if layer.element.size <= 4 else 8)


def _capacity(task: Task, layer: Layer) -> int:
    """The most windows in a row of a block."""
    slices, rows, columns = task.problem.axes
    lanes = _lanes(task, layer)
    registers = ceil_div(lanes * layer.total.size, task.target.vector_bytes)
    kept = registers * max(rows.kernel - rows.stride, 0)
    entering = slices.kernel * min(rows.kernel, rows.stride)
    if layer.reducer.needs_order:
        stores = min(_MOST_KEPT // (kept * slices.kernel or 1), _MOST_TAPS // (entering * columns.kernel), 2)
        return stores * lanes // task.dense_channels
    wanted = max(4 // registers, columns.stride)
    loads = min(_MOST_KEPT // (kept or 1), _MOST_LOADS // (registers**2 * entering), wanted)
    return _windows_in(task, loads * lanes)


def _windows_in(task: Task, elements: int) -> int:
    columns = task.problem.columns
    return (elements // task.dense_channels - columns.kernel) // columns.stride + 1


def _blocks(task: Task, layer: Layer) -> list[int]:
    """The windows in a row of each body, from the widest down."""
    widest = _capacity(task, layer)
    if layer.reducer.needs_order:  # Its time goes by the vectors of the output.
        return [widest >> halvings for halvings in range(widest.bit_length())]
    lanes = _lanes(task, layer)
    loads = ceil_div(task.problem.columns.span(widest) * task.dense_channels, lanes)
    elements = [quarters * lanes // 4 for quarters in (32, 16, 12, 8, 4, 2, 1) if quarters < 4 * loads]
    blocks = {_windows_in(task, count) for count in elements if count >= 8}
    return [widest, *sorted((block for block in blocks if 0 < block < widest), reverse=True)]


def _bodies(task: Task, layer: Layer) -> list[Body]:
    channels = task.dense_channels
    columns = task.problem.columns
    bodies = []
    for block in _blocks(task, layer)[:_BODIES]:
        span = columns.span(block) * channels
        lanes = min(_lanes(task, layer), max(ceil_power_of_two(span), 8))
        store_lanes = min(lanes, max(ceil_power_of_two(block * channels), lanes // 4))
        bodies.append(
            Body(block, lanes, ceil_div(span, lanes), store_lanes, ceil_div(block * channels, store_lanes))
        )
    return bodies


def _plan(task: Task) -> Plan:
    problem = task.problem
    layer = _layer(task)
    bodies = _bodies(task, layer)
    variant = SmallWindows(layer, _pieces(problem, layer), task.dense_channels, tuple(bodies))
    parameters, items = _tiles(problem, task.dense_channels, bodies[0].windows)
    return Plan(variant, layer_parameters(problem) | parameters, items, task.work())


def _tiles(problem: Stacks, channels: int, block: int) -> tuple[dict[str, float], int]:
    """The parameters that cut the region into tiles, and their number."""
    slices, rows, columns = problem.axes
    corner = problem.corner
    box = problem.box
    row_bytes = box.w * (columns.stride * channels * problem.src.dtype.itemsize)
    lines = _TILE_BYTES // (row_bytes * (rows.stride * slices.stride))
    # A band must be tall beside the rows that it reads before its first result.
    least_rows = clamp(8 * ((rows.kernel - 1) // rows.stride), 1, _BAND_ROWS)
    strips = most(least(row_bytes // _TILE_BYTES, box.w // (4 * block)), 1)
    bands = most(box.h // clamp(lines, least_rows, _BAND_ROWS), 1)
    stacks = most(box.d // most(lines // box.h, 1), 1)
    planes = box.c // channels
    parameters: dict[str, float] = {
        **tiles.share_parameters("stack", corner.d, box.d, stacks),
        **tiles.share_parameters("band", corner.h, box.h, bands),
        **tiles.share_parameters("strip", corner.w, box.w, strips),
        "planes": planes,
    }
    tile = box.d // stacks, box.h // bands, box.w // strips
    is_cut = (strips > 1) | (bands > 1)
    for name, tensor in zip(OPERANDS, problem.inputs + problem.outputs, strict=False):
        stride = strides_of(tensor)
        scales = [axis.stride if name == "src" else 1 for axis in problem.axes]
        deep, tall, wide = (
            n * step * scale for n, step, scale in zip(tile, stride.spatial, scales, strict=True)
        )
        # The next tile lies along the innermost axis that is cut.
        ahead = where(strips > 1, wide, where(bands > 1, tall, deep))
        streams = min(slices.kernel, slices.stride) if name == "src" else 1
        part = where(is_cut, ahead, ahead // streams) if streams > 1 else ahead
        parameters[f"{name}_ahead"] = ahead
        parameters[f"{name}_advance"] = (part << ADVANCE_BITS) // math.prod(tile)
        parameters[f"{name}_part"] = where(is_cut, stride.d, part)
    return parameters, box.n * planes * stacks * bands * strips


def _terms(task: Task) -> dict[str, float]:
    """In vectors, but for the steps down the blocks and the blocks themselves."""
    problem = task.problem
    slices, rows, columns = problem.axes
    layer = _layer(task)
    widest = _capacity(task, layer)
    channels = task.dense_channels
    planes = problem.dst.size // (channels * rows.out * columns.out)
    height = rows.out + (rows.kernel - 1) // rows.stride
    across = ceil_div(columns.out, widest)
    blocks = planes * across
    steps = blocks * height
    cells = columns.out * columns.stride + across * max(columns.kernel - columns.stride, 0)
    loads = planes * height * ceil_div(cells * channels * task.lane_bytes, 64)
    shuffles = loads * min(columns.kernel, UNROLLED_TAPS)
    results = planes * rows.out * ceil_div(columns.out * channels * task.lane_bytes, 64)
    return task.terms(
        lifts=loads * slices.kernel * rows.stride,
        loads=loads * slices.kernel * min(rows.kernel, rows.stride),
        rows=loads * min(rows.kernel, UNROLLED_TAPS),
        shuffles=shuffles,
        results=results,
        cut_results=results * (across > 1),
        dense_shuffles=shuffles * (columns.stride == 1),
        strided_shuffles=shuffles * (columns.stride > 1),
        channel_shuffles=loads * columns.kernel.bit_length() * (channels > 1),
        levels=loads * columns.kernel.bit_length(),
        padded_steps=steps * problem.may_leave_input,
        row_loads=steps * slices.kernel * min(rows.kernel, rows.stride),
        steps=steps,
        blocks=blocks,
        strided=problem.src.nbytes * (columns.size * channels * layer.element.size > _LONG_ROW_BYTES),
    )


SCHEDULE = Schedule("small_avx512", _supports, _terms, _plan)
