"""CuPy arrays. Imported only once one has been seen."""

from collections.abc import Hashable
from typing import Any

import cupy

from poolkit.core.arrays.kind import Allocator, Description, Kind, Place
from poolkit.core.dtypes import DType, NDArray
from poolkit.core.errors import OutOfMemoryError
from poolkit.core.tensor import TensorInfo
from poolkit.core.tracing.replay import bound


class CupyKind(Kind):
    def key(self, array: Any) -> Hashable:
        return array.shape, array.dtype, array.strides, array.data.device_id

    def describe(self, name: str, key: Any) -> Description:
        shape, dtype, strides, device = key
        return Description(shape, dtype, strides, Place("cuda", int(device)))

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def allocator(self, tensor: TensorInfo, place: Place) -> Allocator:
        return bound(_allocate, tensor.shape, tensor.dtype, tensor.strides, tensor.nbytes)

    def to_numpy(self, array: Any) -> NDArray:
        values: NDArray = array.get()
        return values

    def assign(self, array: Any, values: NDArray) -> None:
        with array.device:
            array[...] = cupy.asarray(values)

    def stream(self, array: Any) -> Any:
        return cupy.cuda.get_current_stream(array.data.device_id).ptr

    def can_lend(self, model: Any, stream: Any) -> bool:
        """CuPy's pool would hand out memory again that a captured graph still uses."""
        own = cupy.cuda.get_current_stream(model.data.device_id)
        return bool(stream == own.ptr and not own.is_capturing())


def _allocate(shape: tuple[int, ...], dtype: DType, strides: tuple[int, ...], nbytes: int, model: Any) -> Any:
    try:
        with model.device:
            return cupy.ndarray(shape, dtype, cupy.cuda.alloc(nbytes), strides)
    except MemoryError as error:
        raise OutOfMemoryError(
            f"no memory on cuda:{model.device.id} for a {dtype.name} array of shape {shape}"
        ) from error


KIND = CupyKind()
