"""The shape of the separable schedule's tiles, and the layout of its scratch."""

from poolkit.core.integers import ceil_div, round_up
from poolkit.core.selection import Schedule
from poolkit.core.sizes import clamp, least, most, where
from poolkit.core.tensor import strides_of
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.borders import REPEATING
from poolkit.cpu.pooling.shared.layer import FEW_CHANNELS, Task, layer_parameters
from poolkit.cpu.pooling.shared.pieces import UNROLLED_TAPS
from poolkit.cpu.pooling.windows.separable.band import MAX_FLAT_LINE
from poolkit.cpu.pooling.windows.separable.passes import (
    BLOCK_BYTES,
    FOLDED_WINDOWS,
    INDEXED_BAND_ROWS,
    NARROW_BYTES,
    Passes,
    group,
    rows_spanned,
)
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.canonical import is_still

#: With the rows being read and written, a band of this size stays in the first-level cache.
_BAND_BYTES = 6 << 10
_SLAB_BYTES = 16 << 10
_ROW_BYTES = 4 << 10
_LEAST_STACK = 8
_PREFETCH_BYTES = 2048
#: A sliding tile is at least this many windows tall.
_SLIDES = 2
#: The horizontal pass reads whole vectors past the last cell that it needs.
_SLACK = 2 << 10


def _supports(task: Task) -> bool:
    """The band holds padding, so a window that is mostly padding is better clipped by another schedule."""
    problem = task.problem
    if problem.has_indices and problem.positions(rows_spanned(problem)) >= 2**31 - 1:
        return False
    return not problem.may_leave_input or all(
        axis.extent <= 256 or axis.extent <= 2 * axis.size + 256 for axis in problem.axes[1:]
    )


class _Tiles:
    def __init__(self, task: Task) -> None:
        problem = task.problem
        columns = problem.columns
        passes = Passes(task)
        self.task = task
        self.problem = problem
        self.channels = passes.channels

        row_cells = most(_ROW_BYTES // (self.channels * passes.band.size), 4 * columns.extent)
        least_outputs = FOLDED_WINDOWS if problem.placement.adaptive and passes.form.channels else 1
        self.strips = most(problem.box.w // most(row_cells // columns.stride, least_outputs), 1)
        if passes.layer.columns.border == "wrap":
            self.strips = 1  # Each end of a row shows the other.
        shortest = problem.box.w // self.strips
        self.widest = shortest + problem.box.w % self.strips
        first_cells = self._real_cells(problem.corner.w, shortest)
        last_cells = self._real_cells(problem.corner.w + problem.box.w - self.widest, self.widest)
        self.variant = passes.variant(least(first_cells, last_cells), shortest)

        # The vertical pass's stores are aligned, in the lines of the first strip at least.
        aligned = min(
            self.variant.vertical.runs[0].lanes, max(task.target.vector_bytes // passes.band.widest, 1)
        )
        self.pitch = round_up((columns.span(self.widest) + self._beyond(2)) * self.channels, aligned)
        self.lead = -columns.before * self.channels % aligned
        self.joins_rows = self._joins_rows() if self.variant.depth else False

    def _real_cells(self, first: int, outputs: int) -> int:
        """At least so many input columns lie under a strip of outputs."""
        columns = self.problem.columns
        if columns.uneven:
            return most(outputs * columns.size // columns.out, 1)
        left = first * columns.stride - columns.before
        return least(left + columns.span(outputs), columns.size) - most(left, 0)

    def _beyond(self, number: int) -> int:
        """The cells along an axis that a tile may read besides the span of its windows.

        A repeating border shows cells that no window of the tile may hold.
        """
        axis = self.problem.axes[number]
        border = self.variant.layer.axes[number].border
        if border in REPEATING:
            return axis.before + axis.overhang + axis.size * (border == "wrap")
        return int(axis.uneven)

    def _joins_rows(self) -> bool:
        """Whether the depth pass can take a tile's rows as one run."""
        problem = self.problem
        form = self.variant.form
        if not (form.flat and form.src_packed):
            return False
        line = problem.columns.size * self.channels
        joins = strides_of(problem.src).h == line * problem.src.dtype.itemsize
        if problem.has_indices:
            joins &= problem.ranks[1] == problem.columns.size * problem.ranks[2]
            joins &= (rows_spanned(problem) * line < MAX_FLAT_LINE) & (not self.variant.layer.rows.still)
        return joins & (self.widest == problem.columns.out)

    def _slab_bytes(self, band_rows: int) -> int:
        """For one plane."""
        if not self.variant.depth:
            return 0
        rows = self.problem.rows
        line = where(self.joins_rows, self.problem.columns.size * self.channels, self.pitch)
        return (
            least(rows.span(band_rows) + self._beyond(1), rows.size) * line * self.variant.depth.types.widest
        )

    def _band(self) -> tuple[int, int]:
        """The rows and the planes of a band."""
        problem = self.problem
        down = self.variant.vertical
        narrow = self.variant.form.narrow
        step = down.rows or (2 if down.slides else group(problem))
        lines = (1 + narrow) * _BAND_BYTES // (self.pitch * down.types.size)
        count = lines // least(_LEAST_STACK, problem.box.d) if narrow else lines
        if self.variant.depth:
            count = most(count, 4 * (group(problem) - 1))  # Rows that two bands share are reduced twice.
        if problem.has_indices:
            count = least(count, INDEXED_BAND_ROWS)
        count = most(least(count, problem.rows.out + step - 1) // step, 1) * step
        stack = lines // count
        if self.variant.depth:
            stack = least(stack, _SLAB_BYTES // self._slab_bytes(count))
        stacks = ceil_div(problem.box.d, most(stack, _LEAST_STACK if narrow else 1))
        return count, ceil_div(problem.box.d, stacks)

    def _ahead(self, band_rows: int, stack: int) -> int:
        """The bytes from a cell to the one to prefetch."""
        slices, rows, _ = self.problem.axes
        stride = strides_of(self.problem.src)
        if self.variant.depth:
            return stack * slices.stride * stride.d
        if self.variant.form.narrow:
            later = band_rows * rows.stride
        else:
            step = (self.variant.vertical.rows or 1) * rows.stride
            later = ceil_div(_PREFETCH_BYTES, self.pitch * self.problem.src.dtype.itemsize * step) * step
        return where(band_rows >= rows.out, stack * stride.d, later * stride.h)

    def _scratch(self, band_rows: int, stack: int) -> dict[str, int]:
        """Where the parts of one field's scratch start, after the band, and where they end."""
        down = self.variant.vertical
        across = self.variant.horizontal
        row_pitch = stack * self.pitch
        batch = clamp(_ROW_BYTES // (row_pitch * down.types.size), 1, band_rows)
        level_bytes = round_up(
            (batch * row_pitch + self.pitch) * self.variant.layer.total.widest + _SLACK, 64
        )
        band = (band_rows + 3 * down.scans) * row_pitch + self.pitch
        levels = round_up(band * down.types.widest + _SLACK, 64)
        counts = levels + (0 if across.in_registers else len(across.pieces.levels)) * level_bytes
        starts = counts + round_up(self.widest * self.channels * 4 + _SLACK, 64)
        slab = starts + round_up(self.widest * 8, 64)
        return {
            "row_pitch": row_pitch,
            "batch": batch,
            "level_bytes": level_bytes,
            "levels": levels,
            "counts": counts,
            "starts": starts,
            "slab": slab,
            "field_bytes": round_up(slab + stack * self._slab_bytes(band_rows), 64),
        }

    def plan(self) -> Plan:
        problem = self.problem
        corner = problem.corner
        box = problem.box
        band_rows, stack = self._band()
        tile_rows = band_rows
        if self.variant.vertical.slides:
            tile_rows = ceil_div(problem.rows.out, most(problem.rows.out // (_SLIDES * group(problem)), 1))
        first_band = corner.h // tile_rows
        bands = ceil_div(corner.h + box.h, tile_rows) - first_band
        blocks = ceil_div(box.c, self.channels)
        stacks = ceil_div(box.d, stack)
        scratch = self._scratch(band_rows, stack)
        parameters = {
            **layer_parameters(problem),
            **tiles.share_parameters("strip", corner.w, box.w, self.strips),
            **scratch,
            "first_slice": corner.d,
            "last_slice": corner.d + box.d,
            "stack": stack,
            "stacks": stacks,
            "first_row": corner.h,
            "last_row": corner.h + box.h,
            "first_band": first_band,
            "bands": bands,
            "band_rows": band_rows,
            "tile_rows": tile_rows,
            "group": group(problem),
            "channels": box.c,
            "cell": self.channels,
            "blocks": blocks,
            "pitch": self.pitch,
            "joins_rows": self.joins_rows,
            "lead": self.lead,
            "ahead": self._ahead(band_rows, stack),
        }
        items = box.n * blocks * stacks * bands * self.strips
        scratch_bytes = len(self.variant.layer.total) * scratch["field_bytes"]
        return Plan(self.variant, parameters, items, self.task.work(), scratch_bytes)


def _terms(task: Task) -> dict[str, float]:
    """In bytes of states, but for the lines and the pixels."""
    problem = task.problem
    slices, rows, columns = problem.axes
    results = problem.dst.size * task.lane_bytes
    band = results // columns.out * columns.size
    pixels = problem.dst.size // task.adjacent
    taps = least(columns.kernel, columns.stride + UNROLLED_TAPS)
    is_wide, is_adaptive = task.adjacent > FEW_CHANNELS, problem.placement.adaptive
    lines = pixels // columns.out
    vector = task.target.vector_bytes
    vectors = pixels * ceil_div(task.adjacent * task.lane_bytes, vector) * is_wide
    line_vectors = lines * ceil_div(band // lines, vector)
    # Narrow lines go through each pass a stack of planes at a time, and long ones plane by plane.
    is_narrow = band // lines <= NARROW_BYTES
    long_lines = where(is_narrow, 0, lines)
    return task.terms(
        lifts=problem.src.size,
        states=problem.src.size * task.lane_bytes,
        narrow_states=problem.src.size * task.lane_bytes * is_narrow,
        slices=0 if is_still(slices) else band // rows.out * rows.size * slices.kernel,
        rows=line_vectors * least(rows.kernel, rows.stride + UNROLLED_TAPS),
        columns=vectors * taps,
        adaptive_columns=vectors * is_adaptive,
        adaptive_taps=vectors * taps * is_adaptive,
        word_taps=pixels * columns.kernel * (problem.src.dtype.itemsize == 4),
        shuffles=band * taps * (not is_wide),
        strided_shuffles=band * taps * (not is_wide and columns.stride > 2),
        channel_shuffles=band * taps * (not is_wide and task.adjacent > 1 and columns.stride > 1),
        levels=band * columns.kernel.bit_length() * (not is_adaptive and columns.kernel > UNROLLED_TAPS),
        results=results,
        strided_results=problem.dst.size * (columns.stride > 2),
        lines=lines,
        adaptive_lines=lines * is_adaptive,
        interleaved_lines=lines * (task.adjacent > 1),
        padded_lines=lines * problem.may_leave_input,
        padded_long_lines=long_lines * problem.may_leave_input,
        rows_read=lines * least(rows.kernel, rows.stride + UNROLLED_TAPS) * slices.kernel,
        planes=lines // rows.out,
        long_planes=long_lines // rows.out,
        pixels=pixels * is_wide,
        strided_pixels=pixels * is_wide * (columns.stride > 1),
        cut_bytes=problem.src.nbytes * (task.adjacent * task.lane_bytes > BLOCK_BYTES),
        odd_bytes=problem.src.nbytes * task.is_odd * is_wide,
    )


SCHEDULE = Schedule("separable", _supports, _terms, lambda task: _Tiles(task).plan())
