"""Descriptions of tensors: everything about an array but its data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from poolkit.core import checks
from poolkit.core.dtypes import DType, NDArray, named
from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.core.quantization import Quantization, check_quantization
from poolkit.core.sizes import least, most

#: The spatial axes of lines, images and volumes.
SPATIAL = {1: "L", 2: "HW", 3: "DHW"}
LAYOUTS = tuple(
    form.format(axes) for axes in SPATIAL.values() for form in ("NC{}", "N{}C", "C{}", "{}C", "{}")
)
#: What stands for a layout where only the place of the channels is known.
CHANNELS_FIRST = "channels_first"
CHANNELS_LAST = "channels_last"
MAX_BYTES = 2**48
MAX_SIDE = 2**30

_DEFAULT_LAYOUTS = {1: "L", 2: "HW", 3: "CHW", 4: "NCHW", 5: "NCDHW"}
# A line lies along the width. An absent axis is found at -1, where `by_axis` appends its stand-in.
_CANONICAL = {layout: itemgetter(*map(layout.replace("L", "W").find, "NCDHW")) for layout in LAYOUTS}


class Dims(NamedTuple):
    """One number for each axis of a batch of lines, images or volumes."""

    n: int
    c: int
    d: int
    h: int
    w: int

    @property
    def spatial(self) -> tuple[int, ...]:
        return self[2:]

    def with_spatial(self, values: Sequence[int]) -> "Dims":
        """The same, but for the innermost axes."""
        return Dims._make((*self[: len(self) - len(values)], *values))


ORIGIN = Dims(0, 0, 0, 0, 0)


@dataclass(frozen=True, init=False)
class TensorInfo:
    """The shape, element type, axis order, quantisation and strides of a tensor.

    >>> TensorInfo((1, 4, 6, 3), "uint8", layout="NHWC").strides
    (72, 18, 3, 1)

    Attributes:
        layout: The axis order of ``shape``. The default for 1 to 5 axes is L, HW, CHW, NCHW and NCDHW;
            it is None for other ranks, which only element-wise kernels take.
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
        if math.prod(most(size, 1) for size in sizes) * element.itemsize > MAX_BYTES:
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
        element = named(dtype)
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
        step *= most(shape[axis], 1)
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
    return sum(least(r, 0) for r in reach), sum(most(r, 0) for r in reach) + tensor.dtype.itemsize


def may_overlap_itself(tensor: TensorInfo) -> bool:
    covered = tensor.dtype.itemsize
    for axis in reversed(memory_order(tensor)):
        if tensor.shape[axis] > 1:
            if abs(tensor.strides[axis]) < covered:
                return True
            covered += (tensor.shape[axis] - 1) * abs(tensor.strides[axis])
    return False


def spatial_rank(layout: str | None) -> int:
    return len((layout or "").strip("NC"))


def side_names(rank: int) -> tuple[str, ...]:
    return ("length",) if rank == 1 else ("depth", "height", "width")[-rank:]


def layout_in_rank(name: str, shape: Sequence[int], layout: Any, rank: int) -> str:
    """The layout of a tensor with so many spatial axes. The default has the channels first."""
    if layout is not None:
        return checks.choice("layout", layout, [known for known in LAYOUTS if spatial_rank(known) == rank])
    if not rank <= len(shape) <= rank + 2:
        raise BadValueError(f"{name} has shape {shape}; it must have {rank}, {rank + 1} or {rank + 2} axes")
    return ("NC" + SPATIAL[rank])[-len(shape) :]


def require_image(name: str, tensor: TensorInfo, rank: int | None = 2) -> None:
    """A ``rank`` of None takes lines, images and volumes alike."""
    checks.instance(name, tensor, TensorInfo)
    if spatial_rank(tensor.layout) not in (SPATIAL if rank is None else (rank,)):
        layout_in_rank(name, tensor.shape, None, rank or 2)
        layout_in_rank(name, tensor.shape, tensor.layout or "", rank or 2)
    if not all(1 <= side <= MAX_SIDE for side in sides_of(tensor)):
        raise BadValueError(
            f"{name} has shape {tensor.shape} as {tensor.layout}; "
            f"its {' and '.join(side_names(spatial_rank(tensor.layout)))} must lie between 1 and 2**30"
        )


def by_axis(tensor: TensorInfo, values: Sequence[int], absent: int) -> Dims:
    """Values for each axis of an image tensor's shape, by name."""
    return Dims._make(_CANONICAL[tensor.layout or ""]((*values, absent)))


def sizes_of(tensor: TensorInfo) -> Dims:
    return by_axis(tensor, tensor.shape, 1)


def strides_of(tensor: TensorInfo) -> Dims:
    return by_axis(tensor, tensor.strides, 0)


def sides_of(tensor: TensorInfo) -> tuple[int, ...]:
    """The sizes of the spatial axes that the layout has."""
    return sizes_of(tensor)[-spatial_rank(tensor.layout) :]


def is_one_pixel(tensor: TensorInfo) -> bool:
    return sizes_of(tensor).spatial == (1, 1, 1)


def is_channels_last(tensor: TensorInfo) -> bool:
    """Whether the channels of a pixel lie closer together in memory than the pixels of a channel."""
    size, stride = sizes_of(tensor), strides_of(tensor)
    steps = [abs(step) for side, step in zip(size.spatial, stride.spatial, strict=True) if side > 1]
    return size.c > 1 and (not steps or abs(stride.c) < steps[-1])


def dense_image(size: Dims, dtype: Any, layout: str, channels_last: bool) -> TensorInfo:
    return _dense(size, dtype, layout, None, _usual_order(layout, channels_last))


def image_like(
    model: TensorInfo, size: Dims, dtype: Any, quant: Quantization | None = None, layout: str | None = None
) -> TensorInfo:
    """A dense image tensor with the layout of ``model``, and the channels innermost if they are there."""
    layout = layout or model.layout or ""
    return _dense(size, dtype, layout, quant, _order_like(model, layout))


def ordered_like(model: TensorInfo, size: Dims, dtype: Any, quant: Quantization | None = None) -> TensorInfo:
    """As `image_like`, but every axis along which ``model`` moves keeps its place, as in a Fortran array."""
    layout = model.layout or ""
    moving = [axis for axis in memory_order(model) if model.shape[axis] > 1 and model.strides[axis]]
    in_turn = iter(moving)
    order = [next(in_turn) if axis in moving else axis for axis in _order_like(model, layout)]
    return _dense(size, dtype, layout, quant, order)


def _usual_order(layout: str, channels_last: bool) -> list[int]:
    return [layout.index(axis) for axis in ("NDHWLC" if channels_last else "NCDHWL") if axis in layout]


def _order_like(model: TensorInfo, layout: str) -> list[int]:
    return _usual_order(layout, layout.endswith("C") if is_one_pixel(model) else is_channels_last(model))


def _dense(size: Dims, dtype: Any, layout: str, quant: Quantization | None, order: list[int]) -> TensorInfo:
    shape = [size["NCDHW".index(axis)] for axis in layout.replace("L", "W")]
    return TensorInfo(shape, dtype, layout, quant, dense_strides(shape, np.dtype(dtype).itemsize, order))


def channels_first(array: NDArray, tensor: TensorInfo) -> NDArray:
    """A view, as (batch, channels, *sides), of a NumPy array that ``tensor`` describes."""
    layout = tensor.layout or ""
    full = "".join(axis for axis in "NC" if axis not in layout) + layout
    order = [full.index(axis) for axis in "NC" + layout.strip("NC")]
    return array[(None,) * (len(full) - len(layout))].transpose(order)
