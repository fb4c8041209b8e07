"""What every pooling schedule needs: window geometry, divisors, and writing values and indices."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from poolkit.core.tensor import Dims
from poolkit.cpu.codegen import rounding, tiles
from poolkit.cpu.codegen.builder import Index, KernelBuilder
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.values import F64, I32, I64, U32, Type, Value
from poolkit.cpu.pooling import block_reducers
from poolkit.cpu.pooling.reducers import Extreme, FirstExtreme, FloatSum, IntegerMean, Reducer
from poolkit.ops.pooling.geometry import Axis
from poolkit.ops.pooling.problem import Pooling


@dataclass(frozen=True)
class Steps:
    """The compiled-in part of an `Axis`. A kernel and stride of None are read at run time."""

    kernel: int | None
    stride: int | None
    dilation: int
    uneven: bool

    @classmethod
    def of(cls, axis: Axis, fixed: bool) -> "Steps":
        if fixed:
            return cls(axis.kernel, axis.stride, axis.dilation, False)
        return cls(None, None, axis.dilation, axis.uneven)


@dataclass(frozen=True)
class Layer:
    """The compiled-in part of a pooling problem."""

    reducer: Reducer
    rows: Steps
    columns: Steps
    total: Type
    """The accumulator of a whole window."""
    padded: bool
    divisor_varies: bool
    index_space: str | None
    index_type: Type | None

    @classmethod
    def of(cls, problem: Pooling, fixed: bool, rows_spanned: int) -> "Layer":
        """``rows_spanned`` bounds the input rows over which the schedule compares positions."""
        reducer = make_reducer(problem, min(rows_spanned, problem.rows.size) * problem.columns.size)
        indexed = problem.has_indices
        return cls(
            reducer,
            Steps.of(problem.rows, fixed),
            Steps.of(problem.columns, fixed),
            reducer.accumulator(problem.taps),
            problem.may_leave_input,
            problem.divisor_varies,
            problem.epilogue.indices if indexed else None,
            (I64 if problem.outputs[1].dtype.itemsize == 8 else U32) if indexed else None,
        )

    @property
    def element(self) -> Element:
        return self.reducer.element

    def name(self, schedule: str) -> str:
        rows, columns = self.rows, self.columns
        if rows.kernel is None:
            return f"{self.reducer.name}_{schedule}"
        stride = rows.stride if rows.stride == columns.stride else f"{rows.stride}x{columns.stride}"
        return f"{self.reducer.name}_{rows.kernel}x{columns.kernel}s{stride}_{schedule}"


def make_reducer(problem: Pooling, positions: int = 0) -> Reducer:
    if not problem.reduction.is_plain:
        return block_reducers.make_reducer(problem)
    element = Element(problem.src.dtype)
    rounds = not element.is_float and (problem.reduction.op == "avg" or problem.epilogue.rescale.changes)
    common = (
        element,
        problem.reduction.op,
        problem.epilogue.ties if rounds else "",
        problem.epilogue.rescale.changes,
    )
    if problem.has_indices:
        return FirstExtreme(*common, FirstExtreme.bits_for(element, positions))
    if problem.reduction.op in ("max", "min"):
        return Extreme(*common)
    return FloatSum(*common, problem.reduction.divides) if element.is_float else IntegerMean(*common)


def axis_parameters(problem: Pooling) -> dict[str, float]:
    """For `Along`."""
    parameters: dict[str, float] = {}
    for name, axis in (("rows", problem.rows), ("columns", problem.columns)):
        low, high = problem.counted(axis)
        values = {**vars(axis), "counted_low": low, "counted_high": high}
        values |= {"interior_start": axis.interior.start, "interior_stop": axis.interior.stop}
        parameters |= {f"{name}_{key}": value for key, value in values.items()}
    return parameters


def layer_parameters(problem: Pooling, corner: Dims) -> dict[str, float]:
    parameters = rounding.rescale_parameters(problem.epilogue.rescale)
    for name, tensor in zip(("src", "dst", "idx"), problem.inputs + problem.outputs, strict=False):
        parameters |= tiles.tensor_parameters(name, tensor, corner)
    parameters |= axis_parameters(problem)
    parameters |= block_reducers.parameters(problem)
    numbering = problem.numbering
    return parameters | {
        "index_base": corner.n * numbering.item + corner.c * numbering.channel,
        "index_item": numbering.item,
        "index_channel": numbering.channel,
        "index_pixel": numbering.pixel,
    }


class Along:
    """The windows along one axis, in generated code."""

    def __init__(self, b: KernelBuilder, name: str, steps: Steps, padded: bool) -> None:
        self.b, self.name, self.uneven, self.padded = b, name, steps.uneven, padded
        self.kernel: Index = steps.kernel or b[f"{name}_kernel"]
        self.stride: Index = steps.stride or b[f"{name}_stride"]
        self.dilation = steps.dilation
        self.size = b[f"{name}_size"]

    def interior(self, end: str) -> Value:
        """The ``"start"`` or ``"stop"`` of `Axis.interior`."""
        return self.b[f"{self.name}_interior_{end}"]

    def start(self, out: Value) -> Value:
        if self.uneven:
            return out * self.size // self.b[f"{self.name}_out"]
        start = out * self.stride
        return start - self.b[f"{self.name}_before"] if self.padded else start

    def stop(self, out: Value) -> Value:
        if self.uneven:
            return ((out + 1) * self.size - 1) // self.b[f"{self.name}_out"] + 1
        return self.start(out) + ((self.kernel - 1) * self.dilation + 1)

    def _within(self, out: Value, low: Index, high: Value) -> tuple[Value, Index]:
        start = self.start(out)
        if not self.padded:
            return start, self.stop(out) - start if self.uneven else self.kernel
        skipped = ((self.b.word(low) - start).max(0) + (self.dilation - 1)) // self.dilation
        reached = ((high - start + (self.dilation - 1)) // self.dilation).min(self.kernel)
        return start + skipped * self.dilation, reached - skipped

    def cells(self, out: Value) -> tuple[Value, Index]:
        """The first cell of a window that is in the input, and how many of them are."""
        return self._within(out, 0, self.size)

    def covering(self, cell: Value) -> tuple[Value, Value]:
        """The half-open range of windows whose extent holds an input cell."""
        out = self.b[f"{self.name}_out"]
        if self.uneven:
            return cell * out // self.size, ((cell + 1) * out - 1) // self.size + 1
        padded = cell + self.b[f"{self.name}_before"]
        first = (padded - ((self.kernel - 1) * self.dilation + 1) + self.stride).max(0) // self.stride
        return first, (padded // self.stride + 1).min(out)

    def counted(self, out: Value) -> Value:
        """This axis's factor of a window's divisor."""
        low, high = (self.b[f"{self.name}_counted_{end}"] for end in ("low", "high"))
        return self.b.word(self._within(out, low, high)[1])


def every(cells: Value, step: int, first: int, width: int) -> Value:
    """Every ``step``-th cell from ``first``, of cells that are ``width`` lanes wide."""
    return cells.pick([i for i in range(cells.lanes) if i // width % step == first])


class Lanes(NamedTuple):
    """Where the lanes of a vector lie in the output, relative to the first."""

    axis: str
    """The axis along which they step, if the outputs are not packed."""
    channels: Callable[[], Value]
    columns: Callable[[], Value]


class Frame:
    """A layer within one generated function."""

    def __init__(self, b: KernelBuilder, layer: Layer, packed: bool) -> None:
        """``packed`` says that the lanes of an output vector are adjacent in memory."""
        self.b, self.layer, self.reducer, self.packed = b, layer, layer.reducer, packed
        self.rows = Along(b, "rows", layer.rows, layer.padded)
        self.columns = Along(b, "columns", layer.columns, layer.padded)

    @property
    def taps(self) -> Index:
        rows, columns = self.rows.kernel, self.columns.kernel
        return (
            rows * columns
            if isinstance(rows, int) and isinstance(columns, int)
            else self.b.word(rows) * columns
        )

    def channel_lanes(self, lanes: int) -> Lanes:
        return Lanes("c", lambda: self.b.iota(lanes), lambda: self.b.constant(I32, 0))

    def row_lanes(self, pixels: int, channels: int) -> Lanes:
        return Lanes(
            "w" if channels == 1 else "c",
            lambda: self.b.vector(I32, [i % channels for i in range(pixels * channels)]),
            lambda: self.b.vector(I32, [i // channels for i in range(pixels * channels)]),
        )

    def position(self, row: Value, column: Value, top: Value) -> Value:
        """The rank of a cell in row-major order, counted from row ``top``."""
        return ((row - top) * self.columns.size).to(I32) + column.to(I32)

    def write(
        self, total: Value, cells: Index, divisor: Index, at: dict[str, Value], lanes: Lanes, top: Value
    ) -> None:
        """Finish a vector of windows whose first lane is the output ``at`` n, c, h and w."""
        finished = self.reducer.finish(self.b, total, cells, divisor)
        results = [finished.value]
        if finished.position is not None:
            results.append(self._index(finished.position, at, lanes, top))
        for array, (name, result) in enumerate(zip(("dst", "idx"), results, strict=False), start=1):
            if self.packed:
                outer = {axis: value for axis, value in at.items() if axis != lanes.axis}
                target = tiles.address(self.b, name, array, **outer) + at[lanes.axis] * result.type.size
                target.store(result)
            else:
                tiles.address(self.b, name, array, **at).store(result, self.b[f"{name}_{lanes.axis}"])

    def _index(self, position: Value, at: dict[str, Value], lanes: Lanes, top: Value) -> Value:
        b, type_, width = self.b, self.layer.index_type, self.columns.size
        assert type_ is not None
        if self.layer.index_space == "window":
            down = ((position.to(F64) + 0.5) / width.to(F64)).to(I32)
            first = self.columns.start(at["w"]).to(I32) + lanes.columns() * b.word(self.columns.stride).to(
                I32
            )
            dy = (down + (top - self.rows.start(at["h"])).to(I32)) // self.rows.dilation
            dx = (position - down * width.to(I32) - first) // self.columns.dilation
            return (dy * b.word(self.columns.kernel).to(I32) + dx).to(U32).to(type_)
        offset = position.to(U32).to(type_)
        if self.layer.index_space == "plane":
            return offset + (top * width).to(type_)
        pixel, channel = b["index_pixel"], b["index_channel"]
        base = b["index_base"] + at["n"] * b["index_item"] + at["c"] * channel + top * width * pixel
        if self.layer.index_space == "item":
            offset = offset * pixel.to(type_)
        return offset + lanes.channels().to(type_) * channel.to(type_) + base.to(type_)
