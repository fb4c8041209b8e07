"""The kernels of a backward pass, which sum on a canvas in scratch and then round it into the gradient.

An item owns a band of rows in a block of channels, for a few images. The boxes of an image add to the canvas
in order, so the bits do not depend on the threads.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.values import I32, U8, Value
from poolkit.cpu.roi.backward.max import Chosen
from poolkit.cpu.roi.backward.sums import Gradient, Sums
from poolkit.cpu.roi.boxes import Reader
from poolkit.cpu.roi.transposes import Matrix, copy_transposed

#: The marks that are tested at once.
MARK_LANES = 32


@dataclass(frozen=True)
class Canvas:
    """It has the gradient's order in memory. Only the patches that boxes reach are cleared and rounded."""

    gradient: Gradient
    reader: Reader

    @property
    def name(self) -> str:
        return f"roi_{type(self.gradient).__name__.lower()}_{self.gradient.element.name}_backward"

    @property
    def patch(self) -> int:
        """The sums in one."""
        return max(self.gradient.widest, 16)

    def build(self, b: KernelBuilder) -> None:
        footprint = self.gradient.footprint
        canvas = b.scratch + b["canvas"]
        b.name_operands("grad", "rois", *["idx"] * isinstance(self.gradient, Chosen), "dst")
        self.gradient.prepare(b)
        for group, block, band in b.items(b["blocks"], b["bands"]):
            first = self._first_channel(b, block)
            channels = first, (first + b["block"]).min(b["channels"])
            top = band * b["band_rows"]
            bottom = (top + b["band_rows"]).min(b["rows"])
            origin = -(top * b["sum_row"] + first * b["sum_c"])
            sums = Sums(canvas, origin, self.patch * self.gradient.total.size, channels, (top, bottom))
            for image, boxes in self.reader.by_image(b, group, b.word(0), b["boxes"]):
                (b.scratch + b["cleared"]).fill(b.constant(U8, 0), b["cleared_bytes"])
                for box in boxes:
                    low, high = footprint.reach(b, box)
                    with b.when((low < bottom.to(low.type)) & (high >= top.to(low.type))):
                        self.gradient.add(b, box, footprint.bins_near(b, box, top, bottom), sums)
                corner = image * b["dst_n"] + first * b["planes_each"] * b["dst_c"] + top * b["dst_row"]
                self._store(b, sums, b.operand("dst") + corner)

    def _first_channel(self, b: KernelBuilder, block: Value) -> Value:
        return block * b["block"]

    def _rounded(self, b: KernelBuilder, total: Value) -> Value:
        element = self.gradient.element
        return element.narrow(b, total.to(element.real))

    def _store(self, b: KernelBuilder, sums: Sums, target: Pointer) -> None:
        """The canvas is one run of the gradient, or a run for each plane that starts at a patch."""
        total = self.gradient.total
        size = self.gradient.element.size
        planes = (sums.channels[1] - sums.channels[0]) * b["planes_each"]
        cells = (sums.rows[1] - sums.rows[0]) * b["row_cells"]
        is_one_run = b["is_one_run"].ne(0)
        length = is_one_run.select(cells * planes, cells)
        for run in b.range(0, is_one_run.select(1, planes)):
            source = run * b["sum_plane"]
            results = target + run * b["dst_c"]
            results.fill(b.constant(U8, 0), length * size)
            for first in self._used_patches(b, b.scratch + b["marks"] + source // sums.patch, length):
                for at, lanes in b.cover((length - first).min(self.patch), 16):
                    totals = (sums.canvas + source + (first + at) * total.size).load(total, lanes)
                    (results + (first + at) * size).store(self._rounded(b, totals))

    def _used_patches(self, b: KernelBuilder, marks: Pointer, length: Value) -> Iterator[Value]:
        """The first sum of each, among so many sums."""
        count = (length + (self.patch - 1)) // self.patch
        for first in b.range(0, count, MARK_LANES):
            is_used = (marks + first).load(U8, MARK_LANES).ne(0)
            is_used &= b.iota(MARK_LANES) < (count - first).min(MARK_LANES).to(I32)
            with b.when(is_used.any()):
                yield from ((first + lane) * self.patch for lane in b.lanes_of(is_used))


@dataclass(frozen=True)
class StagedCanvas(Canvas):
    """For a gradient of planes. A cell has a vector of channels; if position-sensitive, one for each bin."""

    lanes: int
    square: int
    """The side of the transposes that make planes."""

    @property
    def name(self) -> str:
        return f"{super().name}_staged"

    @property
    def patch(self) -> int:
        """The transposes read it all, so it is cleared as a whole."""
        return 0

    def _first_channel(self, b: KernelBuilder, block: Value) -> Value:
        """The last block repeats some channels of the one before."""
        return (block * self.lanes).min(b["channels"] - self.lanes)

    def _store(self, b: KernelBuilder, sums: Sums, target: Pointer) -> None:
        shape = (sums.rows[1] - sums.rows[0]) * b["row_cells"], self.lanes
        for number in b.range(0, b["planes_each"]):
            cells = Matrix(sums.canvas + number * b["sum_bin"], b["sum_w"])
            planes = Matrix(target + number * b["dst_c"], b["dst_c"] * b["planes_each"])
            copy_transposed(
                b, cells, planes, shape, self.square, self.gradient.total, partial(self._rounded, b)
            )
