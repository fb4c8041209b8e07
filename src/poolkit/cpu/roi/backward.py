"""The gradient of the ROI operators: the choice of kernel, and its division into items."""

import math

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.tensor import sides_of, sizes_of
from poolkit.core.window import Window
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.roi import bundles, forward, work
from poolkit.cpu.roi.boxes import Parameters, Reader
from poolkit.cpu.roi.channels import best_lanes
from poolkit.cpu.roi.footprints import Cells, Footprint
from poolkit.cpu.roi.gradients import Gradient
from poolkit.cpu.roi.max_gradients import STREAMS, Chosen, Matched
from poolkit.cpu.roi.mean_gradients import Spread, SpreadLines
from poolkit.cpu.roi.samples import Merged
from poolkit.cpu.roi.summing import InPlace, OnCanvas
from poolkit.cpu.roi.transposes import LEAST_SQUARE, widest_square
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.roi.problem import RoiAlign, RoiBackward

#: The most sums in an item, unless a single row has more.
_BAND_BYTES = 1 << 20
#: Boxes seldom lie across more than two bands of so many rows.
_TALL = 32
#: Wide pieces of a pixel are worth bands as short as this.
_SHORT = 8
_PREFETCHED = 256
_GATHERED = 16
#: With so many cells to a result, most of the work is to clear the gradient.
_SPARSE = 64
#: The most that an item may cost with the worst of boxes: about half a second.
_LONGEST_ITEM = 1 << 34
#: Pixels are cut into blocks of at least so many channels, until there are enough items.
_PIXEL_BLOCK, _ENOUGH_ITEMS = 128, 8


class _Planner:
    def __init__(self, problem: RoiBackward, target: Target) -> None:
        layer, size = problem.forward, sizes_of(problem.dst)
        self.problem, self.layer, self.element = problem, layer, Element(problem.dst.dtype)
        self.footprint: Footprint = (
            forward.samples(layer) if isinstance(layer, RoiAlign) else forward.cells(layer)
        )
        self.reader = Reader(Element(layer.rois.dtype), layer.columns, self.footprint.real)
        self.vector, self.last = target.vector_bytes // self.element.real.size, problem.channels_last
        self.target, self.square = target, widest_square(target)
        self.boxes, self.channels = sizes_of(problem.src)[:2]
        self.images = size.n
        self.cells = math.prod(size.spatial)
        self.bins = math.prod(layer.info.output_size)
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

    def _gradient(self, widths: list[int]) -> Gradient:
        """``widths`` are the vectors that the sums can take along their channels, widest first."""
        element, footprint = self.element, self.footprint
        if not self.layer.has_indices:
            return Spread(element, footprint, tuple(widths), self.packed_results)
        by_pixels = self.last and self.channels >= 2 * STREAMS
        if by_pixels and isinstance(footprint, Cells) and widths[0] >= 4:
            return Matched(element, footprint, by_pixels, min(widths[0], self.vector))
        return Chosen(element, footprint, by_pixels or self.bins < STREAMS)

    def _lines(self, block: int) -> Gradient:
        *outer, width = self.layer.info.output_size
        shape = bundles.Shape(math.prod(outer) * (1 if self.last else block), self.problem.pixel, width)
        walk = bundles.plan(
            self.footprint, self.parameters, shape, [self.element.real], self.target, exact=True
        )
        return SpreadLines(self.element, self.footprint, walk)

    @property
    def _is_sparse(self) -> bool:
        return self.boxes * self.bins * _SPARSE < self.images * self.cells * self.layer.planes_each

    @property
    def _by_lines(self) -> bool:
        """They suit few channels, and rows of bins that are long enough to repay a line."""
        pixel, width = self.problem.pixel, self.layer.info.output_size[-1]
        return (
            isinstance(self.footprint, Merged)
            and self.layer.planes_each == 1
            and pixel < 2 * self.vector
            and pixel * self.parameters["size_w"] <= bundles.LONGEST_ROW
            and (self.channels < 8 or width >= (4 if self.last else 16) or self._is_sparse)
        )

    def needs_canvas(self) -> bool:
        """To sum 16-bit floats, or for vectors along channels that the gradient has too few of or apart."""
        has_vectors = self.packed_sums and self.channels >= 4 * self.vector
        gains_nothing = self.layer.has_indices or self.channels == 1 or self._by_lines or self._is_sparse
        # A canvas must take all the boxes of its image in one item.
        takes_long = self.boxes > 4 * self.images * self._run(
            _GATHERED, max(_BAND_BYTES // (self.row_bytes * _GATHERED), 1)
        )
        return self.element.size == 2 or not (has_vectors or gains_nothing or takes_long)

    def in_place(self) -> Plan:
        channels, each, dst = self.channels, self.layer.planes_each, self._dst_strides
        planes = max(_BAND_BYTES // (4 * self.row_bytes * self.rows), 1)
        block = channels if self.last else min(planes, channels)
        band_rows = max(_BAND_BYTES // (self.row_bytes * block), _TALL)
        if self.layer.has_indices:  # Each band would read all the indices.
            band_rows = self.rows
        if self.last and not self._by_lines and self.boxes * self.bins >= self.images * self.cells:
            blocks = ceil_div(_ENOUGH_ITEMS, self.images * ceil_div(self.rows, band_rows))
            block = ceil_div(channels, blocks * _PIXEL_BLOCK) * _PIXEL_BLOCK
        widest = floor_power_of_two(channels) if self.packed_sums else 1
        widths = {min(lanes, widest) for lanes in (4 * self.vector, self.vector, 4, 1)}
        gradient = self._lines(block) if self._by_lines else self._gradient(sorted(widths, reverse=True))
        variant = InPlace(gradient, self.reader, band_rows < self.rows, self.last)
        return self._plan(
            variant, block, band_rows, dst | {"c": dst["c"] * each}, dst["c"], self._run(block, band_rows)
        )

    def on_canvas(self) -> Plan:
        size, widest = self.element.real.size, 4 * self.vector if self.packed_results else _GATHERED
        in_one_row = _BAND_BYTES // self.row_bytes
        fitting = max(
            in_one_row // min(self.rows, _TALL),
            in_one_row // _SHORT * self.last,
            min(in_one_row, self.vector),
        )
        lanes = best_lanes(self.channels, min(widest, fitting))
        band_rows = max(in_one_row // lanes, 1)
        square = min(floor_power_of_two(self.row_cells), lanes, self.square)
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
        return self._plan(variant, lanes, band_rows, sums, lanes * size, max(self.boxes, 1))

    def _run(self, block: int, band_rows: int) -> int:
        """How many boxes an item may take."""
        taps = (
            work.worst_box_cost(self.footprint, self.parameters, block)
            * min(band_rows, self.rows)
            // self.rows
        )
        return max(_LONGEST_ITEM // (taps + work.worst_box_cost(self.footprint, self.parameters, 0) + 1), 1)

    def _plan(
        self, variant: InPlace, block: int, band_rows: int, sums: dict[str, int], bin_bytes: int, run: int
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
        runs, parameters["run"] = max(ceil_div(self.boxes, run), 1), run
        return Plan(
            variant, parameters, runs * items, cost, parameters.scratch_bytes, stage=items * (runs > 1)
        )


def plans(problem: RoiBackward, region: Window, target: Target) -> list[Plan]:
    planner = _Planner(problem, target)
    return [planner.on_canvas() if planner.needs_canvas() else planner.in_place()]
