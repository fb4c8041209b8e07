"""What all of unpooling's kernels know of a layer: its parameters, and the cell that an index names."""

from collections.abc import Mapping

from poolkit.core.tensor import ORIGIN, is_channels_last, sizes_of, strides_of
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.values import F64, I64, U32, Type, Value
from poolkit.ops.unpooling.problem import Unpooling


def parameters(problem: Unpooling) -> dict[str, float]:
    numbering = problem.numbering
    named: dict[str, float] = {"fill": problem.fill, "count": numbering.count, "index_item": numbering.item}
    named |= {"index_channel": numbering.channel, "index_pixel": numbering.pixel}
    for name, tensor in zip(("src", "idx", "dst"), (*problem.inputs, problem.dst), strict=True):
        named |= tiles.tensor_parameters(name, tensor, ORIGIN)
    for name, axis in zip("dhw", (problem.slices, problem.rows, problem.columns), strict=True):
        named |= {f"{key}_{name}": value for key, value in vars(axis).items()}
    return named | {"size_n": sizes_of(problem.dst).n, "size_c": sizes_of(problem.dst).c}


def types(problem: Unpooling) -> tuple[Type, Type]:
    """Of a value, which is only ever moved, and of an index."""
    return Type("u", 8 * problem.src.dtype.itemsize), I64 if problem.inputs[1].dtype.itemsize == 8 else U32


def cost(problem: Unpooling) -> int:
    return problem.dst.nbytes + 2 * sum(tensor.nbytes for tensor in problem.inputs)


def memory_axes(problem: Unpooling) -> str:
    """Those of a plane of the output, outermost first. A plane has the channels if they are last."""
    return "dhwc" if is_channels_last(problem.dst) else "dhw"


def is_dense(problem: Unpooling) -> bool:
    """Whether each plane of the output is without gaps."""
    size, stride, step = sizes_of(problem.dst), strides_of(problem.dst), problem.dst.dtype.itemsize
    for axis in reversed(memory_axes(problem)):
        if getattr(size, axis) > 1 and getattr(stride, axis) != step:
            return False
        step *= getattr(size, axis)
    return True


def divide(number: Value, divisor: Value) -> tuple[Value, Value]:
    """The quotient and remainder of a number from 0 to 2**48. Floats, unlike integers, divide in vectors."""
    quotient = ((number.to(F64) + 0.5) * (number.code.constant(F64, 1) / divisor.to(F64))).to(I64)
    return quotient, number - quotient * divisor


def unravel(b: KernelBuilder, number: Value, axes: str, extent: str) -> dict[str, Value]:
    """The coordinates of a row-major number on the grid whose parameters start with ``extent``."""
    at = {}
    for axis in reversed(axes[1:]):
        number, at[axis] = divide(number, b[f"{extent}_{axis}"])
    return at | {axes[0]: number}


def window_cell(
    b: KernelBuilder, index: Value, window: Mapping[str, Value], axes: str
) -> tuple[dict[str, Value], Value]:
    """The cell that an index within a window names, and whether that is in the output."""
    valid = index.within(b["count"])
    cell = unravel(b, valid.select(index, 0), axes, "kernel")
    for axis in axes:
        cell[axis] += window[axis] * b[f"stride_{axis}"] - b[f"before_{axis}"]
        valid &= cell[axis].within(b[f"size_{axis}"])
    return cell, valid
