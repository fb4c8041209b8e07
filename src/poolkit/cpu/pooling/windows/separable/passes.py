"""The way that each pass of the separable schedule takes, which is all that it compiles in.

The order of a float sum follows from the window and the channels, never from the sizes.
"""

from dataclasses import replace

from poolkit.core.integers import ceil_div, floor_power_of_two, round_up
from poolkit.core.sizes import least, most
from poolkit.cpu.codegen.runs import Run, ceil_power_of_two, has_masks, ladder
from poolkit.cpu.pooling.shared.layer import FEW_CHANNELS, Layer, Task, are_packed
from poolkit.cpu.pooling.shared.pieces import UNROLLED_TAPS, Pieces
from poolkit.cpu.pooling.windows.separable.band import MAX_FLAT_LINE, Depth, Form, Horizontal, Vertical
from poolkit.cpu.pooling.windows.separable.kernel import Separable
from poolkit.cpu.reducers.base import STRETCH
from poolkit.cpu.reducers.state import Types
from poolkit.ops.pooling.canonical import Stacks

INDEXED_BAND_ROWS = 16
FOLDED_WINDOWS = 8
#: A longer pixel is cut into blocks of channels.
BLOCK_BYTES = 256
NARROW_BYTES = 192
_NARROW_VECTORS = 3
#: Integer sums of adaptive windows are sized for at least so many cells, so that most sizes share a type.
_LEAST_ADAPTIVE_TAPS = 1024
_LEAST_ADAPTIVE_HEIGHT = 256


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
        fewest = _LEAST_ADAPTIVE_HEIGHT if self.problem.placement.adaptive else 1
        return self.layer.reducer.types(most(cells, fewest))

    def _form(self) -> tuple[int, Form]:
        """The channels of a cell, and the form of a line that is not narrow."""
        problem = self.problem
        channels = problem.box.c
        if view := self.task.view:
            return view.channels, Form(view.channels, True, False, True, False, view)
        if self.task.adjacent == 1 or channels == 1:
            return 1, Form(1, True, are_packed(problem.inputs, "w"), are_packed(problem.outputs, "w"), False)
        dst_packed = are_packed(problem.outputs, "c")
        flat = (
            dst_packed
            and channels * self.band.size <= BLOCK_BYTES
            and are_packed(self.task.tensors, "w", channels)
            and (not problem.has_indices or 16 * problem.columns.extent * channels < MAX_FLAT_LINE)
        )
        blocks = ceil_div(channels * self.band.size, BLOCK_BYTES)
        channels = least(round_up(ceil_div(channels, blocks), 16), channels)
        known = int(channels) if channels <= FEW_CHANNELS else None
        return known or channels, Form(known, bool(flat), True, dst_packed, False)

    def variant(self, cells: int, outputs: int) -> Separable:
        """For strips with at least so many input cells and outputs. All sizes share two of these."""
        wide = self._variant(self.form)
        if not self.form.flat:
            return wide
        # A scan goes down a column in registers, which suits somewhat wider lines too.
        narrow_bytes = NARROW_BYTES if wide.vertical.scans else _NARROW_VECTORS * self.target.vector_bytes
        fits = self.problem.columns.size * (self.channels * self.band.size) > narrow_bytes
        sources = [spec.runs[0] for spec in (wide.depth, wide.vertical) if spec]
        elements = cells if self.form.view else cells * self.channels
        fits &= elements >= max(1 if run.masked else run.lanes for run in sources)
        across = wide.horizontal
        if across.way in ("flat", "shuffled", "folded") and not across.runs[0].masked:
            fits &= outputs * (self.channels if across.way == "flat" else 1) >= across.runs[0].lanes
        return wide if fits else self._variant(replace(self.form, narrow=True))

    def _variant(self, form: Form) -> Separable:
        border = Run.of(self.channels, self._lanes(self.band), self._masks(True))
        passes = self._depth(form), self._vertical(form), self._horizontal(form)
        return Separable(self.layer, form, *passes, border if self.layer.columns.border else None)

    def _masks(self, packed: bool) -> bool:
        return packed and has_masks(self.target) and self.layer.total.widest <= 8

    def _lanes(self, types: Types) -> int:
        """One register of the input, or at most two of the state."""
        size = self.target.vector_bytes
        return floor_power_of_two(min(size // self.layer.element.size, 2 * size // types.size))

    def _line_runs(self, form: Form, lanes: int, packed: bool) -> tuple[Run, ...]:
        return ladder(lanes, self._masks(packed)) if form.narrow else (Run(lanes),)

    def _source_runs(self, form: Form, lanes: int) -> tuple[Run, ...]:
        """Over the elements that lie side by side in a row of a tile's input."""
        lanes = floor_power_of_two(lanes if form.src_packed or form.view else min(lanes, 8))
        if not form.flat:
            return (Run.of(self.channels, lanes, self._masks(True)),)
        return self._line_runs(form, lanes, form.src_packed)

    def _depth(self, form: Form) -> Depth | None:
        if self.layer.slices.still:
            return None
        types = self._types(self.problem.slices.kernel)
        lanes = self._lanes(types) * (1 if self.layer.slices.kernel in range(1, 6) else 2)
        return Depth(
            types, (Run(lanes, True),) if self._masks(form.src_packed) else self._source_runs(form, lanes)
        )

    def _vertical(self, form: Form) -> Vertical:
        rows = self.problem.rows
        shared = group(self.problem)
        if self.layer.rows.kernel and rows.kernel <= UNROLLED_TAPS + 1:
            step = 1 if shared == 1 else 2 if rows.stride > 1 else 4
            return Vertical(self.band, self._source_runs(form, self._lanes(self.band)), step, False)
        slides = shared > 3 and self.layer.reducer.subtracts and self.layer.slices.still
        registers = 2 if form.narrow and self.target.vector_bytes == 64 else 4
        runs = self._source_runs(form, registers * self.target.vector_bytes // self.band.size)
        return Vertical(self.band, runs, 0, shared > 1, slides)

    def _horizontal(self, form: Form) -> Horizontal:
        columns = self.problem.columns
        layer = self.layer
        masks = self._masks(form.dst_packed)
        lanes = self._lanes(layer.total)
        pieces = (
            Pieces() if self.problem.placement.adaptive else Pieces.of(columns, layer.reducer, self.height)
        )
        if pieces.shuffles and form.flat and columns.stride == 1 and form.channels != 1:
            runs = self._line_runs(form, lanes, form.dst_packed)
            return Horizontal("flat", runs, pieces, in_registers=self._fits_registers())
        if pieces.shuffles and form.flat and form.channels:
            # Shuffles across more registers than this are slow to compile, and no quicker to run.
            load_bytes = (16 if columns.stride < 4 else 5) * self.target.vector_bytes
            windows = floor_power_of_two(load_bytes // (columns.stride * form.channels * layer.total.size))
            runs = self._line_runs(form, min(lanes, windows), form.dst_packed)
            return Horizontal("shuffled", runs, pieces, in_registers=self._fits_registers())
        if not pieces.shuffles and (folded := self._folded(form)):
            return folded
        if sliding := self._sliding_lanes(pieces, form):
            return Horizontal("sliding", (Run.of(self.channels, sliding, masks),), Pieces())
        return Horizontal("across", (Run.of(self.channels, lanes, masks),), pieces)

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

    def _folded(self, form: Form) -> Horizontal | None:
        """None if windows are better not loaded as vectors."""
        columns = self.problem.columns
        adaptive = self.problem.placement.adaptive
        channels = self.task.interleaved  # The region's could change the order of a sum.
        if channels > FEW_CHANNELS or columns.dilation > 1:
            return None
        room = self.target.vector_bytes // (self.layer.total.widest * ceil_power_of_two(int(channels)))
        if room < 2 or (not adaptive and columns.kernel > 32 * columns.stride):
            return None
        if adaptive:
            cells = next((cells for cells in (4, 8) if cells < room and columns.kernel <= cells), room)
            runs: tuple[Run, ...] = (
                Run.of(self.problem.box.w, FOLDED_WINDOWS, self._masks(form.dst_packed)),
            )
        else:
            cells = min(room, ceil_power_of_two(columns.kernel))
            runs = self._line_runs(form, FOLDED_WINDOWS, False)
        return Horizontal("folded", runs if form.flat else (Run(1),), Pieces(), cells, cells < room)
