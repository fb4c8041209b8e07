"""NumPy arrays."""

import operator
from typing import Any

import numpy as np

from poolkit.core.arrays.fields import DATA_FIELD, word_at
from poolkit.core.arrays.kind import HOST, Allocator, Description, Kind, Place
from poolkit.core.dtypes import DType, NDArray
from poolkit.core.errors import OutOfMemoryError
from poolkit.core.tensor import CHANNELS_FIRST, CHANNELS_LAST, TensorInfo, dense_strides
from poolkit.core.tracing.replay import bound


class NumpyKind(Kind):
    key = operator.attrgetter("shape", "dtype", "strides")  # type: ignore[assignment]

    def __init__(self, order: str | None) -> None:
        self.order = order

    def describe(self, name: str, key: Any) -> Description:
        shape, dtype, strides = key
        return Description(shape, dtype, strides, HOST)

    def address(self, array: Any) -> int:
        """In a quarter of the time of ``array.ctypes.data``."""
        return word_at(id(array) + DATA_FIELD).value

    def allocator(self, tensor: TensorInfo, place: Place) -> Allocator:
        shape, dtype, strides = tensor.shape, tensor.dtype, tensor.strides
        row_major = strides == dense_strides(shape, dtype.itemsize, range(len(shape)))
        return bound(_allocate, shape, dtype, None if row_major else strides)

    def to_numpy(self, array: Any) -> NDArray:
        return np.asarray(array)

    def assign(self, array: Any, values: NDArray) -> None:
        array[...] = values

    def is_writable(self, array: Any) -> bool:
        return bool(array.flags.writeable)


def _allocate(shape: tuple[int, ...], dtype: DType, strides: tuple[int, ...] | None, _: Any) -> NDArray:
    try:
        return np.ndarray(shape, dtype, None, 0, strides) if strides else np.empty(shape, dtype)
    except MemoryError:
        raise OutOfMemoryError(f"no host memory for a {dtype.name} array of shape {shape}") from None


#: By `Kind.order`. A view of another library's array keeps that library's order of axes.
VIEWS = {order: NumpyKind(order) for order in (None, CHANNELS_FIRST, CHANNELS_LAST)}
NUMPY = VIEWS[None]
