"""Max unpooling on the CPU: the choice of schedule.

The quick schedules count on indices that point into their own windows, as those of a pooling layer do. If
any points elsewhere, a second kernel redoes the work in the input's row-major order.
"""

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.tensor import ORIGIN, Dims, is_channels_last, sizes_of, strides_of
from poolkit.core.window import Window, image_box
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import I64, U32, Type
from poolkit.cpu.runtime.job import Plan
from poolkit.cpu.unpooling import tiled
from poolkit.cpu.unpooling.rows import packed_run
from poolkit.cpu.unpooling.scatter import Banded, Ordered
from poolkit.ops.unpooling.problem import Unpooling

_TILE_BYTES = 16 << 10


def plans(problem: Unpooling, region: Window, target: Target) -> list[Plan]:
    corner, box = image_box(region, problem.dst)
    size, numbering, (src, indices) = sizes_of(problem.dst), problem.numbering, problem.inputs
    cell = Type("u", 8 * src.dtype.itemsize)
    index = I64 if indices.dtype.itemsize == 8 else U32
    parameters = {"fill": problem.fill, "count": numbering.count, "index_item": numbering.item}
    parameters |= {"index_channel": numbering.channel, "index_pixel": numbering.pixel}
    for name, tensor in (("src", src), ("idx", indices), ("dst", problem.dst)):
        parameters |= tiles.tensor_parameters(name, tensor, ORIGIN)
    for name, axis in (("rows", problem.rows), ("columns", problem.columns)):
        parameters |= {f"{name}_{key}": value for key, value in vars(axis).items()}
    for name, first, length, whole in zip(Dims._fields, corner, box, size, strict=True):
        parameters |= {f"first_{name}": first, f"last_{name}": first + length, f"size_{name}": whole}
    cost = problem.dst.nbytes + 2 * (src.nbytes + indices.nbytes)

    items, planes = {"tensor": (1, 1), "item": (box.n, 1)}.get(problem.space, (box.n, box.c))
    variant = Ordered(cell, index, problem.space, src.layout in ("NHWC", "HWC"))
    ordered = Plan(variant, parameters | {"planes": planes}, items * planes, cost)

    stride, channels_last = strides_of(problem.dst), is_channels_last(problem.dst)
    pixel_bytes = cell.size * (size.c if channels_last else 1)
    dense = (
        (size.w == 1 or stride.w == pixel_bytes)
        and (size.h == 1 or stride.h == size.w * pixel_bytes)
        and (not channels_last or stride.c == cell.size)
    )
    if box != size or not dense:
        return [ordered]
    if tiled.applies(problem):
        variant_in_vectors, planes = (
            tiled.variant(problem, cell, index, target),
            1 if channels_last else size.c,
        )
        return [
            Plan(
                variant_in_vectors, parameters | {"planes": planes}, size.n * planes * problem.rows.out, cost
            ),
            ordered,
        ]
    rows = problem.rows
    # Overlapping windows make neighbouring bands read the same input rows, so their bands are taller.
    least = 1 if rows.kernel <= rows.stride else 4 * ceil_div(rows.kernel, rows.stride)
    band_rows = max(_TILE_BYTES // (size.w * pixel_bytes * rows.stride), least) * rows.stride
    bands, planes = ceil_div(size.h + rows.before % rows.stride, band_rows), 1 if channels_last else size.c
    parameters |= {"planes": planes, "bands": bands, "band_rows": band_rows}
    parameters["output_per_input"] = problem.dst.nbytes // src.size
    lanes = min(floor_power_of_two(packed_run(problem)), 8)
    banded = Banded(cell, index, problem.space, channels_last, numbering.pixel, lanes)
    return [Plan(banded, parameters, size.n * planes * bands, cost), ordered]
