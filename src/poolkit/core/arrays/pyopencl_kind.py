"""PyOpenCL arrays. Imported only once one has been seen."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array

from poolkit.core.arrays.kind import Allocator, Description, Kind, Place
from poolkit.core.dtypes import DType, NDArray
from poolkit.core.errors import BadTypeError, BadValueError, OutOfMemoryError
from poolkit.core.tensor import TensorInfo, byte_span
from poolkit.core.tracing.replay import bound


def _span(array: Any) -> tuple[int, int]:
    return byte_span(TensorInfo(array.shape, array.dtype, strides=array.strides))


class PyOpenClKind(Kind):
    def key(self, array: Any) -> Hashable:
        if array.base_data is not None and not isinstance(array.base_data, cl.MemoryObjectHolder):
            raise BadTypeError("a PyOpenCL array must live in a buffer, not in shared virtual memory")
        return array.shape, array.dtype, array.strides, array.context

    def describe(self, name: str, key: Any) -> Description:
        shape, dtype, strides, context = key
        return Description(shape, dtype, strides, Place("opencl", context))

    def address(self, array: Any) -> int:
        buffer = array.base_data
        if buffer is None or not buffer.flags & cl.mem_flags.USE_HOST_PTR:
            return int(array.offset)
        # A device may use the host's memory where it lies, however that is aligned.
        return int(array.offset + buffer.get_host_array((1,), np.uint8).ctypes.data)

    def allocator(self, tensor: TensorInfo, place: Place) -> Allocator:
        return bound(_allocate, tensor.shape, tensor.dtype, tensor.strides)

    def _read_span(self, array: Any) -> tuple[NDArray, NDArray]:
        """The bytes that an array spans, and the array as a view of them; ``get`` refuses gaps."""
        low, high = _span(array)
        raw = np.empty(high - low, np.uint8)
        if raw.size:
            queue, start = self.stream(array), array.offset + low
            cl.enqueue_copy(queue, raw, array.base_data, src_offset=start, wait_for=array.events)
        return raw, np.ndarray(array.shape, array.dtype, raw, -low, array.strides if raw.size else None)

    def to_numpy(self, array: Any) -> NDArray:
        return self._read_span(array)[1]

    def assign(self, array: Any, values: NDArray) -> None:
        raw, view = self._read_span(array)
        view[...] = values
        if raw.size:
            start = array.offset + _span(array)[0]
            cl.enqueue_copy(self.stream(array), array.base_data, raw, dst_offset=start)

    def stream(self, array: Any) -> Any:
        if array.queue is None:
            raise BadValueError("a PyOpenCL array has queue=None; give it one with with_queue()")
        return array.queue

    def can_lend(self, model: Any, stream: Any) -> bool:
        return model.queue is stream

    def is_writable(self, array: Any) -> bool:
        return array.base_data is None or not array.base_data.flags & cl.mem_flags.READ_ONLY


def _allocate(shape: tuple[int, ...], dtype: DType, strides: tuple[int, ...], model: Any) -> Any:
    try:
        home = model.queue or model.context
        return cl.array.Array(home, shape, dtype, allocator=model.allocator, strides=strides)
    except cl.Error as error:
        raise OutOfMemoryError(
            f"no memory on the OpenCL device for a {dtype.name} array of shape {shape} ({error})"
        ) from error


KIND = PyOpenClKind()
