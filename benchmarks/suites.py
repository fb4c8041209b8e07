"""Racing one row on the CPU or on a GPU."""

import importlib
import importlib.util
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

import poolkit as pk
from benchmarks.roof import roof
from benchmarks.timing import Call, Timing, on_device, on_host, race
from benchmarks.workloads import Row, as_tuple

CPU_PEERS = ("pytorch", "onnx_runtime", "open_vino", "lite_rt", "open_cv", "scikit_image")
GPU_PEERS = ("pytorch", "cudnn")
_BALLAST_BYTES = 1 << 30


@dataclass(frozen=True)
class Result:
    row: str
    family: str
    moved_bytes: int
    """The inputs and outputs together."""
    ours: Timing
    roof: Timing
    peers: dict[str, Timing]
    opencl: Timing | None = None


@cache
def _peer(name: str) -> Any:
    try:
        return importlib.import_module(f"benchmarks.peers.{name}")
    except ImportError as error:
        print(f"no {name} peer: {error}", file=sys.stderr)
        return None


def _spread(output: Any) -> float:
    """A figure of an output that is the same in every layout and library."""
    if not isinstance(output, np.ndarray):
        output = output.int_repr() if output.is_quantized else output.to_dense()
        return float(output.float().nan_to_num().std())
    return float(np.nan_to_num(output.astype(np.float32)).std())


def _contenders(
    peers: Sequence[str], row: Row, arrays: Sequence[Any], threads: int, ours: Any
) -> Iterator[tuple[str, Call]]:
    """Those that accept the row. Their first output must resemble ours, or they did other work."""
    for module in filter(None, map(_peer, peers)):
        for name, build in module.contenders(row, arrays, threads):
            try:
                call = build()
                theirs = as_tuple(call())[0]
            except Exception:  # Each library has its own way to refuse a type.
                continue
            alike = math.isclose(_spread(theirs), _spread(ours), rel_tol=0.1) or (name, row.dtype) == (
                "cuDNN",
                "uint8",
            )
            if math.prod(theirs.shape) != math.prod(ours.shape) or not alike:
                print(f"{name} is left out of {row}: its result is wrong", file=sys.stderr)
                continue
            del theirs
            yield name, call


def on_cpu(row: Row, threads: int, peers: Sequence[str]) -> Result:
    pk.set_num_threads(threads)
    arrays = row.inputs()
    ours = row.ours(arrays)
    outputs = as_tuple(ours())
    row.check(arrays, outputs)
    calls = {"poolkit": ours, "roof": roof(arrays, outputs)}
    calls |= _contenders(peers, row, arrays, threads, outputs[0])
    times = race({name: on_host(call) for name, call in calls.items()})
    moved = sum(array.nbytes for array in (*arrays, *outputs))
    return Result(str(row), row.family, moved, times.pop("poolkit"), times.pop("roof"), times)


def cuda_elapsed(work: Call) -> float:
    """In a network the host runs ahead of the GPU, so a few milliseconds of other work are queued first."""
    import torch

    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda._sleep(8_000_000)
    start.record()
    work()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) * 1e-3


@cache
def _opencl() -> tuple[Any, Any] | None:
    """A queue on the GPU, and a pool like PyTorch's caching allocator."""
    if not importlib.util.find_spec("pyopencl"):
        return None
    import pyopencl as cl
    import pyopencl.tools

    device = next(
        d for platform in cl.get_platforms() for d in platform.get_devices() if d.type & cl.device_type.GPU
    )
    queue = cl.CommandQueue(cl.Context([device]), properties=cl.command_queue_properties.PROFILING_ENABLE)
    return queue, cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue))


def _through_opencl(row: Row, arrays: Sequence[Any], queue: Any, pool: Any) -> Timing:
    import pyopencl as cl
    import pyopencl.array

    ballast = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, _BALLAST_BYTES)

    def elapsed(work: Call) -> float:
        for _ in range(8):
            cl.enqueue_fill_buffer(queue, ballast, np.uint32(0), 0, _BALLAST_BYTES)
        start = cl.enqueue_marker(queue)
        work()
        end = cl.enqueue_marker(queue)
        end.wait()
        return float(end.profile.end - start.profile.end) * 1e-9

    ours = row.ours([cl.array.to_device(queue, array, pool) for array in arrays])
    row.check(arrays, [y[-4:].get() if len(y) > 4 else y.get() for y in as_tuple(ours())])
    timing = race({"poolkit": on_device(ours, elapsed)})["poolkit"]
    pool.free_held()
    return timing


def on_gpu(row: Row, peers: Sequence[str]) -> Result:
    import torch

    arrays = row.inputs()
    tensors = [torch.from_numpy(array).cuda() for array in arrays]
    ours = row.ours(tensors)
    outputs = as_tuple(ours())
    row.check(arrays, [y[-4:].cpu().numpy() for y in outputs])
    moved = sum(tensor.nbytes for tensor in (*tensors, *outputs))
    source, target = (
        torch.randint(0, 255, (moved // 2,), dtype=torch.uint8, device="cuda") for _ in range(2)
    )
    calls = {"poolkit": ours, "roof": lambda: target.copy_(source)}
    calls |= _contenders(peers, row, tensors, 1, outputs[0])
    times = race({name: on_device(call, cuda_elapsed) for name, call in calls.items()})
    opencl = _opencl()
    through_opencl = _through_opencl(row, arrays, *opencl) if opencl else None
    return Result(str(row), row.family, moved, times.pop("poolkit"), times.pop("roof"), times, through_opencl)
