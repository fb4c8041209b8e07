"""Image tensors and their division into tiles: the run-time parameters, and the code that reads them."""

from collections.abc import Iterator
from typing import Any

from poolkit.core.tensor import Dims, TensorInfo, strides_of
from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer
from poolkit.cpu.codegen.values import Value


def tensor_parameters(name: str, tensor: TensorInfo, corner: Dims) -> dict[str, int]:
    """A tensor's strides, and the offset of the corner's batch item and channel."""
    stride = strides_of(tensor)
    named = {f"{name}_{axis}": value for axis, value in stride._asdict().items()}
    return {**named, f"{name}_offset": corner.n * stride.n + corner.c * stride.c}


def address(b: KernelBuilder, name: str, array: int | None = None, /, **coordinates: Index) -> Pointer:
    """The element of a tensor from ``tensor_parameters`` at the given coordinates, named as in `Dims`."""
    offsets = (b[f"{name}_{axis}"] * value for axis, value in coordinates.items())
    return (b.operand(name) if array is None else b.arrays[array]).plus(b[f"{name}_offset"], *offsets)


def share_parameters(name: str, start: int, length: int, parts: int) -> dict[str, int]:
    """Cut a range into ``parts``. Each has ``length // parts`` elements, and the last takes the rest too."""
    return {
        f"{name}_start": start,
        f"{name}_stop": start + length,
        f"{name}_parts": parts,
        f"{name}_share": length // parts,
    }


def share(b: KernelBuilder, name: str, part: Value) -> tuple[Value, Value]:
    """The half-open range of one part from ``share_parameters``."""
    first = b[f"{name}_start"] + part * b[f"{name}_share"]
    return first, (part + 1).eq(b[f"{name}_parts"]).select(b[f"{name}_stop"], first + b[f"{name}_share"])


def joined(b: KernelBuilder, name: str, *outer: Value) -> Iterator[list[Any]]:
    """The call's items, whose innermost coordinate is a part of a range. Neighbouring parts come joined.

    So a cut that is only there for other threads costs one thread nothing.
    """
    parts, count = b[f"{name}_parts"], b.arguments[3] - b.arguments[2]
    left = b.variable(count)
    for *place, part in b.items(*outer, parts):
        with b.when(part.eq(0) | left.eq(count)):
            yield [*place, (share(b, name, part)[0], share(b, name, (part + left).min(parts) - 1)[1])]
        left.set(left - 1)
