"""What all of unpooling's kernels know of a layer: its parameters, and the cell that an index names."""

from collections.abc import Mapping
from dataclasses import dataclass

from poolkit.core.tensor import ORIGIN, is_channels_last, sizes_of, strides_of
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import F64, I64, U32, Type, Value
from poolkit.ops.unpooling.problem import Unpooling


@dataclass(frozen=True)
class Task:
    layer: Unpooling
    target: Target
    backward: bool
    """Whether to go the other way: ``dst`` is then the gradient that is read, and ``src`` the one written."""

    @property
    def types(self) -> tuple[Type, Type]:
        """Of a value, which is only ever moved, and of an index."""
        values, indices = self.layer.inputs
        return Type("u", 8 * values.dtype.itemsize), I64 if indices.dtype.itemsize == 8 else U32

    @property
    def cost(self) -> int:
        return self.layer.dst.nbytes + 2 * sum(tensor.nbytes for tensor in self.layer.inputs)

    @property
    def channels_last(self) -> bool:
        """If so, a plane has all the channels."""
        return is_channels_last(self.layer.dst)

    @property
    def plane_axes(self) -> str:
        """Those of a plane of the output, innermost first."""
        return "cwhd" if self.channels_last else "whd"

    @property
    def has_dense_planes(self) -> bool:
        dst = self.layer.dst
        step = dst.dtype.itemsize
        for axis in self.plane_axes:
            size = getattr(sizes_of(dst), axis)
            if (size > 1) & (getattr(strides_of(dst), axis) != step):
                return False
            step *= size
        return True

    def parameters(self) -> dict[str, float]:
        layer, numbering = self.layer, self.layer.numbering
        named: dict[str, float] = {"fill": layer.fill, "count": numbering.count, "index_item": numbering.item}
        named |= {"index_channel": numbering.channel, "index_pixel": numbering.pixel}
        for name, tensor in zip(("src", "idx", "dst"), (*layer.inputs, layer.dst), strict=True):
            named |= tiles.tensor_parameters(name, tensor, ORIGIN)
        for name, axis in zip("dhw", (layer.slices, layer.rows, layer.columns), strict=True):
            named |= {f"{key}_{name}": value for key, value in vars(axis).items()}
        return named | {"size_n": sizes_of(layer.dst).n, "size_c": sizes_of(layer.dst).c}


def name_operands(b: KernelBuilder, backward: bool = False) -> None:
    b.name_operands(*("src", "idx", "dst")[:: -1 if backward else 1])


def kernel_name(cell: Type, channels_last: bool, schedule: str, backward: bool) -> str:
    return f"max_unpool_b{cell.bits}_{'nhwc' if channels_last else 'nchw'}_{schedule}{'_backward' * backward}"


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
