"""Host arrays travel to a GPU as dense copies, which need no more than their own size there."""

from dataclasses import replace
from typing import Any

import numpy as np

from poolkit.core.arrays import HOST, NUMPY
from poolkit.core.dtypes import NDArray
from poolkit.core.tensor import TensorInfo, dense_like, memory_order
from poolkit.core.window import Window, index_in
from poolkit.gpu.runtime.device import Device, Memory
from poolkit.ops.problem import Problem


def densely(problem: Problem) -> Problem:
    return replace(
        problem,
        inputs=tuple(map(dense_like, problem.inputs)),
        outputs=tuple(map(dense_like, problem.outputs)),
    )


def upload(device: Device, values: NDArray, tensor: TensorInfo, stream: Any = None) -> Memory:
    memory = device.allocate(tensor.nbytes)
    device.write(memory, _flat(values, tensor), stream)
    return memory


def download(device: Device, memory: Memory, tensor: TensorInfo, stream: Any = None) -> NDArray:
    values: NDArray = NUMPY.allocator(tensor, HOST)(None)
    device.read(_flat(values, tensor), memory, stream)
    return values


def download_into(
    view: NDArray, region: Window, device: Device, memory: Memory, tensor: TensorInfo, stream: Any
) -> None:
    """Changes only a region of ``view``."""
    if view.strides == tensor.strides and region.shape == tensor.shape:
        device.read(_flat(view, tensor), memory, stream)
    else:
        view[index_in(region, view)] = download(device, memory, tensor, stream)[index_in(region, view)]


def _flat(values: NDArray, tensor: TensorInfo) -> NDArray:
    """In the memory order of a dense tensor: a view if ``values`` is laid out so, else a copy."""
    return np.ascontiguousarray(values.transpose(memory_order(tensor))).reshape(-1)
