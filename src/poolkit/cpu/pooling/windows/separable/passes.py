"""The way that each pass of the separable schedule takes, which is all that it compiles in.

The order of a float sum follows from the window and the channels, never from the sizes.
"""

from dataclasses import replace
from typing import NamedTuple

from poolkit.core.integers import ceil_div, floor_power_of_two, round_up
from poolkit.core.sizes import least, most
from poolkit.cpu.codegen.runs import Run, ceil_power_of_two, has_masks
from poolkit.cpu.pooling.shared.layer import FEW_CHANNELS, Layer, Task, are_packed
from poolkit.cpu.pooling.shared.pieces import UNROLLED_TAPS, Pieces
from poolkit.cpu.pooling.windows.separable.band import MAX_FLAT_LINE, Depth, Form, Horizontal, Vertical
from poolkit.cpu.pooling.windows.separable.kernel import Separable
from poolkit.cpu.reducers.base import STRETCH
from poolkit.cpu.reducers.state import Types
from poolkit.ops.pooling.canonical import Stacks

INDEXED_BAND_ROWS = 16
FOLDED_WINDOWS = 8
_BLOCK_BYTES = 256
_NARROW_BYTES = 192
_NARROW_VECTORS = 3
#: Adaptive windows up to this width are read in vectors of half as many cells, and wider ones in full ones.
_SHORT_WINDOW = 8
#: Integer sums of adaptive windows are sized for at least so many cells, so that most sizes share a type.
_LEAST_ADAPTIVE_TAPS = 1024
#: Longer than any vector.
_LONG = 1 << 16


class Width(NamedTuple):
    """A class of lines. Their vectors are chosen for so many input cells, and so many outputs."""

    cells: int
    outputs: int
    masked: bool = False
    """Whether masks let those vectors serve a line of any length. If not, none may be shorter than they."""


def group(problem: Stacks) -> int:
    """How many neighbouring windows have a row in common."""
    rows = problem.rows
    return 1 if rows.dilation > 1 or problem.placement.adaptive else (rows.kernel - 1) // rows.stride + 1


def rows_spanned(problem: Stacks) -> int:
    return problem.rows.span(max(INDEXED_BAND_ROWS, group(problem))) + 1


class Passes:
    def __init__(self, task: Task) -> None:
        problem = task.problem
        self.task = task
        self.problem = problem
        self.target = task.target
        self.layer = Layer.of(task, rows_spanned(problem))
        reducer = self.layer.reducer
        if problem.placement.adaptive:
            self.layer = replace(self.layer, total=reducer.types(most(problem.taps, _LEAST_ADAPTIVE_TAPS)))
        #: The input cells in a cell of the band.
        self.height = problem.slices.kernel * problem.rows.kernel
        self.band = self._types(self.height)
        if group(problem) > 1 and problem.rows.kernel > 2 * STRETCH:
            self.band = reducer.lasting(self.band)  # A scan adds that many rows one after the other.
        self.channels, self.form = self._form()

    def _types(self, cells: int) -> Types:
        return self.layer.total if self.problem.placement.adaptive else self.layer.reducer.types(cells)

    def _form(self) -> tuple[int, Form]:
        """The channels of a cell, and the form of a line that is not narrow."""
        problem = self.problem
        channels = problem.box.c
        if self.task.adjacent == 1 or channels == 1:
            return 1, Form(1, True, are_packed(problem.inputs, "w"), are_packed(problem.outputs, "w"), False)
        dst_packed = are_packed(problem.outputs, "c")
        flat = (
            dst_packed
            and channels * self.band.size <= _BLOCK_BYTES
            and are_packed(self.task.tensors, "w", channels)
            and (not problem.has_indices or 16 * problem.columns.extent * channels < MAX_FLAT_LINE)
        )
        blocks = ceil_div(channels * self.band.size, _BLOCK_BYTES)
        channels = least(round_up(ceil_div(channels, blocks), 16), channels)
        known = int(channels) if channels <= FEW_CHANNELS else None
        return known or channels, Form(known, bool(flat), True, dst_packed, False)

    def variant(self, cells: int, outputs: int) -> Separable:
        """For strips with at least so many input cells and outputs. All sizes share a few of these."""
        wide = self._variant(Width(_LONG, _LONG))
        # A scan goes down a column in registers, which suits somewhat wider lines too.
        scans = not wide.vertical.rows and wide.vertical.scans
        narrow_bytes = _NARROW_BYTES if scans else _NARROW_VECTORS * self.target.vector_bytes
        is_wide = self.problem.columns.size * (self.channels * self.band.size) > narrow_bytes
        if not self.form.flat or is_wide & self._fits(wide, cells, outputs):
            return wide
        adaptive = self.problem.placement.adaptive
        if self._masks(self.form.src_packed and self.form.dst_packed):
            count = next((n for n in (8, 16) if (cells if adaptive else outputs) <= n), 64)
            return self._variant(self._narrow(count, masked=True))
        counts = (16, 8, 4) if self._lanes(self.layer.total) >= 16 else (8, 4, 2)
        variants = (self._variant(self._narrow(count)) for count in counts[: 2 if adaptive else 3])
        fitting = (variant for variant in variants if self._fits(variant, cells, outputs))
        return next(fitting, None) or self._variant(self._narrow(1))

    def _narrow(self, count: int, masked: bool = False) -> Width:
        """The class of lines with so many outputs or, if the windows are adaptive, so many cells."""
        columns = self.problem.columns
        if self.problem.placement.adaptive:
            return Width(count, _LONG, masked)
        padding = columns.extent - 1 if self.layer.columns.padded else 0
        return Width(columns.span(count) - padding + (columns.stride - 1) * masked, count, masked)

    def _fits(self, variant: Separable, cells: int, outputs: int) -> bool:
        across = variant.horizontal
        source = max((run.lanes for run in variant.source_runs), default=1)
        fits = cells * self.channels >= source
        if across.way in ("flat", "shuffled", "folded") and not across.run.masked:
            fits &= outputs * (self.channels if across.way == "flat" else 1) >= across.run.lanes
        return fits

    def _variant(self, width: Width) -> Separable:
        form = replace(self.form, narrow=width.cells < _LONG)
        border = Run.of(self.channels, self._lanes(self.band), self._masks(True))
        border_run = border if self.layer.columns.border else None
        passes = self._depth(width), self._vertical(width), self._horizontal(width, form)
        return Separable(self.layer, form, *passes, border_run)

    def _masks(self, packed: bool) -> bool:
        return packed and has_masks(self.target) and self.layer.total.widest <= 8

    def _lanes(self, types: Types) -> int:
        """One register of the input, or at most two of the state."""
        size = self.target.vector_bytes
        return floor_power_of_two(min(size // self.layer.element.size, 2 * size // types.size))

    def _source_run(self, width: Width, lanes: int) -> Run:
        """Over the elements that lie side by side in a row of a tile's input."""
        lanes = floor_power_of_two(lanes if self.form.src_packed else min(lanes, 8))
        if not self.form.flat:
            return Run.of(self.channels, lanes, self._masks(True))
        return _line_run(width, width.cells * self.channels, lanes)

    def _depth(self, width: Width) -> Depth | None:
        if self.layer.slices.still:
            return None
        types = self._types(self.problem.slices.kernel)
        lanes = self._lanes(types) * (1 if self.layer.slices.kernel in range(1, 6) else 2)
        run = Run(lanes, True) if self._masks(self.form.src_packed) else self._source_run(width, lanes)
        return Depth(types, run)

    def _vertical(self, width: Width) -> Vertical:
        rows = self.problem.rows
        shared = group(self.problem)
        if self.layer.rows.kernel and rows.kernel <= UNROLLED_TAPS + 1:
            step = 1 if shared == 1 else 2 if rows.stride > 1 else 4
            return Vertical(self.band, self._source_run(width, self._lanes(self.band)), step, False)
        slides = shared > 3 and self.layer.reducer.subtracts and self.layer.slices.still
        run = self._source_run(width, 4 * self.target.vector_bytes // self.band.size)
        return Vertical(self.band, run, 0, shared > 1, slides)

    def _horizontal(self, width: Width, form: Form) -> Horizontal:
        columns = self.problem.columns
        layer = self.layer
        masks = self._masks(form.dst_packed)
        lanes = self._lanes(layer.total)
        pieces = (
            Pieces() if self.problem.placement.adaptive else Pieces.of(columns, layer.reducer, self.height)
        )
        if pieces.shuffles and form.flat and columns.stride == 1 and form.channels != 1:
            run = _line_run(width, width.outputs * self.channels, lanes)
            return Horizontal("flat", run, pieces, in_registers=self._fits_registers())
        if pieces.shuffles and form.flat and form.channels:
            # Shuffles across more registers than this are slow to compile, and no quicker to run.
            load_bytes = (16 if columns.stride < 4 else 5) * self.target.vector_bytes
            windows = floor_power_of_two(load_bytes // (columns.stride * form.channels * layer.total.size))
            run = _line_run(width, width.outputs, min(lanes, windows))
            return Horizontal("shuffled", run, pieces, in_registers=self._fits_registers())
        if not pieces.shuffles and (cells := self._folded_cells()):
            windows = FOLDED_WINDOWS if form.flat else 1
            if self.problem.placement.adaptive:
                return Horizontal("folded", Run.of(self.problem.box.w, windows, masks), Pieces(), cells)
            return Horizontal("folded", _line_run(width, width.outputs, windows), Pieces(), cells)
        if sliding := self._sliding_lanes(pieces, form):
            return Horizontal("sliding", Run.of(self.channels, sliding, masks), Pieces())
        return Horizontal("across", Run.of(self.channels, lanes, masks), pieces)

    def _sliding_lanes(self, pieces: Pieces, form: Form) -> int:
        """The channels whose windows can slide along a row in registers, or 0."""
        columns = self.problem.columns
        kept = columns.kernel - columns.stride
        if not pieces.groups or form.channels or form.narrow or kept < 1 or columns.dilation > 1:
            return 0
        # Sliding takes the taps one by one, unless it doubles. Pieces take fewer steps, in another order.
        if (pieces.levels or pieces.in_pairs) and not (self.layer.reducer.idempotent and columns.stride == 1):
            return 0
        registers = min((self.target.registers - 4) // kept, 4)
        return registers and floor_power_of_two(registers * self.target.vector_bytes // self.layer.total.size)

    def _fits_registers(self) -> bool:
        columns = self.problem.columns
        total = self.layer.total
        if self.target.vector_bytes < 64 or not self.form.channels:
            return False
        overlap = (columns.extent - columns.stride) * self.form.channels * total.size
        return total == self.band and total.widest in (4, 8) and overlap <= 2 * self.target.vector_bytes

    def _folded_cells(self) -> int:
        """The cells in a vector of a window, or 0 if windows are better not loaded so."""
        columns = self.problem.columns
        channels = self.task.adjacent  # The region's could change the order of a sum.
        if channels > FEW_CHANNELS or columns.dilation > 1:
            return 0
        room = self.target.vector_bytes // (self.layer.total.widest * ceil_power_of_two(int(channels)))
        if not self.problem.placement.adaptive:
            wanted = ceil_power_of_two(columns.kernel) if columns.kernel <= 32 * columns.stride else 0
        else:
            wanted = _SHORT_WINDOW // 2 if columns.kernel <= _SHORT_WINDOW else room
        return min(room, wanted) if room > 1 else 0


def _line_run(width: Width, elements: int, lanes: int) -> Run:
    if width.masked and lanes > 1:
        return Run(int(least(ceil_power_of_two(elements), lanes)), True)
    return Run.of(elements, lanes, False)
