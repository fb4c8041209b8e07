"""The schedule of the ROI operators: boxes, then bins, with vectors along the channels.

A channels-first map is transposed into scratch one block of channels at a time, which all its boxes then
share; the results of a box are transposed back. An operator supplies the arithmetic as a `Method`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.tensor import ORIGIN, Dims, TensorInfo, sizes_of, strides_of
from poolkit.core.window import Window, image_box
from poolkit.cpu.codegen import rounding, tiles
from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import F32, F64, I64, Type, Value, transpose
from poolkit.cpu.runtime.job import Plan
from poolkit.cpu.runtime.status import INVALID
from poolkit.ops.roi.problem import FARTHEST, RoiPoolingInfo, RoiProblem

_SQUARE = 8
_STAGED_BYTES = 8 << 20
_BAND_BYTES = 2 << 20
_ENOUGH_ITEMS = 32
_BOXES_PER_ITEM = 4


class Side(NamedTuple):
    """One axis of a box and of the map under it."""

    near: Value
    far: Value
    bins: Value
    size: Value
    step_bytes: Value
    table: Pointer


def scaled(b: KernelBuilder, coordinate: Value) -> Value:
    return (coordinate * b.float32("scale").to(coordinate.type)).clamp(-FARTHEST, FARTHEST)


def read_box(b: KernelBuilder, rois: Element, box: Value, real: Type) -> tuple[Value, list[Value]]:
    """A box's image and corners. An invalid one sets the status, and lies far off image 0."""
    row = b.arrays[1] + box * b["rois_row"]
    stored = [(row + b["rois_column"] * i).load(rois.stored) for i in range(5)]
    exact = F64 if real == F64 else rois.real
    batch, *corners = (rois.widen(b, n).to(exact) if rois.is_float else n.to(exact) for n in stored)
    image = batch.clamp(0, (b["images"] - 1).to(exact)).to(I64)
    valid = image.to(exact).eq(batch) if rois.is_float else stored[0].to(I64).within(b["images"])
    for corner in corners:
        valid &= (corner - corner).eq(0)
    b.result.set(b.result | valid.select(b.word(0), INVALID))
    largest = 3.4028234663852886e38 if real == F32 else 1e300
    return valid.select(image, 0), [
        valid.select(c.to(real).clamp(-largest, largest), -largest) for c in corners
    ]


@dataclass(frozen=True)
class Method(ABC):
    element: Element

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    def coordinates(self) -> Type:
        return F32

    @property
    def accumulator_size(self) -> int:
        return self.element.size

    @abstractmethod
    def table_bytes(self, bins: int, size: int) -> int: ...

    @abstractmethod
    def write_table(self, b: KernelBuilder, side: Side) -> None:
        """Work out, once for a box, what its bins need along one axis."""

    def conclude(self, b: KernelBuilder) -> None:  # noqa: B027
        """The last thing that the kernel does."""

    def prepare(self, b: KernelBuilder, stored: Value) -> Value:
        """Work that can be done on a cell once, however many bins read it."""
        return stored

    @abstractmethod
    def bin(
        self, b: KernelBuilder, sides: list[Side], at: list[Value], lanes: int, read: Callable[[Value], Value]
    ) -> list[Value]:
        """One bin's stored result, and any indices. ``read`` gives the prepared cell at a byte offset."""


@dataclass(frozen=True)
class Boxes:
    method: Method
    rois: Element
    lanes: int
    source: str
    """``packed`` along the channels, ``staged`` through a transpose, or ``strided``."""
    target: str

    @property
    def name(self) -> str:
        return f"{self.method.name}_{self.source}"

    @property
    def whole_pixels(self) -> bool:
        """Whether a bin does all its channels before the next bin starts."""
        return self.source == self.target == "packed"

    def build(self, b: KernelBuilder) -> None:
        staged, ready = self.source == "staged", b.variable(-1)
        for group, block, band, run in b.items(b["blocks"], b["bands"], b["run_parts"]):
            c = (block * self.lanes).min(b["channels"] - self.lanes)
            for box, image, corners in self._boxes(b, group, band, run):
                if staged:
                    with b.when(ready.ne(image * b["blocks"] + block)):
                        self._stage(b, image, c)
                        ready.set(image * b["blocks"] + block)
                self._pool(b, box, image, c, corners)
        self.method.conclude(b)

    def _boxes(
        self, b: KernelBuilder, group: Value, band: Value, run: Value
    ) -> Iterator[tuple[Value, Value, list[Value]]]:
        """Those of a run that are on image ``group`` and start in ``band``; all of them if unsorted."""
        unsorted, real = b["unsorted"].ne(0), self.method.coordinates
        for box in b.range(*tiles.share(b, "run", run)):
            # Invalid boxes count as image 0. For other images, one number rules most boxes out.
            batch = self.rois.widen(b, (b.arrays[1] + box * b["rois_row"]).load(self.rois.stored))
            with b.when(group.eq(0) | batch.eq(group.to(batch.type))):
                image, corners = read_box(b, self.rois, box, real)
                height = scaled(b, corners[1]) * b.float32("bands_per_row").to(real)
                with b.when(
                    unsorted | (image.eq(group) & band.eq(height.clamp(0, (b["bands"] - 1).to(real)).to(I64)))
                ):
                    yield box, image, corners

    def _stage(self, b: KernelBuilder, image: Value, c: Value) -> None:
        element = self.method.element
        for h in b.range(0, b["height"]):
            for group in b.range(0, self.lanes, _SQUARE):
                rows = [tiles.address(b, "src", 0, n=image, c=c + group + i, h=h) for i in range(_SQUARE)]
                for w in b.sweep(b["width"], _SQUARE):
                    square = transpose(
                        [(row + w * element.size).load(element.stored, _SQUARE) for row in rows]
                    )
                    for row in rows:
                        (row + b["src_h"] + w * element.size).prefetch()
                    cells = b.scratch + b["map"] + ((h * b["width"] + w) * self.lanes + group) * element.size
                    for i, cell in enumerate(square):
                        (cells + i * self.lanes * element.size).store(self.method.prepare(b, cell))

    def _pool(self, b: KernelBuilder, box: Value, image: Value, c: Value, corners: list[Value]) -> None:
        method, element, (x1, y1, x2, y2) = self.method, self.method.element, corners
        cell_bytes = self.lanes * element.size
        origin, down, across = tiles.address(b, "src", 0, n=image, c=c), b["src_h"], b["src_w"]
        if self.source == "staged":
            origin, down, across = b.scratch + b["map"], b["width"] * cell_bytes, b.word(cell_bytes)

        def read(first: Value, offset: Value) -> Value:
            cell = origin + offset + first * element.size
            if self.source == "staged":
                return cell.load(element.stored, self.lanes)
            step = b["src_c"] if self.source == "strided" else None
            return method.prepare(b, cell.load(element.stored, self.lanes, step))

        sides = [
            Side(y1, y2, b["bin_rows"], b["height"], down, b.scratch),
            Side(x1, x2, b["bin_columns"], b["width"], across, b.scratch + b["column_table"]),
        ]
        for side in sides:
            method.write_table(b, side)
        results = b.scratch + b["results"]
        for i in b.range(b["first_h"], b["last_h"]):
            for j in b.range(b["first_w"], b["last_w"]):
                if self.target == "staged":
                    # The transposed stores come all at once, so their lines are asked for in advance.
                    place = (i * b["bin_columns"] + j) * cell_bytes
                    for line in range(0, cell_bytes, 64):
                        (tiles.address(b, "dst", 2, n=box, c=c) + place + line).prefetch(write=True)
                    (results + place).store(
                        method.bin(b, sides, [i, j], self.lanes, partial(read, b.word(0)))[0]
                    )
                    continue
                for first in b.sweep(b["channels"] if self.whole_pixels else self.lanes, self.lanes):
                    outputs = method.bin(b, sides, [i, j], self.lanes, partial(read, first))
                    for array, (name, output) in enumerate(
                        zip(("dst", "idx"), outputs, strict=False), start=2
                    ):
                        step = b[f"{name}_c"] if self.target == "strided" else None
                        tiles.address(b, name, array, n=box, c=c + first, h=i, w=j).store(output, step)
        if self.target == "staged":
            for group in b.range(0, self.lanes, _SQUARE):
                for at in b.sweep(b["bin_rows"] * b["bin_columns"], _SQUARE):
                    cells = results + at * cell_bytes + group * element.size
                    square = transpose(
                        [(cells + i * cell_bytes).load(element.stored, _SQUARE) for i in range(_SQUARE)]
                    )
                    for k, row in enumerate(square):
                        (tiles.address(b, "dst", 2, n=box, c=c + group + k) + at * element.size).store(row)


def box_parameters(rois: TensorInfo, size: Dims, info: RoiPoolingInfo) -> dict[str, float]:
    return {
        "rois_row": rois.strides[0],
        "rois_column": rois.strides[1],
        "images": size.n,
        "height": size.h,
        "width": size.w,
        "scale": info.spatial_scale,
        "bin_rows": info.output_size[0],
        "bin_columns": info.output_size[1],
    }


def plan(problem: RoiProblem, region: Window, target: Target, method: Method) -> Plan:
    corner, box = image_box(region, problem.dst)
    size, element, (bin_rows, bin_columns) = sizes_of(problem.src), method.element, problem.info.output_size
    src, dst = strides_of(problem.src), strides_of(problem.dst)
    bins, cells = bin_rows * bin_columns, size.h * size.w

    lanes = min(floor_power_of_two(box.c), 8 * target.vector_bytes // method.accumulator_size)
    source = "packed" if src.c == element.size else "strided"
    repays = box.n * bins * 8 >= size.n * cells
    if source == "strided" and src.w == element.size and min(lanes, size.w) >= _SQUARE and repays:
        room = floor_power_of_two(_STAGED_BYTES // (cells * element.size))
        if room >= _SQUARE:
            source, lanes = "staged", min(lanes, room)
    if source == "strided":
        lanes = min(lanes, _SQUARE)
    output = "packed" if dst.c == element.size else "strided"
    dense_bins = (dst.h, dst.w) == (bin_columns * element.size, element.size) and (box.h, box.w) == (
        bin_rows,
        bin_columns,
    )
    if (
        output == "strided"
        and dense_bins
        and min(lanes, bins) >= _SQUARE
        and bins <= 4096
        and not problem.has_indices
    ):
        output = "staged"
    if output == "strided":
        lanes = min(lanes, 2 * _SQUARE)

    column_table = method.table_bytes(bin_rows, size.h)
    results = ceil_div(column_table + method.table_bytes(bin_columns, size.w), 64) * 64
    staged_map = results + (output == "staged") * bins * lanes * element.size
    variant = Boxes(method, Element(problem.inputs[1].dtype), lanes, source, output)
    blocks = 1 if variant.whole_pixels else ceil_div(box.c, lanes)
    # Boxes from all over a large map would each come from memory. Band by band, they meet in the cache.
    bands = (
        1
        if source == "staged"
        else max(min(cells * box.c * element.size // _BAND_BYTES, box.c * bins // 512), 1)
    )
    unsorted = source != "staged" and bands == 1
    groups = 1 if unsorted else size.n
    runs = box.n // (_BOXES_PER_ITEM * groups * bands)
    if source == "staged":  # Each thread stages for itself, so only ample work is shared further.
        runs = min(runs, ceil_div(_ENOUGH_ITEMS, groups * blocks), box.n * bins // (size.n * cells))
    runs = max(runs, 1)
    origin = ORIGIN._replace(c=corner.c)
    parameters = {
        **rounding.rescale_parameters(problem.rescale),
        **tiles.tensor_parameters("src", problem.src, origin),
        **tiles.tensor_parameters("dst", problem.dst, origin),
        **tiles.tensor_parameters("idx", problem.outputs[-1], origin),
        **tiles.share_parameters("run", corner.n, box.n, runs),
        **box_parameters(problem.inputs[1], size, problem.info),
        "channels": box.c,
        "blocks": blocks,
        "bands": bands,
        "bands_per_row": bands / size.h,
        "unsorted": unsorted,
        "first_h": corner.h,
        "last_h": corner.h + box.h,
        "first_w": corner.w,
        "last_w": corner.w + box.w,
        "column_table": column_table,
        "results": results,
        "map": staged_map,
    }
    items = groups * blocks * bands * runs
    scratch = staged_map + (source == "staged") * cells * lanes * element.size
    return Plan(variant, parameters, items, 6 * box.n * box.c * bins * element.size, scratch)
