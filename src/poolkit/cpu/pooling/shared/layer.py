"""What the planner of every window schedule starts from: its task, and the part of it that is compiled in."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from poolkit.core.sizes import least, most
from poolkit.core.tensor import TensorInfo, sizes_of, strides_of
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import I64, U32, Type
from poolkit.cpu.codegen.views import ChannelView
from poolkit.cpu.pooling.shared.axes import AXES, Steps, axis_parameters
from poolkit.cpu.reducers.base import Reducer
from poolkit.cpu.reducers.choose import reducer_for
from poolkit.cpu.reducers.results import result_parameters
from poolkit.cpu.reducers.state import Types
from poolkit.ops.pooling.canonical import Stacks
from poolkit.ops.pooling.problem import MAX_INDEXED_CELLS, MAX_TAPS

#: Up to so many channels of a pixel are compiled in, so that shuffles can serve them.
FEW_CHANNELS = 4
#: About so many bytes stay in the second cache.
_CACHED_BYTES = 1 << 20
#: The names of a kernel's arrays.
OPERANDS = ("src", "dst", "idx")


class Task(NamedTuple):
    problem: Stacks
    target: Target

    @property
    def tensors(self) -> tuple[TensorInfo, ...]:
        return self.problem.inputs + self.problem.outputs

    @property
    def adjacent(self) -> int:
        """The channels that lie side by side in a pixel of the input, whatever the region."""
        src = self.problem.src
        return sizes_of(src).c if strides_of(src).c == src.dtype.itemsize else 1

    @property
    def interleaved(self) -> int:
        """As `adjacent`, but a few channels count in any order and with gaps."""
        stride = strides_of(self.problem.src)
        channels = sizes_of(self.problem.src).c
        return channels if channels <= FEW_CHANNELS and 0 < abs(stride.c) < abs(stride.w) else self.adjacent

    @property
    def dense_channels(self) -> int:
        """The few channels of a pixel, if all the tensors' rows are dense runs of them; else 0."""
        channels = self.adjacent
        if channels > FEW_CHANNELS:
            return 0
        if channels > 1 and (self.problem.box.c < channels or not are_packed(self.tensors, "c")):
            return 0
        return int(channels) if are_packed(self.tensors, "w", channels) else 0

    @property
    def view(self) -> ChannelView | None:
        """If the input is one, and the rows of the output are dense."""
        problem = self.problem
        if problem.has_indices:
            return None
        stride = strides_of(problem.src)
        channels = self.interleaved
        if channels > FEW_CHANNELS:
            return None
        view = ChannelView.of(channels, stride.c, stride.w, problem.src.dtype.itemsize)
        if not view or (channels > 1 and (problem.box.c < channels or not are_packed(problem.outputs, "c"))):
            return None
        return view if are_packed(problem.outputs, "w", channels) else None

    @property
    def is_odd(self) -> bool:
        """Whether vectors along the channels straddle cache lines."""
        return self.adjacent * self.problem.src.dtype.itemsize % self.target.vector_bytes > 0

    @property
    def lane_bytes(self) -> int:
        """About those of a lane of the reducer's state."""
        problem = self.problem
        size = problem.src.dtype.itemsize
        if problem.has_indices:
            return 4 if size < 4 else 2 * size
        if problem.reduction.is_extreme:
            return size
        return 2 if size == 1 else max(size, 4)

    def terms(self, lifts: float = 0, **amounts: float) -> dict[str, float]:
        """For a selector. Each kind of reducer has its own prices, and every schedule reads the input.

        ``lifts`` counts the loads, which cost more if they are of 16-bit floats.
        """
        problem = self.problem
        kind = "indices" if problem.has_indices else "extreme" if problem.reduction.is_extreme else "sum"
        element = Element(problem.src.dtype)
        is_half = element.is_float and element.size == 2
        amounts |= {
            "lifts": lifts * is_half,
            "calls": 1,
            "bytes": problem.src.nbytes,
            "written": problem.dst.nbytes,
        }
        amounts["far_bytes"] = most(problem.src.nbytes + problem.dst.nbytes - _CACHED_BYTES, 0)
        if kind != "extreme" and not element.is_float:
            kind = f"integer_{kind}"
        return {f"{kind}_{name}": amount for name, amount in amounts.items()}

    def work(self, every_tap: bool = False) -> int:
        """`Plan.cost`. Overlapping windows share most of it, unless dilated or ``every_tap`` is loaded."""
        problem = self.problem
        size = problem.src.dtype.itemsize
        if every_tap:
            read = math.prod(least(axis.kernel, axis.size) for axis in problem.axes)
        else:
            read = math.prod(least(axis.kernel, axis.stride + 1) for axis in problem.axes)
            read += sum(axis.kernel for axis in problem.axes if axis.dilation > 1)
            read += problem.slices.kernel // 4
        if problem.reduction.divides and size < 4:
            size *= 2  # Such sums are twice as wide as their terms.
        return math.prod(problem.box) * (read * size + sum(t.dtype.itemsize for t in problem.outputs))


def are_packed(tensors: tuple[TensorInfo, ...], axis: str, elements: int = 1) -> bool:
    """Whether a step along an axis is so many elements in all the tensors. One of length 1 has any step."""
    packed = True
    for tensor in tensors:
        is_adjacent = getattr(strides_of(tensor), axis) == elements * tensor.dtype.itemsize
        packed &= is_adjacent | (getattr(sizes_of(tensor), axis) == 1)
    return bool(packed)


@dataclass(frozen=True)
class Indices:
    space: str
    type: Type
    in_order: bool
    counts_channels: bool


@dataclass(frozen=True)
class Layer:
    """The compiled-in part of a pooling problem. Adaptive windows follow from sizes, and are not in it."""

    reducer: Reducer
    slices: Steps
    rows: Steps
    columns: Steps
    total: Types
    """The state of a whole window."""
    divisor: str
    """What divides a window's total: its ``"taps"``, the cells that are ``"counted"``, or a ``"given"``."""
    indices: Indices | None

    @classmethod
    def of(cls, task: Task, rows_spanned: int, fixed: bool = True) -> "Layer":
        """``rows_spanned`` bounds the input rows over which the schedule compares positions."""
        problem, target = task
        general = target.general
        positions = MAX_INDEXED_CELLS
        indices = None
        if problem.has_indices:
            space = problem.epilogue.indices
            type_ = I64 if problem.outputs[1].dtype.itemsize == 8 else U32
            indices = Indices(space, type_, not general and problem.in_order, space in ("item", "tensor"))
            positions = positions if general else problem.positions(rows_spanned)
        reducer = reducer_for(problem, target, positions)
        fixed = fixed and not problem.placement.adaptive
        slices, rows, columns = (Steps.of(problem, axis, fixed) for axis in problem.axes)
        total = reducer.types(MAX_TAPS if general and not fixed else problem.taps)
        divisor = "given" if problem.reduction.divisor else "counted" if problem.divisor_varies else "taps"
        return cls(reducer, slices, rows, columns, total, divisor, indices)

    def in_order(self) -> "Layer":
        """For a schedule that takes the cells of a window row by row. Float indices then cost less."""
        if not (self.indices and self.indices.in_order):
            return self
        reducer = self.reducer.in_order()
        return replace(self, reducer=reducer, total=reducer.types(1))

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
        stem = self.reducer.name.replace(f"_{self.element.name}", f"_pool_{self.element.name}")
        if not all(axis.kernel for axis in axes):
            return f"{stem}_{schedule}"
        kernel = "x".join(str(axis.kernel) for axis in axes)
        strides = [str(axis.stride) for axis in axes]
        stride = "x".join(strides) if len(set(strides)) > 1 else strides[0]
        return f"{stem}_{kernel}s{stride}_{schedule}"


@dataclass(frozen=True)
class WindowKernel:
    """The start of a window schedule's variant."""

    layer: Layer

    @property
    def reducer(self) -> Reducer:
        return self.layer.reducer

    def using(self, reducer: Reducer) -> Self:
        return replace(self, layer=replace(self.layer, reducer=reducer))


def layer_parameters(problem: Stacks) -> dict[str, float]:
    corner = problem.corner
    parameters = result_parameters(problem) | axis_parameters(problem, problem.axes)
    for name, tensor in zip(OPERANDS, problem.inputs + problem.outputs, strict=False):
        parameters |= tiles.tensor_parameters(name, tensor, corner)
    parameters["divisor"] = problem.divisor
    if problem.has_indices:
        steps = problem.index_steps
        parameters |= {f"{name}_rank": rank for name, rank in zip(AXES, problem.ranks, strict=True)}
        parameters |= {f"index_{axis}": step for axis, step in steps._asdict().items()}
        parameters["index_base"] = corner.n * steps.n + corner.c * steps.c
        parameters["index_unit"] = problem.index_unit
    return parameters
