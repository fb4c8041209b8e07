"""A layer within one generated function: the one place where its cells are read and its results written."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer, Step, product
from poolkit.cpu.codegen.values import F64, I32, U32, Value
from poolkit.cpu.pooling.shared.axes import AXES, Along
from poolkit.cpu.pooling.shared.layer import OPERANDS, Layer
from poolkit.cpu.reducers.base import Cells
from poolkit.cpu.reducers.state import Buffer, State, Types

#: Coordinates, named as in `Dims`.
Place: TypeAlias = dict[str, Value]


class Lanes(NamedTuple):
    """Where the lanes of a vector lie in the output, relative to the first."""

    axis: str
    """The axis along which they step, if the outputs are not packed."""
    planes: Callable[[], Value]
    """Their channels, or their slices if that is the axis."""
    columns: Callable[[], Value]
    mask: Value | None = None


class Frame:
    def __init__(self, b: KernelBuilder, layer: Layer, packed: bool) -> None:
        """``packed`` says that the lanes of an output vector are adjacent in memory."""
        b.name_operands(*OPERANDS)
        self.b = b
        self.layer = layer
        self.reducer = layer.reducer
        self.packed = packed
        self.slices, self.rows, self.columns = map(Along, [b] * len(AXES), AXES, layer.axes)
        self.taps = product(self.slices.kernel, self.rows.kernel, self.columns.kernel)
        #: That of a whole window.
        self.divisor = b["divisor"] if layer.divisor == "given" else self.taps

    def buffer(self, offset: Index, types: Types) -> Buffer:
        """States in scratch, from so many bytes on. Each field has a copy of the scratch of its own."""
        return Buffer.at(self.b.scratch + offset, self.b["field_bytes"] if types[1:] else 0, types)

    def plane_lanes(self, lanes: int, axis: str = "c", mask: Value | None = None) -> Lanes:
        return Lanes(axis, lambda: self.b.iota(lanes), lambda: self.b.constant(I32, 0), mask)

    def row_lanes(self, pixels: int, channels: int, mask: Value | None = None) -> Lanes:
        return Lanes(
            "w" if channels == 1 else "c",
            lambda: self.b.vector(I32, [i % channels for i in range(pixels * channels)]),
            lambda: self.b.vector(I32, [i // channels for i in range(pixels * channels)]),
            mask,
        )

    def read(
        self,
        address: Pointer,
        lanes: int,
        types: Types,
        position: Callable[[], Value],
        step: Step = None,
        mask: Value | None = None,
        channel: Value | None = None,
    ) -> State:
        """The states of a vector of the input, loaded as by `Pointer.load`."""
        stored = self.layer.element.load(address, lanes, step, mask)
        cells = Cells(stored, position, channel=None if channel is None else (channel, mask))
        return self.reducer.lift(self.b, cells, types)

    def zero(self, types: Types, lanes: int) -> State:
        """The state of a cell of a constant border."""
        stored = self.b["zero_in"].to(self.layer.element.stored).splat(lanes)
        return self.reducer.lift(self.b, Cells(stored, lambda: self.b.word(0)), types)

    def or_outside(self, along: Along, cell: Value, lifted: State, weight: Index) -> State:
        """What a cell of ``weight`` input cells holds, given the nearest one that could be loaded."""
        if along.border == "constant":
            lifted = lifted.where(cell.within(along.size), self.zero(lifted.types, lifted.lanes))
        # Undilated, the edge cell is already in the window, so repeating it keeps a max.
        if not along.padded or (self.reducer.idempotent and along.dilation == 1 and not along.border):
            return lifted
        return lifted.where(along.holds(cell), self.reducer.padding(self.b, lifted.types, weight))

    def position(self, row: Value, column: Value, top: Value, deep: Index = 0) -> Value:
        """The rank of a cell that lies ``deep`` slices into its window, counted from row ``top``."""
        assert self.layer.indices
        position = column.to(I32)
        if not self.layer.indices.in_order:
            position *= self.columns["rank"].to(I32)
        if not self.slices.still:
            position += (self.slices["rank"] * deep).to(I32)
        return position if self.rows.still else position + ((row - top) * self.rows["rank"]).to(I32)

    def write(self, total: State, cells: Index, divisor: Index, at: Place, lanes: Lanes, top: Value) -> None:
        """Finish a vector of windows whose first lane is the output ``at``."""
        b = self.b
        results = self.reducer.finish(b, total, cells, divisor)
        results[0] = self.reducer.results.bounded(b, results[0])
        if self.layer.indices:
            results[1] = self._index(results[1], at, lanes, top)
        for name, result in zip(OPERANDS[1:], results, strict=False):
            step = None if self.packed else b[f"{name}_{lanes.axis}"]
            offsets = [at[axis] * b[f"{name}_{axis}"] for axis in at if axis != lanes.axis]
            offsets.append(at[lanes.axis] * (result.type.size if step is None else step))
            b.operand(name).plus(b[f"{name}_offset"], *offsets).store(result, step, lanes.mask)

    def _index(self, position: Value, at: Place, lanes: Lanes, top: Value) -> Value:
        b = self.b
        indices = self.layer.indices
        assert indices
        origin = {**at, "d": self.slices.cells(at["d"])[0], "h": at["h"] if self.rows.still else top}
        if indices.space == "window":
            return self._tap(position, at, origin, lanes).to(U32).to(indices.type)
        index = position.to(U32).to(indices.type)
        if indices.space == "item":
            index *= b["index_unit"].to(indices.type)
        if indices.counts_channels or lanes.axis == "d":
            step = b["index_d" if lanes.axis == "d" else "index_c"]
            index += lanes.planes().to(indices.type) * step.to(indices.type)
        base = b["index_base"]
        for axis in sorted("ncdh", key=lambda axis: b.depth(origin[axis].name)):
            base += origin[axis] * b[f"index_{axis}"]
        return index + base.to(indices.type)

    def _tap(self, position: Value, at: Place, origin: Place, lanes: Lanes) -> Value:
        """The number of a position among the taps of its window."""
        b = self.b
        columns = self.columns
        tap = b.constant(I32, 0)
        for name, along in (("d", self.slices), ("h", self.rows)):
            if not along.still:
                cell = ((position.to(F64) + 0.5) * (b.constant(F64, 1) / along["rank"].to(F64))).to(I32)
                position -= cell * along["rank"].to(I32)
                inward = cell + (origin[name] - along.start(at[name])).to(I32)
                tap = tap * b.word(along.kernel).to(I32) + inward // along.dilation
        first = columns.start(at["w"]).to(I32) + lanes.columns() * b.word(columns.stride).to(I32)
        return tap * b.word(columns.kernel).to(I32) + (position - first) // columns.dilation
