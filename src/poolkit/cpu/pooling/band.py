"""One tile of the separable schedule: a band of output rows, a strip of columns, a block of channels.

The vertical pass reduces input rows into the band, a scratch array with one padded row for each output
row. The horizontal pass reduces the band into the output. So the input is only ever read within its rows,
and the horizontal pass never meets a border.
"""

from dataclasses import dataclass

from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.values import Type, Value
from poolkit.cpu.pooling.layer import Frame, Layer


@dataclass(frozen=True)
class Form:
    """How a row of the band maps to memory. A cell is the ``channels`` of one pixel."""

    channels: int
    flat: bool
    """Whether vectors may run across cells; if not, they stay within one."""
    src_packed: bool
    dst_packed: bool
    narrow: bool
    """Whether both passes go down one vector's width at a time, since a row is too short for a loop."""


@dataclass(frozen=True)
class Vertical:
    type: Type
    lanes: int
    rows: int
    """The output rows of one unrolled step, or 0 to loop over the taps."""
    scans: bool
    """Whether overlapping windows share running totals."""
    slides: bool = False
    """Whether each row's total comes from the one above, which only a sum of integers does exactly."""


@dataclass(frozen=True)
class Horizontal:
    lanes: int
    along_row: bool
    """Whether a vector holds neighbouring outputs, or channels of one."""
    radix: int
    levels: int
    """Level ``i`` holds, at every cell, the total of ``radix ** i`` taps. Level 0 is the band."""
    taps: tuple[tuple[int, int], ...]
    """The (level, first tap) pieces of a window, or none to loop over its taps."""


@dataclass(frozen=True)
class Tile:
    frame: Frame
    form: Form
    n: Value
    c: Value
    first_row: Value
    last_row: Value
    first_column: Value
    last_column: Value
    left: Value
    """The input column, perhaps in the padding, of each band row's first cell."""
    top: Value
    """The first input row that the band reads."""

    @property
    def b(self) -> KernelBuilder:
        return self.frame.b

    @property
    def layer(self) -> Layer:
        return self.frame.layer

    def band_row(self, row: Value, type_: Type) -> Pointer:
        return self.b.scratch + (row - self.first_row) * (self.b["pitch"] * type_.size)
