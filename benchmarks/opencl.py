"""Our OpenCL kernels beside our CUDA kernels, forward: only that pass has public functions for both."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import pyopencl as cl
import pyopencl.array
import pyopencl.tools
import torch
from torch import Tensor

import poolkit as pk
from benchmarks.checks import check
from benchmarks.layers import Layer
from benchmarks.race import Timing, as_tuple, in_cuda_kernels, in_opencl_kernels, race
from benchmarks.results import OURS, Result


def _to_numpy(tensor: Tensor) -> Any:
    tensor = tensor.contiguous().cpu()
    return (
        tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
        if tensor.dtype == torch.bfloat16
        else tensor.numpy()
    )


def _to_torch(array: Any) -> Tensor:
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _times(layer: Layer, queue: Any) -> dict[str, Timing]:
    """Without CUDA the check is against PyTorch on the CPU, and there is no peer."""
    device, channels = "cuda" if torch.cuda.is_available() else "cpu", -1 if layer.channels_last else 1
    case, pool = layer.case(device), cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue))
    x, *others = (
        cl.array.to_device(queue, _to_numpy(t.movedim(1, channels) if t.ndim > 2 else t), pool)
        for t in layer.tensors(device)
    )
    ours = partial(layer.function(pk, *others, layout=layer.layout), x)
    results = [_to_torch(y.get()).to(device).movedim(channels, 1) for y in as_tuple(ours())]
    check(results, as_tuple(case.reference(case.leaves[0].float().contiguous())))
    times = race({OURS: ours}, in_opencl_kernels, rounds=1)
    if device == "cuda":
        times |= race({"poolkit on CUDA": partial(case.ours, *case.leaves)}, in_cuda_kernels, rounds=1)
    return times


def results(layers: Sequence[Layer]) -> Iterator[Result]:
    devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    context = cl.Context([min(devices, key=lambda device: not device.type & cl.device_type.GPU)])
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    for layer in layers:
        result = Result(str(layer), layer.kind, dtype=layer.dtype)
        with result.noting(OURS):
            result.times = _times(layer, queue)
        yield result
