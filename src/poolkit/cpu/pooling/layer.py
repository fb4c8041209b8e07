"""What every pooling schedule needs: the layer, its divisors, and writing values and indices."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from poolkit.core.tensor import sizes_of, strides_of
from poolkit.cpu.codegen import rounding, tiles
from poolkit.cpu.codegen.builder import Index, KernelBuilder
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.values import F64, I32, I64, U32, Type, Value
from poolkit.cpu.pooling import power
from poolkit.cpu.pooling.along import AXES, Along, Steps, axis_parameters
from poolkit.cpu.pooling.ordered import OrderedExtreme
from poolkit.cpu.pooling.reducers import Extreme, FirstExtreme, FloatSum, IntegerMean, Reducer
from poolkit.ops.pooling.canonical import Stacks
from poolkit.ops.pooling.problem import Pooling

#: Up to so many channels of a pixel are compiled in, so that shuffles can serve them.
FEW_CHANNELS = 4


def dense_channels(problem: Stacks) -> int:
    """Those of a pixel, if all the tensors' rows are dense runs of them; else 0."""
    tensors, channels = problem.inputs + problem.outputs, sizes_of(problem.src).c
    if strides_of(problem.src).c != problem.src.dtype.itemsize:
        channels = 1
    elif problem.box.c < channels or any(strides_of(t).c != t.dtype.itemsize for t in tensors):
        return 0
    dense = all(strides_of(t).w == channels * t.dtype.itemsize or sizes_of(t).w == 1 for t in tensors)
    return channels if dense and channels <= FEW_CHANNELS else 0


@dataclass(frozen=True)
class Indices:
    space: str
    type: Type
    in_order: bool
    counts_channels: bool


@dataclass(frozen=True)
class Layer:
    """The compiled-in part of a pooling problem."""

    reducer: Reducer
    slices: Steps
    rows: Steps
    columns: Steps
    total: Type
    """The accumulator of a whole window."""
    divisor_varies: bool
    indices: Indices | None

    @classmethod
    def of(cls, problem: Stacks, fixed: bool, rows_spanned: int) -> "Layer":
        """``rows_spanned`` bounds the input rows over which the schedule compares positions."""
        reducer, indices = make_reducer(problem, problem.positions(rows_spanned)), None
        if problem.has_indices:
            type_ = I64 if problem.outputs[1].dtype.itemsize == 8 else U32
            indices = Indices(problem.epilogue.indices, type_, problem.in_order, problem.index_steps.c != 0)
        slices, rows, columns = (Steps.of(problem, axis, fixed) for axis in problem.axes)
        total = reducer.accumulator(problem.taps)
        return cls(reducer, slices, rows, columns, total, problem.divisor_varies, indices)

    def ordered(self) -> "Layer":
        """For a schedule that takes cells in the order of their positions. Float indices then cost less."""
        if not (self.indices and self.indices.in_order and self.element.is_float):
            return self
        reducer = OrderedExtreme(self.element, self.reducer.op, "", False)
        return replace(self, reducer=reducer, total=reducer.accumulator(1))

    @property
    def element(self) -> Element:
        return self.reducer.element

    @property
    def axes(self) -> tuple[Steps, Steps, Steps]:
        return self.slices, self.rows, self.columns

    @property
    def padded(self) -> bool:
        return any(axis.padded for axis in self.axes)

    def name(self, schedule: str) -> str:
        axes = self.axes[self.slices.still :]
        if not all(axis.kernel for axis in axes):
            return f"{self.reducer.name}_{schedule}"
        kernels, strides = [str(axis.kernel) for axis in axes], [str(axis.stride) for axis in axes]
        stride = "x".join(strides) if len(set(strides)) > 1 else strides[0]
        return f"{self.reducer.name}_{'x'.join(kernels)}s{stride}_{schedule}"


def make_reducer(problem: Pooling, positions: int = 0) -> Reducer:
    element = Element(problem.src.dtype)
    rounds = not element.is_float and (problem.reduction.op == "avg" or problem.epilogue.rescale.changes)
    common = (
        element,
        problem.reduction.op,
        problem.epilogue.ties if rounds else "",
        problem.epilogue.rescale.changes,
    )
    if problem.reduction.power:
        return power.make_reducer(element, problem.reduction)
    if problem.has_indices:
        return FirstExtreme(*common, FirstExtreme.bits_for(element, positions))
    if problem.reduction.op in ("max", "min"):
        return Extreme(*common)
    return FloatSum(*common, problem.reduction.divides) if element.is_float else IntegerMean(*common)


def layer_parameters(problem: Stacks) -> dict[str, float]:
    corner, steps = problem.corner, problem.index_steps
    parameters = rounding.rescale_parameters(problem.epilogue.rescale)
    for name, tensor in zip(("src", "dst", "idx"), problem.inputs + problem.outputs, strict=False):
        parameters |= tiles.tensor_parameters(name, tensor, corner)
    parameters |= axis_parameters(problem, problem.axes)
    parameters |= {f"{name}_rank": rank for name, rank in zip(AXES, problem.ranks, strict=True)}
    parameters |= {f"index_{axis}": step for axis, step in steps._asdict().items()}
    return parameters | {
        "index_base": corner.n * steps.n + corner.c * steps.c,
        "index_unit": problem.index_unit,
    }


def every(cells: Value, step: int, first: int, width: int) -> Value:
    """Every ``step``-th cell from ``first``, of cells that are ``width`` lanes wide."""
    return cells.pick([i for i in range(cells.lanes) if i // width % step == first])


def product(*factors: Index) -> Index:
    """A Python number if all the factors are."""
    result: Index = 1
    for factor in factors:
        result = factor * result if isinstance(factor, Value) else result * factor
    return result


class Lanes(NamedTuple):
    """Where the lanes of a vector lie in the output, relative to the first."""

    axis: str
    """The axis along which they step, if the outputs are not packed."""
    planes: Callable[[], Value]
    """Their channels, or their slices if that is the axis."""
    columns: Callable[[], Value]
    mask: Value | None = None


class Frame:
    """A layer within one generated function. An output's place is a dictionary of its n, c, d, h and w."""

    def __init__(self, b: KernelBuilder, layer: Layer, packed: bool) -> None:
        """``packed`` says that the lanes of an output vector are adjacent in memory."""
        self.b, self.layer, self.reducer, self.packed = b, layer, layer.reducer, packed
        self.slices, self.rows, self.columns = map(Along, [b] * len(AXES), AXES, layer.axes)

    @property
    def taps(self) -> Index:
        return product(self.slices.kernel, self.rows.kernel, self.columns.kernel)

    def plane_lanes(self, lanes: int, axis: str = "c", mask: Value | None = None) -> Lanes:
        return Lanes(axis, lambda: self.b.iota(lanes), lambda: self.b.constant(I32, 0), mask)

    def row_lanes(self, pixels: int, channels: int, mask: Value | None = None) -> Lanes:
        return Lanes(
            "w" if channels == 1 else "c",
            lambda: self.b.vector(I32, [i % channels for i in range(pixels * channels)]),
            lambda: self.b.vector(I32, [i // channels for i in range(pixels * channels)]),
            mask,
        )

    def zero(self, type_: Type, lanes: int) -> Value:
        """The accumulator of a cell of a constant border."""
        stored = self.b["zero_in"].to(self.layer.element.stored).splat(lanes)
        return self.reducer.lift(self.b, stored, type_, lambda: self.b.word(0))

    def or_outside(self, along: Along, cell: Value, lifted: Value, weight: Index) -> Value:
        """What a cell of ``weight`` input cells holds, given the nearest one that could be loaded."""
        if along.border == "constant":
            lifted = cell.within(along.size).select(lifted, self.zero(lifted.type, lifted.lanes))
        # Undilated, the edge cell is already in the window, so repeating it keeps a max.
        if not along.padded or (self.reducer.idempotent and along.dilation == 1 and not along.border):
            return lifted
        return along.holds(cell).select(lifted, self.reducer.padding(self.b, lifted.type, weight))

    def position(self, row: Value, column: Value, top: Value, deep: Index = 0) -> Value:
        """The rank of a cell that lies ``deep`` slices into its window, counted from row ``top``."""
        assert self.layer.indices
        position = column.to(I32)
        if not self.layer.indices.in_order:
            position *= self.columns["rank"].to(I32)
        if not self.slices.still:
            position += (self.slices["rank"] * deep).to(I32)
        return position if self.rows.still else position + ((row - top) * self.rows["rank"]).to(I32)

    def write(
        self, total: Value, cells: Index, divisor: Index, at: dict[str, Value], lanes: Lanes, top: Value
    ) -> None:
        """Finish a vector of windows whose first lane is the output ``at``."""
        b, finished = self.b, self.reducer.finish(self.b, total, cells, divisor)
        results = [finished.value]
        if finished.position is not None:
            results.append(self._index(finished.position, at, lanes, top))
        for array, (name, result) in enumerate(zip(("dst", "idx"), results, strict=False), start=1):
            step = None if self.packed else b[f"{name}_{lanes.axis}"]
            steps = {axis: b[f"{name}_{axis}"] for axis in at if axis != lanes.axis}
            offsets = [at[axis] * steps[axis] for axis in steps]
            offsets.append(at[lanes.axis] * (result.type.size if step is None else step))
            b.arrays[array].plus(b[f"{name}_offset"], *offsets).store(result, step, lanes.mask)

    def _index(self, position: Value, at: dict[str, Value], lanes: Lanes, top: Value) -> Value:
        b, indices = self.b, self.layer.indices
        assert indices
        origin = {**at, "d": self.slices.cells(at["d"])[0], "h": at["h"] if self.rows.still else top}
        if indices.space == "window":
            return self._tap(position, at, origin, lanes).to(U32).to(indices.type)
        index, base = position.to(U32).to(indices.type), b["index_base"]
        if indices.space == "item":
            index *= b["index_unit"].to(indices.type)
        if indices.counts_channels or lanes.axis == "d":
            step = b["index_d" if lanes.axis == "d" else "index_c"]
            index += lanes.planes().to(indices.type) * step.to(indices.type)
        for axis in sorted("ncdh", key=lambda axis: b.depth(origin[axis].name)):
            base += origin[axis] * b[f"index_{axis}"]
        return index + base.to(indices.type)

    def _tap(self, position: Value, at: dict[str, Value], origin: dict[str, Value], lanes: Lanes) -> Value:
        """The number of a position among the taps of its window."""
        b, columns, tap = self.b, self.columns, self.b.constant(I32, 0)
        for name, along in (("d", self.slices), ("h", self.rows)):
            if not along.still:
                cell = ((position.to(F64) + 0.5) * (b.constant(F64, 1) / along["rank"].to(F64))).to(I32)
                position -= cell * along["rank"].to(I32)
                inward = cell + (origin[name] - along.start(at[name])).to(I32)
                tap = tap * b.word(along.kernel).to(I32) + inward // along.dilation
        first = columns.start(at["w"]).to(I32) + lanes.columns() * b.word(columns.stride).to(I32)
        return tap * b.word(columns.kernel).to(I32) + (position - first) // columns.dilation
