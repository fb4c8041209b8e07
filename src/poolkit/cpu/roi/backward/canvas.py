"""The kernels of a backward pass, which sum on a canvas: in the gradient itself, or else in scratch.

An item owns a band of rows in a block of channels, for a few images. The boxes of an image add to the canvas
in order, so the bits do not depend on the threads.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.values import U8, Value
from poolkit.cpu.roi.backward import spills
from poolkit.cpu.roi.backward.max import Chosen
from poolkit.cpu.roi.backward.sums import Gradient, Storage, Sums
from poolkit.cpu.roi.boxes import Box, Reader
from poolkit.cpu.roi.transposes import Matrix, copy_transposed


@dataclass(frozen=True)
class Canvas:
    """It has the gradient's order in memory."""

    gradient: Gradient
    reader: Reader
    storage: Storage

    @property
    def name(self) -> str:
        return f"roi_{type(self.gradient).__name__.lower()}_{self.gradient.element.name}_backward"

    @property
    def is_in_place(self) -> bool:
        return self.storage.total.size == self.gradient.element.size

    def build(self, b: KernelBuilder) -> None:
        b.name_operands("grad", "rois", *["idx"] * isinstance(self.gradient, Chosen), "dst")
        self.gradient.prepare(b)
        for group, block, band in b.items(b["blocks"], b["bands"]):
            first = self._first_channel(b, block)
            channels = first, (first + b["block"]).min(b["channels"])
            top = band * b["band_rows"]
            rows = top, (top + b["band_rows"]).min(b["rows"])
            origin = -(top * b["sum_row"] + first * b["sum_c"])
            for image, boxes in self.reader.by_image(b, group, b.word(0), b["boxes"]):
                corner = image * b["dst_n"] + first * b["planes_each"] * b["dst_c"] + top * b["dst_row"]
                target = b.operand("dst") + corner
                canvas = target if self.is_in_place else b.scratch + b["canvas"]
                sums = Sums(self.storage, canvas + -(first * b["gap_c"]), origin, channels, rows)
                self._sum(b, canvas, sums, boxes)
                if not self.is_in_place:
                    self._store(b, canvas, sums, target)

    def _first_channel(self, b: KernelBuilder, block: Value) -> Value:
        return block * b["block"]

    def _runs(self, b: KernelBuilder, sums: Sums) -> Iterator[tuple[Value, Value]]:
        """The number and length of each: the canvas is one run of the gradient, or one for each plane."""
        planes = (sums.channels[1] - sums.channels[0]) * b["planes_each"]
        cells = (sums.rows[1] - sums.rows[0]) * b["row_cells"]
        is_one_run = b["is_one_run"].ne(0)
        for run in b.range(0, is_one_run.select(1, planes)):
            yield run, is_one_run.select(cells * planes, cells)

    def _sum(self, b: KernelBuilder, canvas: Pointer, sums: Sums, boxes: Iterator[Box]) -> None:
        footprint = self.gradient.footprint
        outermost = footprint.axes[0]
        for run, length in self._runs(b, sums):
            (canvas + run * b["run_step"]).fill(b.constant(U8, 0), length * self.storage.total.size)
        if self.storage.can_spill:
            spills.clear(b)
        for box in boxes:
            first, last = b.variable(0), b.variable(b[f"bins_{outermost}"])
            with b.when(b["bands"] > 1):
                for end, near in zip((first, last), footprint.bins_near(b, box, *sums.rows), strict=True):
                    end.set(near)
            with b.when(first < last):
                bins = {axis: (b.word(0), b[f"bins_{axis}"]) for axis in footprint.axes}
                self.gradient.add(b, box, bins | {outermost: (first.get(), last.get())}, sums)
        if self.storage.can_spill:
            for run, length in self._runs(b, sums):
                spills.restore(b, canvas + run * b["run_step"], run * b["sum_plane"], length)

    def _store(self, b: KernelBuilder, canvas: Pointer, sums: Sums, target: Pointer) -> None:
        total = self.storage.total
        size = self.gradient.element.size
        for run, length in self._runs(b, sums):
            for at, lanes in b.cover(length, 16):
                totals = (canvas + run * b["run_step"] + at * total.size).load(total, lanes)
                (target + run * b["dst_c"] + at * size).store(self._rounded(b, totals))

    def _rounded(self, b: KernelBuilder, total: Value) -> Value:
        element = self.gradient.element
        return element.narrow(b, total.to(element.real))


@dataclass(frozen=True)
class StagedCanvas(Canvas):
    """A cell has one vector of channels or, if position-sensitive, one for each bin."""

    lanes: int
    square: int
    """The side of the transposes that make planes, or 0 if the gradient has pixels."""

    @property
    def name(self) -> str:
        return f"{super().name}_staged"

    @property
    def is_in_place(self) -> bool:
        return False

    def _first_channel(self, b: KernelBuilder, block: Value) -> Value:
        """The last block repeats some channels of the one before."""
        return (block * self.lanes).min(b["channels"] - self.lanes)

    def _store(self, b: KernelBuilder, canvas: Pointer, sums: Sums, target: Pointer) -> None:
        total = self.storage.total
        rounded = partial(self._rounded, b)
        count = (sums.rows[1] - sums.rows[0]) * b["row_cells"]
        step = b["dst_c"] * b["planes_each"]
        if self.square:
            for number in b.range(0, b["planes_each"]):
                cells = Matrix(canvas + number * b["sum_bin"], b["sum_w"])
                planes = Matrix(target + number * b["dst_c"], step)
                copy_transposed(b, cells, planes, (count, self.lanes), self.square, total, rounded)
            return
        for cell in b.range(0, count):
            for number in b.range(0, b["planes_each"]):
                totals = (canvas + cell * b["sum_w"] + number * b["sum_bin"]).load(total, self.lanes)
                (target + cell * b["dst_w"] + number * b["dst_c"]).store(rounded(totals), step)
