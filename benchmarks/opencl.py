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
from benchmarks.race import Call, Clock, Timing, as_tuple, in_a_full_queue, race, settled
from benchmarks.results import OURS, Result

#: Each stalls a GPU for 5 to 10 ms, which is longer than the host takes to fill the queue.
_SPIN = (
    "kernel void spin(global uint* p) { uint x = 1; for (uint n = 2000000; n; n--) x = x * x + n; *p = x; }"
)
_CUDA_SPIN_CYCLES = 10_000_000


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


def _opencl_clock(queue: Any) -> Clock:
    spin = cl.Program(queue.context, _SPIN).build().spin
    sink = cl.Buffer(queue.context, cl.mem_flags.WRITE_ONLY, 4)
    return partial(in_a_full_queue, partial(spin, queue, (1,), (1,), sink), queue.finish)


def _times(layer: Layer, queue: Any, clock: Clock) -> dict[str, Timing]:
    """Without CUDA the check is against PyTorch on the CPU, and there is no peer."""
    device, channels = "cuda" if torch.cuda.is_available() else "cpu", -1 if layer.channels_last else 1
    case, pool = layer.case(device), cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue))
    tensors = [t.movedim(1, channels) if t.ndim > 2 else t for t in layer.tensors(device)]
    # A check would make the host wait for the stalled device.
    unchecked = {"check": False} if len(tensors) > 1 else {}

    def call_on(x: Any, *others: Any) -> Call:
        return settled(partial(layer.function(pk, *others, layout=layer.layout, **unchecked), x))

    ours = call_on(*(cl.array.to_device(queue, _to_numpy(tensor), pool) for tensor in tensors))
    results = [_to_torch(y.get()).to(device).movedim(channels, 1) for y in as_tuple(ours())]
    check(results, as_tuple(case.reference(case.leaves[0].float().contiguous())))
    times = race({OURS: ours}, clock, rounds=3)
    if device == "cuda":
        clock = partial(
            in_a_full_queue, partial(torch.cuda._sleep, _CUDA_SPIN_CYCLES), torch.cuda.synchronize
        )
        times |= race({"poolkit on CUDA": call_on(*tensors)}, clock, rounds=3)
    return times


def results(layers: Sequence[Layer]) -> Iterator[Result]:
    devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    queue = cl.CommandQueue(cl.Context([min(devices, key=lambda d: not d.type & cl.device_type.GPU)]))
    clock = _opencl_clock(queue)
    for layer in layers:
        result = Result(str(layer), layer.kind, dtype=layer.dtype)
        with result.noting(OURS):
            result.times = _times(layer, queue, clock)
        yield result
