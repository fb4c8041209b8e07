"""One tile of the separable schedule: a stack of output planes, a band of rows, a strip of columns, and a
block of channels.

The vertical pass reduces input rows into the band, a scratch array with one padded line for each output
row of each plane. The horizontal pass reduces the band into the output. So the input is only ever read
within its rows, and the horizontal pass never meets a border. If the depth is pooled, a first pass reduces
slices into the slab, which the vertical pass then reads in place of the input.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from poolkit.cpu.codegen.borders import REPEATING
from poolkit.cpu.codegen.builder import Index, KernelBuilder, Step
from poolkit.cpu.codegen.runs import Run, fitting
from poolkit.cpu.codegen.values import F32, I32, Value
from poolkit.cpu.codegen.views import ChannelView
from poolkit.cpu.pooling.shared.frame import Frame
from poolkit.cpu.pooling.shared.layer import Layer
from poolkit.cpu.pooling.shared.pieces import Pieces
from poolkit.cpu.reducers.state import Buffer, Types

#: `Tile.cells_of` is exact for lines of fewer elements.
MAX_FLAT_LINE = 2**20


@dataclass(frozen=True)
class Form:
    """How a line of the band maps to memory. A cell is the ``channels`` of one pixel."""

    channels: int | None
    """None if they are read at run time."""
    flat: bool
    """Whether vectors may run across cells; if not, they stay within one."""
    src_packed: bool
    dst_packed: bool
    narrow: bool
    """Whether lines may be short. The inner loops then go over the planes, and each pass has several runs,
    of which it takes the one that fits its tile."""
    view: ChannelView | None = None


@dataclass(frozen=True)
class Depth:
    types: Types
    runs: tuple[Run, ...]


@dataclass(frozen=True)
class Vertical:
    types: Types
    runs: tuple[Run, ...]
    rows: int
    """The output rows of one unrolled step, or 0 to loop over the taps."""
    scans: bool
    """Whether overlapping windows share running totals."""
    slides: bool = False
    """Whether each row's total comes from the one above, which only a sum of integers does exactly."""


@dataclass(frozen=True)
class Horizontal:
    way: Literal["flat", "shuffled", "folded", "across", "sliding"]
    """A vector of outputs is a flat run at stride 1, neighbouring pixels whose cells are picked out by
    shuffles, neighbouring pixels whose windows were each loaded as vectors, or channels of one pixel, whose
    window is loaded afresh or slides on from the last one."""
    runs: tuple[Run, ...]
    pieces: Pieces
    cells: int = 0
    """In one vector of a folded window."""
    is_one_vector: bool = False
    """Whether that holds the whole window."""
    in_registers: bool = False
    """Whether each cell is loaded once, and taps and levels are made by shuffles."""


class Spot(NamedTuple):
    """One vector of a line of cells."""

    source: Value
    """Its offset in the input, in bytes."""
    element: Value
    """Its offset in scratch, in elements."""
    lanes: int
    mask: Value | None
    columns: Callable[[], Value]
    step: Step


@dataclass(frozen=True)
class Tile:
    frame: Frame
    form: Form
    n: Value
    c: Value
    first_slice: Value
    stack: Value
    """The number of its planes."""
    first_row: Value
    last_row: Value
    first_column: Value
    last_column: Value
    top: Value
    bottom: Value
    """The half-open range of input rows that it reads."""
    left: Value
    right: Value
    """The same for columns."""

    @property
    def b(self) -> KernelBuilder:
        return self.frame.b

    @property
    def layer(self) -> Layer:
        return self.frame.layer

    @property
    def channels(self) -> Index:
        return self.form.channels or self.b["cell"]

    @property
    def origin(self) -> Value:
        """The input column, perhaps in the padding, of each band line's first cell."""
        start = self.frame.columns.start(self.first_column)
        return start.min(self.left) if self.frame.columns.border in REPEATING else start

    def planes(self) -> Iterator[Value]:
        return self.b.range(0, self.stack)

    def outer_planes(self) -> Iterator[Value | None]:
        """With `inner_planes`, a loop over the planes that stands outside or inside those of a pass."""
        return iter([None]) if self.form.narrow else self.planes()

    def inner_planes(self, outer: Value | None) -> Iterator[Value]:
        return self.planes() if outer is None else iter([outer])

    def band(self, row: Value, plane: Value, element: Index, types: Types) -> Buffer:
        offsets = (row - self.first_row) * self.b["row_pitch"], plane * self.b["pitch"], self.b.word(element)
        return self.frame.buffer(0, types).plus(self.b["lead"], *offsets)

    def cells_of(self, elements: Value) -> Value:
        """The cells that hold a vector of a flat line's elements."""
        if isinstance(self.channels, int):
            return elements // self.channels
        return ((elements.to(F32) + 0.5) * (self.b.constant(F32, 1) / self.channels.to(F32))).to(I32)

    def fitting(self, runs: Sequence[Run], count: Value) -> Iterator[Run]:
        """For `spots`. A step of a view takes a vector for each channel, so its lanes count cells."""
        return fitting(self.b, runs, count if self.form.view else count * self.channels)

    def spots(self, run: Run, first: Value, count: Value) -> Iterator[Spot]:
        """The vectors of ``count`` cells from input column ``first``."""
        b = self.b
        lanes = run.lanes
        size = self.layer.element.size
        if view := self.form.view:
            for cell in b.sweep(count, lanes):
                for at, picks in view.vectors(lanes):
                    yield Spot(
                        cell * b["src_w"], cell * view.channels + at, lanes, None, lambda: first, picks
                    )
        elif self.form.flat:
            step = None if self.form.src_packed else b["src_w"]
            for start, mask in run.sweep(b, count * self.channels):

                def columns(start: Value = start) -> Value:
                    return self.cells_of(b.iota(lanes) + start.to(I32)) + first.to(I32)

                yield Spot(start * (size if step is None else step), start, lanes, mask, columns, step)
        else:
            for pixel in b.range(0, count):
                for c, mask in run.sweep(b, self.channels):
                    source = pixel * b["src_w"] + c * size
                    yield Spot(source, pixel * self.channels + c, lanes, mask, lambda: first + pixel, None)  # noqa: B023
