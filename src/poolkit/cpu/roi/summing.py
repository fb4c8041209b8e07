"""The kernels of a backward pass, which sum in the gradient itself or on a canvas in scratch.

An item owns a band of rows in a block of an image's channels, and the image's boxes add to it in order. So
the bits do not depend on the threads. If that could take long, the boxes come in runs, a stage for each.
"""

from dataclasses import dataclass
from functools import partial

from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.values import U8, Value
from poolkit.cpu.roi.boxes import Reader
from poolkit.cpu.roi.gradients import Gradient, Sums
from poolkit.cpu.roi.max_gradients import Chosen
from poolkit.cpu.roi.transposes import Matrix, copy_transposed


@dataclass(frozen=True)
class InPlace:
    """For float32 and float64."""

    gradient: Gradient
    reader: Reader
    banded: bool
    channels_last: bool

    @property
    def name(self) -> str:
        return f"roi_{type(self.gradient).__name__.lower()}_{self.gradient.element.name}_backward"

    def build(self, b: KernelBuilder) -> None:
        self.gradient.prepare(b)
        for run, image, block, band in b.items(b["images"], b["blocks"], b["bands"]):
            rows = band * b["band_rows"], ((band + 1) * b["band_rows"]).min(b["rows"])
            sums = self._clear(b, run, image, block, rows)
            for box in self.reader.each(b, run * b["run"], ((run + 1) * b["run"]).min(b["boxes"]), image):
                top, bottom = self.gradient.footprint.reach(b, box)
                with b.when((top < rows[1].to(top.type)) & (bottom >= rows[0].to(top.type))):
                    self.gradient.add(b, box, sums)
            self._finish(b, image, sums)

    def _image(self, b: KernelBuilder, image: Value) -> Pointer:
        return b.arrays[3 if isinstance(self.gradient, Chosen) else 2] + image * b["dst_n"]

    def _clear(
        self, b: KernelBuilder, run: Value, image: Value, block: Value, rows: tuple[Value, Value]
    ) -> Sums:
        first, last = block * b["block"], ((block + 1) * b["block"]).min(b["channels"])
        channels, count = (last - first) * b["planes_each"], rows[1] - rows[0]
        start = self._image(b, image) + first * b["sum_c"] + rows[0] * b["dst_row"]
        # The block is a piece of each of its planes or of each of its pixels, or it is one piece.
        pieces, step, size = channels, b["dst_c"], count * b["dst_row"]
        if self.channels_last:
            is_whole = b["blocks"].eq(1)
            pieces, step = is_whole.select(1, count * b["row_cells"]), b["dst_w"]
            size = is_whole.select(size, channels * b["dst_c"])
        for piece in b.range(0, run.eq(0).select(pieces, 0)):
            (start + piece * step).fill(b.constant(U8, 0), size)
        return Sums(self._image(b, image), (first, last), rows, self.banded)

    def _finish(self, b: KernelBuilder, image: Value, sums: Sums) -> None:
        """Bring the sums to the gradient."""


@dataclass(frozen=True)
class OnCanvas(InPlace):
    """A cell of the canvas has a vector of channels; if position-sensitive, one for each bin.

    The boxes are one run.
    """

    lanes: int
    packed: bool
    """Whether those channels lie side by side in the gradient."""
    square: int
    """The side of the transposes that make planes, or 0."""

    @property
    def name(self) -> str:
        return f"{super().name}_canvas"

    def _clear(
        self, b: KernelBuilder, run: Value, image: Value, block: Value, rows: tuple[Value, Value]
    ) -> Sums:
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
