"""The tiles that ``pooling/blocks.cl`` stages through local memory."""

from dataclasses import dataclass

from poolkit.core.integers import ceil_div
from poolkit.core.tensor import Dims, is_channels_last, sizes_of, strides_of
from poolkit.gpu.common.planning import PACKET, Defines, Setting
from poolkit.ops.pooling.problem import Pooling

_STRIP_BYTES = 1024
_WAVE = 32
_LARGE_BLOCK = 32


@dataclass(frozen=True)
class Tile:
    height: int
    width: int
    groups: int
    work_group: int
    fixed: dict[str, int]
    sized: dict[str, int]
    passed: dict[str, int]

    def add_to(self, defines: Defines) -> None:
        defines.fixed(**self.fixed)
        defines.sized(**self.sized)
        defines.passed(**self.passed)


def _pitch(row_bytes: int, stride: int) -> int:
    """Room for a row, and equal to the global stride modulo 16 so that every row keeps its alignment."""
    return row_bytes + (stride - row_bytes) % PACKET


def choose_tile(
    problem: Pooling, corner: Dims, box: Dims, setting: Setting, block_rows: int, block_columns: int
) -> Tile | None:
    """None if the tensors are not laid out as runs of bytes, or if not even one block fits."""
    rows, columns, size = problem.rows, problem.columns, sizes_of(problem.src)
    src, dst = strides_of(problem.src), strides_of(problem.dst)
    itemsize, interleaved = problem.src.dtype.itemsize, is_channels_last(problem.src)
    channels = size.c if interleaved else 1
    pixel = channels * itemsize
    if interleaved:
        planes, src_plane, dst_plane = box.n, src.n, dst.n
        regular = box.c == size.c and src.c == dst.c == itemsize
    else:
        planes, (src_plane, dst_plane) = box.n * box.c, (src.c, dst.c) if size.c > 1 else (src.n, dst.n)
        regular = box.n == 1 or (
            box.c == size.c and (src.n, dst.n) == (size.c * src_plane, size.c * dst_plane)
        )
    if not regular or src.w != pixel or dst.w != pixel:
        return None

    limit = setting.traits.local_bytes - 4096
    budget = min(setting.knob("tile_kib", setting.family.tile_kib or 8, 64) << 10, limit)
    out_pixel = 0 if problem.has_indices else pixel
    dense_rows = (src.h, dst.h, box.w) == (size.w * pixel, columns.out * pixel, columns.out)
    row_runs = not dense_rows or rows.span(block_rows) * src.h + block_rows * box.w * out_pixel > budget
    width, src_pitch, dst_pitch = box.w, src.h, dst.h
    if row_runs:
        wanted = max(_STRIP_BYTES // (pixel * columns.stride * block_columns), 1) * block_columns
        width = min(ceil_div(box.w, ceil_div(box.w, wanted) * block_columns) * block_columns, box.w)
        src_pitch, dst_pitch = _pitch(columns.span(width) * pixel, src.h), _pitch(width * pixel, dst.h)

    def bytes_for(height: int) -> tuple[int, int]:
        return min(rows.span(height), size.h) * src_pitch, height * dst_pitch if out_pixel else 0

    per_row = rows.stride * src_pitch + bytes_for(1)[1]
    most = max((budget - (rows.extent - rows.stride) * src_pitch) // (per_row * block_rows), 1) * block_rows
    height = (
        box.h
        if sum(bytes_for(box.h)) <= budget
        else ceil_div(box.h, ceil_div(box.h, most) * block_rows) * block_rows
    )
    height = min(height, box.h)
    src_bytes, dst_bytes = bytes_for(height)
    if (
        src_bytes + dst_bytes > limit
        or max(size.h * src_pitch, rows.out * dst_pitch, src.w * size.w) >= 2**30
    ):
        return None

    blocks = ceil_div(height, block_rows) * ceil_div(width, block_columns) * channels
    work_group, tile_planes = setting.work_group(), 1
    if not row_runs and height == rows.out and (src_plane, dst_plane) == (size.h * src.h, height * dst.h):
        fitting = max(budget // (src_plane + dst_bytes), 1)
        if block_rows * block_columns >= _LARGE_BLOCK:  # An idle work-item would hold many registers.
            if fitting * blocks < _WAVE:
                fitting = max(min(2 * budget, limit) // (src_plane + dst_bytes), 1)
            work_group = setting.work_group(min(work_group, max(fitting * blocks // _WAVE, 1) * _WAVE))
        # Whole rounds of the group's work-items, so that few of them idle.
        tile_planes = max(
            range(ceil_div(fitting, 2), fitting + 1),
            key=lambda n: n * blocks / ceil_div(n * blocks, work_group),
        )
        src_bytes, dst_bytes = (tile_planes - 1) * src_plane + src_bytes, tile_planes * dst_bytes
    down, across = ceil_div(box.h, height), ceil_div(box.w, width)
    return Tile(
        height,
        width,
        ceil_div(planes, tile_planes) * down * across,
        work_group,
        fixed={
            "ROW_RUNS": row_runs,
            "PIXEL_CHANNELS": channels,
            "SOURCE_CAPACITY": ceil_div(src_bytes + PACKET, 1024) * 1024,
            "TARGET_CAPACITY": ceil_div(dst_bytes + PACKET, 1024) * 1024,
        },
        sized={
            "TILE_PLANES": tile_planes,
            "TILE_H": height,
            "TILE_W": width,
            "TILES_DOWN": down,
            "TILES_ACROSS": across,
            "SRC_PLANE": src_plane,
            "DST_PLANE": dst_plane,
            "SOURCE_PITCH": src_pitch,
            "TARGET_PITCH": dst_pitch,
        },
        passed={
            "PLANES": planes,
            "CHANNELS": size.c,
            "FIRST_PLANE": corner.n if interleaved else corner.n * size.c + corner.c,
            "SRC_START": corner.n * src.n + corner.c * src.c,
            "DST_START": corner.n * dst.n + corner.c * dst.c,
        },
    )
