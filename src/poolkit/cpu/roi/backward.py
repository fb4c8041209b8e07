"""The gradient of the ROI operators.

An item owns a band of rows in a block of an image's channels, and the image's boxes add to it in order. So
the bits do not depend on the threads. The sums lie in the gradient itself, or on a canvas in scratch.
"""

import math
from dataclasses import dataclass
from functools import partial

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.tensor import sides_of, sizes_of
from poolkit.core.window import Window
from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import U8, Value
from poolkit.cpu.roi import forward, work
from poolkit.cpu.roi.boxes import Parameters, Reader
from poolkit.cpu.roi.channels import best_lanes
from poolkit.cpu.roi.footprints import Footprint
from poolkit.cpu.roi.gradients import STREAMS, Chosen, Spread, Sums
from poolkit.cpu.roi.transposes import LEAST_SQUARE, Matrix, copy_transposed, widest_square
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.roi.problem import RoiAlign, RoiBackward

#: The most sums in an item, unless a single row has more.
_BAND_BYTES = 1 << 20
#: Boxes seldom lie across more than two bands of so many rows.
_TALL = 32
_PREFETCHED = 256
_GATHERED = 16
#: With so many cells to a result, most of the work is to clear the gradient.
_SPARSE = 64
#: Pixels are cut into blocks of at least so many channels, until there are enough items.
_PIXEL_BLOCK, _ENOUGH_ITEMS = 128, 8


@dataclass(frozen=True)
class InPlace:
    """For float32 and float64."""

    gradient: Spread | Chosen
    reader: Reader
    banded: bool
    channels_last: bool

    @property
    def name(self) -> str:
        return f"roi_{type(self.gradient).__name__.lower()}_{self.gradient.element.name}_backward"

    def build(self, b: KernelBuilder) -> None:
        for image, block, band in b.items(b["blocks"], b["bands"]):
            rows = band * b["band_rows"], ((band + 1) * b["band_rows"]).min(b["rows"])
            sums = self._clear(b, image, block, rows)
            for box in self.reader.each(b, 0, b["boxes"], image):
                top, bottom = self.gradient.footprint.reach(b, box)
                with b.when((top < rows[1].to(top.type)) & (bottom >= rows[0].to(top.type))):
                    self.gradient.add(b, box, sums)
            self._finish(b, image, sums)

    def _image(self, b: KernelBuilder, image: Value) -> Pointer:
        return b.arrays[3 if isinstance(self.gradient, Chosen) else 2] + image * b["dst_n"]

    def _clear(self, b: KernelBuilder, image: Value, block: Value, rows: tuple[Value, Value]) -> Sums:
        first, last = block * b["block"], ((block + 1) * b["block"]).min(b["channels"])
        channels, count = (last - first) * b["planes_each"], rows[1] - rows[0]
        start = self._image(b, image) + first * b["sum_c"] + rows[0] * b["dst_row"]
        # The block is a piece of each of its planes or of each of its pixels, or it is one piece.
        pieces, step, size = channels, b["dst_c"], count * b["dst_row"]
        if self.channels_last:
            is_whole = b["blocks"].eq(1)
            pieces, step = is_whole.select(1, count * b["row_cells"]), b["dst_w"]
            size = is_whole.select(size, channels * b["dst_c"])
        for piece in b.range(0, pieces):
            (start + piece * step).fill(b.constant(U8, 0), size)
        return Sums(self._image(b, image), (first, last), rows, self.banded)

    def _finish(self, b: KernelBuilder, image: Value, sums: Sums) -> None:
        """Bring the sums to the gradient."""


@dataclass(frozen=True)
class OnCanvas(InPlace):
    """A cell of the canvas has a vector of channels; if position-sensitive, one for each bin."""

    lanes: int
    packed: bool
    """Whether those channels lie side by side in the gradient."""
    square: int
    """The side of the transposes that make planes, or 0."""

    @property
    def name(self) -> str:
        return f"{super().name}_canvas"

    def _clear(self, b: KernelBuilder, image: Value, block: Value, rows: tuple[Value, Value]) -> Sums:
        first, canvas = (block * self.lanes).min(b["channels"] - self.lanes), b.scratch + b["canvas"]
        canvas.fill(b.constant(U8, 0), (rows[1] - rows[0]) * b["sum_row"])
        origin = canvas + -(rows[0] * b["sum_row"] + first * b["sum_c"])
        return Sums(origin, (first, first + self.lanes), rows, self.banded)

    def _finish(self, b: KernelBuilder, image: Value, sums: Sums) -> None:
        element, step = self.gradient.element, b["dst_c"] * b["planes_each"]
        start = self._image(b, image) + sums.channels[0] * step + sums.rows[0] * b["dst_row"]
        for row in b.range(0, sums.rows[1] - sums.rows[0]):
            for number in b.range(0, b["planes_each"]):
                source = b.scratch + b["canvas"] + row * b["sum_row"] + number * b["sum_bin"]
                target = start + row * b["dst_row"] + number * b["dst_c"]
                if self.square:
                    matrices = Matrix(source, b["sum_w"]), Matrix(target, step)
                    shape = b["row_cells"], self.lanes
                    copy_transposed(
                        b, *matrices, shape, self.square, element.real, partial(element.narrow, b)
                    )
                    continue
                for cell in b.range(0, b["row_cells"]):
                    total = (source + cell * b["sum_w"]).load(element.real, self.lanes)
                    (target + cell * b["dst_w"]).store(
                        element.narrow(b, total), None if self.packed else step
                    )


class _Planner:
    def __init__(self, problem: RoiBackward, target: Target) -> None:
        layer, size = problem.forward, sizes_of(problem.dst)
        self.problem, self.layer, self.element = problem, layer, Element(problem.dst.dtype)
        self.footprint: Footprint = (
            forward.samples(layer) if isinstance(layer, RoiAlign) else forward.cells(layer, backward=True)
        )
        self.reader = Reader(Element(layer.rois.dtype), layer.columns, self.footprint.real)
        self.vector, self.last = target.vector_bytes // self.element.real.size, problem.channels_last
        self.square = widest_square(target)
        self.boxes, self.channels = sizes_of(problem.src)[:2]
        self.images, self.cells, self.bins = (
            size.n,
            math.prod(size.spatial),
            math.prod(layer.info.output_size),
        )
        self.rows, self.row_cells = sides_of(problem.dst)[0], math.prod(sides_of(problem.dst)[1:])
        #: The sums of one channel of results in one row.
        self.row_bytes = self.row_cells * layer.planes_each * self.element.real.size
        self.packed_results = (self.last or self.bins == 1) and self.channels > 1
        self.packed_sums = self.last and layer.planes_each == 1
        self.parameters = Parameters(layer)
        self.footprint.reserve(self.parameters)

    def _strides(self, cell_bytes: int, channel_bytes: int) -> dict[str, int]:
        size = sizes_of(self.problem.dst)
        cells = {"w": 1, "h": size.w, "d": size.h * size.w, "row": self.row_cells}
        return {axis: count * cell_bytes for axis, count in cells.items()} | {"c": channel_bytes}

    @property
    def _dst_strides(self) -> dict[str, int]:
        size = self.element.size
        strides = self._strides(self.problem.pixel * size, size if self.last else self.cells * size)
        return strides | {"n": self.problem.dst.nbytes // self.images}

    def _gradient(self, widths: list[int]) -> Spread | Chosen:
        if self.layer.has_indices:
            by_pixels = self.bins < STREAMS or (self.last and self.channels >= 2 * STREAMS)
            return Chosen(self.element, self.footprint, by_pixels)
        return Spread(self.element, self.footprint, tuple(widths), self.packed_results)

    def needs_canvas(self) -> bool:
        """To sum 16-bit floats, or for vectors along channels that the gradient has too few of or apart."""
        if self.element.size == 2:
            return True
        if (
            self.layer.has_indices
            or self.channels == 1
            or (self.packed_sums and self.channels >= 4 * self.vector)
        ):
            return False
        return self.boxes * self.bins * _SPARSE >= self.images * self.cells * self.layer.planes_each

    def in_place(self) -> Plan:
        channels, each, dst = self.channels, self.layer.planes_each, self._dst_strides
        block = (
            channels if self.last else min(max(_BAND_BYTES // (4 * self.row_bytes * self.rows), 1), channels)
        )
        # Each band would read all the indices.
        band_rows = (
            self.rows if self.layer.has_indices else max(_BAND_BYTES // (self.row_bytes * block), _TALL)
        )
        if self.last and self.boxes * self.bins >= self.images * self.cells:
            blocks = ceil_div(_ENOUGH_ITEMS, self.images * ceil_div(self.rows, band_rows))
            block = ceil_div(channels, blocks * _PIXEL_BLOCK) * _PIXEL_BLOCK
        widths = {n for n in (4 * self.vector, self.vector, 4) if n <= channels and self.packed_sums}
        gradient = self._gradient(sorted({*widths, 1}, reverse=True))
        variant = InPlace(gradient, self.reader, band_rows < self.rows, self.last)
        return self._plan(variant, block, band_rows, dst | {"c": dst["c"] * each}, dst["c"])

    def on_canvas(self) -> Plan:
        size, widest = self.element.real.size, 4 * self.vector if self.packed_results else _GATHERED
        in_one_row = _BAND_BYTES // self.row_bytes
        fitting = max(in_one_row // min(self.rows, _TALL), min(in_one_row, self.vector))
        lanes = best_lanes(self.channels, min(widest, fitting))
        band_rows, square = (
            max(in_one_row // lanes, 1),
            min(floor_power_of_two(self.row_cells), lanes, self.square),
        )
        sums = self._strides(self.layer.planes_each * lanes * size, size)
        self.parameters.reserve("canvas", min(band_rows, self.rows) * sums["row"])
        variant = OnCanvas(
            self._gradient([lanes]),
            self.reader,
            band_rows < self.rows,
            self.last,
            lanes,
            self.packed_sums,
            square if square >= LEAST_SQUARE and not self.last else 0,
        )
        return self._plan(variant, lanes, band_rows, sums, lanes * size)

    def _plan(
        self, variant: InPlace, block: int, band_rows: int, sums: dict[str, int], bin_bytes: int
    ) -> Plan:
        parameters, channels, bins = self.parameters, self.channels, self.bins
        blocks, bands = ceil_div(channels, block), ceil_div(self.rows, band_rows)
        parameters |= {f"dst_{key}": value for key, value in self._dst_strides.items()}
        parameters |= {f"sum_{key}": value for key, value in sums.items()}
        parameters.update(sum_bin=bin_bytes * (self.layer.planes_each > 1), row_cells=self.row_cells)
        parameters.update(boxes=self.boxes, channels=channels, bins=bins, rows=self.rows)
        parameters.update(
            block=block, blocks=blocks, bands=bands, band_rows=band_rows, result_n=channels * bins
        )
        parameters["result_c"], parameters["result_bin"] = (1, channels) if self.last else (bins, 1)
        parameters["ahead"] = bins * (channels if self.last else 1) + _PREFETCHED
        adding = work.cost(self.footprint, parameters, self.boxes, channels, self.problem.src.size)
        items, cost = self.images * blocks * bands, 2 * adding + self.problem.dst.nbytes
        return Plan(variant, parameters, items, cost, parameters.scratch_bytes)


def plans(problem: RoiBackward, region: Window, target: Target) -> list[Plan]:
    planner = _Planner(problem, target)
    return [planner.on_canvas() if planner.needs_canvas() else planner.in_place()]
