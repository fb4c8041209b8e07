"""Descriptions of tensors: everything about an array but its data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np

from poolkit.core import checks
from poolkit.core.dtypes import DType, NDArray
from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.core.quantization import Quantization, check_quantization

T = TypeVar("T")

LAYOUTS = ("NCHW", "NHWC", "CHW", "HWC", "HW")
MAX_BYTES = 2**48
MAX_SIDE = 2**30

_DEFAULT_LAYOUTS = {2: "HW", 3: "CHW", 4: "NCHW"}
# An absent axis is found at -1, where `by_axis` appends its stand-in.
_NCHW_ORDER = {layout: itemgetter(*map(layout.find, "NCHW")) for layout in LAYOUTS}


class Nchw(NamedTuple):
    """One number for each axis of an image batch."""

    n: int
    c: int
    h: int
    w: int


@dataclass(frozen=True, init=False)
class TensorInfo:
    """The shape, element type, axis order, quantisation and strides of a tensor.

    >>> TensorInfo((1, 4, 6, 3), "uint8", layout="NHWC").strides
    (72, 18, 3, 1)

    Attributes:
        layout: The axis order of ``shape``. The default goes by rank, channels first; it is None for
            ranks that only element-wise kernels take.
        strides: In bytes, as in NumPy. The default is dense and row-major. Strides that address nothing
            (of an axis of length 1, or of an empty tensor) are replaced by the default.
    """

    shape: tuple[int, ...]
    dtype: DType
    layout: str | None
    quant: Quantization | None
    strides: tuple[int, ...]

    def __init__(
        self,
        shape: Sequence[int],
        dtype: Any,
        layout: str | None = None,
        quant: Quantization | None = None,
        strides: Sequence[int] | None = None,
    ) -> None:
        sizes = _integers("shape", shape, 0)
        element = _element_type(dtype)
        if math.prod(max(size, 1) for size in sizes) * element.itemsize > MAX_BYTES:
            raise BadValueError(f"shape={sizes} of {element.name} is past the limit of 2**48 bytes")
        if layout is None:
            layout = _DEFAULT_LAYOUTS.get(len(sizes))
        elif len(checks.choice("layout", layout, LAYOUTS)) != len(sizes):
            raise BadValueError(f"layout={layout!r} has {len(layout)} axes, but the shape is {sizes}")
        check_quantization("quant", quant, element)
        steps = dense_strides(sizes, element.itemsize, range(len(sizes)))
        if strides is not None:
            given = _integers("strides", strides, -MAX_BYTES)
            if len(given) != len(sizes):
                raise BadValueError(f"strides={given} needs one entry for each axis of shape={sizes}")
            if all(sizes):
                steps = tuple(g if size > 1 else s for size, g, s in zip(sizes, given, steps, strict=True))
        checks.normalise(self, shape=sizes, dtype=element, layout=layout, quant=quant, strides=steps)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that the elements take, without any gaps between them."""
        return self.size * self.dtype.itemsize


def _integers(name: str, values: Any, lowest: int) -> tuple[int, ...]:
    items = checks.sequence(values)
    if items is None:
        raise BadTypeError(f"{name}={values!r} must be a sequence of integers")
    if all(type(item) is int and lowest <= item <= MAX_BYTES for item in items):
        return items
    return tuple(checks.integer(f"{name}[{i}]", item, lowest, MAX_BYTES) for i, item in enumerate(items))


def _element_type(dtype: Any) -> DType:
    try:
        element: DType = np.dtype(dtype)
    except (TypeError, ValueError):
        raise BadTypeError(f"dtype={dtype!r} is not a NumPy element type") from None
    if not element.isnative:
        raise BadTypeError(f"dtype={element.str!r} must be in this machine's byte order")
    return element


def dense_strides(shape: Sequence[int], itemsize: int, order: Sequence[int]) -> tuple[int, ...]:
    """Strides without gaps, for axes stored in ``order`` from outermost to innermost."""
    strides = [0] * len(shape)
    step = itemsize
    for axis in reversed(order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def memory_order(tensor: TensorInfo) -> list[int]:
    """The axes from outermost to innermost in memory."""
    return sorted(range(len(tensor.shape)), key=lambda axis: -abs(tensor.strides[axis]))


def dense_like(tensor: TensorInfo, dtype: Any = None) -> TensorInfo:
    """The same tensor without gaps, its axes in the same order in memory."""
    element = tensor.dtype if dtype is None else np.dtype(dtype)
    strides = dense_strides(tensor.shape, element.itemsize, memory_order(tensor))
    return TensorInfo(tensor.shape, element, tensor.layout, tensor.quant if dtype is None else None, strides)


def byte_span(tensor: TensorInfo) -> tuple[int, int]:
    """The offsets, from the first element, of the lowest byte and of one past the highest."""
    if not tensor.size:
        return 0, 0
    reach = [(size - 1) * stride for size, stride in zip(tensor.shape, tensor.strides, strict=True)]
    return sum(r for r in reach if r < 0), sum(r for r in reach if r > 0) + tensor.dtype.itemsize


def may_overlap_itself(tensor: TensorInfo) -> bool:
    covered = tensor.dtype.itemsize
    for axis in reversed(memory_order(tensor)):
        if tensor.shape[axis] > 1:
            if abs(tensor.strides[axis]) < covered:
                return True
            covered += (tensor.shape[axis] - 1) * abs(tensor.strides[axis])
    return False


def require_image(name: str, tensor: TensorInfo) -> None:
    checks.instance(name, tensor, TensorInfo)
    if tensor.layout is None:
        raise BadValueError(f"{name} has shape {tensor.shape}; it must have 2, 3 or 4 axes")
    size = sizes_of(tensor)
    if not (1 <= size.h <= MAX_SIDE and 1 <= size.w <= MAX_SIDE):
        raise BadValueError(
            f"{name} has shape {tensor.shape} as {tensor.layout}; "
            "its height and width must lie between 1 and 2**30"
        )


def by_axis(tensor: TensorInfo, values: Sequence[T], absent: T) -> tuple[T, T, T, T]:
    """Per-axis values of an image tensor, put in NCHW order."""
    return _NCHW_ORDER[tensor.layout or ""]((*values, absent))  # type: ignore[no-any-return]


def sizes_of(tensor: TensorInfo) -> Nchw:
    return Nchw._make(by_axis(tensor, tensor.shape, 1))


def strides_of(tensor: TensorInfo) -> Nchw:
    return Nchw._make(by_axis(tensor, tensor.strides, 0))


def is_channels_last(tensor: TensorInfo) -> bool:
    """Whether the channels of a pixel lie closer together in memory than the pixels of a channel."""
    size, stride = sizes_of(tensor), strides_of(tensor)
    if size.c == 1:
        return False
    return abs(stride.c) < abs(stride.w if size.w > 1 else stride.h) or size.h * size.w == 1


def image_like(
    model: TensorInfo, size: Nchw, dtype: Any, quant: Quantization | None = None, layout: str | None = None
) -> TensorInfo:
    """A dense image tensor with the layout and memory order of ``model``."""
    layout = layout or model.layout or ""
    shape = [size["NCHW".index(axis)] for axis in layout]
    channels_last = is_channels_last(model)
    if sizes_of(model)[2:] == (1, 1):
        channels_last = layout.endswith("C")
    order = [layout.index(axis) for axis in ("NHWC" if channels_last else "NCHW") if axis in layout]
    return TensorInfo(shape, dtype, layout, quant, dense_strides(shape, np.dtype(dtype).itemsize, order))


def as_nchw(array: NDArray, tensor: TensorInfo) -> NDArray:
    """A four-axis, channels-first view of a NumPy array that ``tensor`` describes."""
    layout = tensor.layout or ""
    full = "".join(axis for axis in "NC" if axis not in layout) + layout
    return array[(None,) * (4 - len(layout))].transpose([full.index(axis) for axis in "NCHW"])
