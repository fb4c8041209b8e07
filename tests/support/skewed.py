"""Device arrays that start at addresses which are no multiple of 16."""

import numpy as np

import poolkit as pk
from poolkit.core.arrays import adopt
from poolkit.core.tensor import byte_span
from poolkit.gpu.runtime import open_device
from support import needs


def copy(array, device, elements):
    """The same values and strides, so many elements past an aligned address. On OpenCL, in host memory."""
    low, high = byte_span(pk.TensorInfo(array.shape, array.dtype, strides=array.strides))
    skew, raw = elements * array.itemsize, np.zeros(high - low + 256, np.uint8)
    raw = raw[-raw.ctypes.data % 64 :]
    np.ndarray(array.shape, array.dtype, raw, skew - low, array.strides)[...] = array
    if device == "cuda":
        cupy = needs.module("cupy")
        return cupy.ndarray(array.shape, array.dtype, cupy.asarray(raw).data + (skew - low), array.strides)
    cl, context = needs.module("pyopencl"), open_device(device).place.handle
    buffer = cl.Buffer(context, cl.mem_flags.USE_HOST_PTR, hostbuf=raw[skew:])
    return needs.module("pyopencl.array").Array(
        cl.CommandQueue(context), array.shape, array.dtype, data=buffer, offset=-low, strides=array.strides
    )


def run(case, device, elements):
    """A case's results, from such copies of its arrays."""
    copies = [copy(array, device, elements) for array in case.arrays]  # They must outlive the kernel.
    results = case(None, copies)
    return [adopt("result", result)[0].to_numpy(result) for result in results]
