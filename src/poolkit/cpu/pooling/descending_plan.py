"""Which layers the descending schedule takes, and the shape of its blocks and tiles."""

from poolkit.core.integers import ceil_div
from poolkit.core.tensor import strides_of
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.runs import ceil_power_of_two, has_masks
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.pooling.descending import Descending
from poolkit.cpu.pooling.layer import Layer, dense_channels, layer_parameters
from poolkit.cpu.pooling.ordered import OrderedExtreme
from poolkit.cpu.pooling.pieces import UNROLLED_TAPS, Pieces
from poolkit.cpu.pooling.reducers import FirstExtreme
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.canonical import Stacks

_TILE_BYTES = 12 << 10
_WIDEST_ROW_BYTES = 2048  # For windows that overlap, whose bands must be tall.
_MOST_KEPT = 24  # Registers that hold earlier rows.
_MOST_LOADS = 64  # For one row of a block's windows.
_MOST_TAPS = 48  # The same for an ordered maximum, which shuffles each tap.
_BAND_ROWS = 64


def plan(problem: Stacks, target: Target, cost: int) -> Plan | None:
    """None for a layer that does not fit. Floats add as in the separable schedule, so sizes may decide."""
    (slices, rows, columns), width = problem.axes, problem.box.w
    regular = problem.has_fixed_window and not (problem.dilated or problem.placement.border)
    if not (has_masks(target) and regular and (channels := dense_channels(problem))):
        return None
    spanned = rows.span(2 * _BAND_ROWS)
    layer = Layer.of(problem, True, spanned)
    # An ordered maximum goes through all of a slice again for each window that holds it.
    if columns.kernel <= UNROLLED_TAPS and slices.kernel <= slices.stride + 1:
        layer = layer.ordered()
    pieces, doubles = Pieces.of(columns, layer.reducer, slices.kernel * rows.kernel), layer.reducer.idempotent
    if (
        not (isinstance(layer.reducer, OrderedExtreme) or pieces.shuffles)
        or layer.total.bits > (32 if isinstance(layer.reducer, FirstExtreme) else 64)
        or columns.stride > 16
        or (rows.kernel > rows.stride and _row_bytes(problem, channels) > _WIDEST_ROW_BYTES)
        or (rows.kernel > UNROLLED_TAPS + 1 and not (doubles and rows.stride == 1))
        or (problem.has_indices and problem.positions(spanned) >= 2**31 - 1)
    ):
        return None
    if doubles and columns.stride == 1:
        pieces = Pieces.doubling(columns.kernel, layer.total)

    lanes = max(target.vector_bytes // layer.total.size, 16 if layer.element.size <= 4 else 8)
    lanes = min(lanes, max(ceil_power_of_two(columns.span(width) * channels), 8))
    capacity = _capacity(
        problem, layer, channels, lanes, ceil_div(lanes * layer.total.size, target.vector_bytes)
    )
    # A block that is mostly its neighbour's cells is not worth it.
    if capacity < min(width, ceil_div(columns.kernel, columns.stride)):
        return None
    block = ceil_div(width, ceil_div(width, capacity))
    spans = columns.span(block) * channels, block * channels
    # An odd few half vectors take less time than whole ones.
    halves = ceil_div(2 * spans[0], lanes)
    if lanes >= 16 and halves in (3, 5) and halves * max(rows.kernel - rows.stride, 1) <= _MOST_KEPT // 2:
        lanes //= 2
    store_lanes = min(lanes, max(ceil_power_of_two(spans[1]), lanes // 4))
    loads, stores = ceil_div(spans[0], lanes), ceil_div(spans[1], store_lanes)
    # As many windows as those vectors hold, which keeps more of the stores aligned.
    block = min(
        stores * store_lanes // channels, (loads * lanes // channels - columns.kernel) // columns.stride + 1
    )
    variant = Descending(layer, pieces, channels, lanes, loads, store_lanes, stores)
    parameters, items = _tiles(problem, channels, block)
    return Plan(variant, layer_parameters(problem) | parameters, items, cost)


def _capacity(problem: Stacks, layer: Layer, channels: int, lanes: int, registers: int) -> int:
    """The most windows in a row of a block, where a vector of totals takes so many registers."""
    slices, rows, columns = problem.axes
    kept, entering = max(rows.kernel - rows.stride, 0), slices.kernel * min(rows.kernel, rows.stride)
    if isinstance(layer.reducer, OrderedExtreme):
        stores = min(
            _MOST_KEPT // (registers * kept * slices.kernel or 1),
            _MOST_TAPS // (entering * columns.kernel),
            2,
        )
        return stores * lanes // channels
    loads = min(
        _MOST_KEPT // (registers * kept or 1),
        _MOST_LOADS // (registers**2 * entering),
        max(4 // registers, columns.stride),
    )
    return (loads * lanes // channels - columns.kernel) // columns.stride + 1


def _tiles(problem: Stacks, channels: int, block: int) -> tuple[dict[str, float], int]:
    """The parameters that cut the region into tiles, and their number."""
    (slices, rows, _), corner, box = problem.axes, problem.corner, problem.box
    early = (rows.kernel - 1) // rows.stride
    step_bytes = _row_bytes(problem, channels) * rows.stride * slices.stride
    strips = max(min(_row_bytes(problem, channels) // _TILE_BYTES, box.w // (4 * block)), 1)
    lines = _TILE_BYTES // step_bytes
    bands = max(box.h // min(max(lines, 8 * early, 1), _BAND_ROWS), 1)
    stacks, planes = max(box.d // max(lines // box.h, 1), 1), box.c // channels
    parameters: dict[str, float] = {
        **tiles.share_parameters("stack", corner.d, box.d, stacks),
        **tiles.share_parameters("band", corner.h, box.h, bands),
        **tiles.share_parameters("strip", corner.w, box.w, strips),
        "planes": planes,
        "block": block,
    }
    # The next tile lies along the innermost axis that is cut.
    tile, cut = (box.d // stacks, box.h // bands, box.w // strips), 2 if strips > 1 else int(bands > 1)
    steps, parts = tile[0] * tile[1] * ceil_div(tile[2], block), min(slices.kernel, slices.stride)
    for name, tensor in zip(("src", "dst", "idx"), problem.inputs + problem.outputs, strict=False):
        length = (
            tile[cut] * strides_of(tensor).spatial[cut] * (problem.axes[cut].stride if name == "src" else 1)
        )
        part = length // parts if name == "src" and not cut else length
        parameters |= {f"{name}_ahead": length, f"{name}_advance": part // steps}
        parameters[f"{name}_part"] = strides_of(tensor).d if cut else part
    return parameters, box.n * planes * stacks * bands * strips


def _row_bytes(problem: Stacks, channels: int) -> int:
    return problem.box.w * problem.columns.stride * channels * problem.src.dtype.itemsize
