"""``poolkit tune``."""

from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from rich.console import Console
from rich.progress import Progress

import poolkit as pk
from poolkit.api import backends
from poolkit.cli import layers, options
from poolkit.core import dtypes
from poolkit.core.arrays import HOST, NUMPY
from poolkit.core.device import parse_device
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import BadValueError
from poolkit.core.tensor import TensorInfo, sizes_of
from poolkit.core.window import whole
from poolkit.gpu import store, tuner
from poolkit.gpu.runtime import open_device
from poolkit.ops.pooling import problem as pooling
from poolkit.ops.problem import Problem


def tune(
    op: layers.Op = "max",
    shape: layers.Shape = "8,64,112,112",
    dtype: str = "float32",
    layout: layers.Layout = None,
    kernel: options.Kernel = "3",
    stride: options.Stride = None,
    padding: options.Padding = "0",
    ceil_mode: bool = False,
    output_size: layers.OutputSize = None,
    boxes: layers.Boxes = 500,
    device: Annotated[str | None, typer.Option(help="The default is the first GPU.")] = None,
    file: Annotated[Path | None, typer.Option(help="The default is the file that later runs read.")] = None,
) -> None:
    """Find the fastest work-group size and work per thread for one layer on a GPU, and store them."""
    path, name = file or store.default_path(), device or _first_gpu()
    backend, number = parse_device(name)
    if backend not in ("opencl", "cuda"):
        raise BadValueError(f"--device {name} has nothing to tune; it must be opencl or cuda")
    store.read(path)  # A file that cannot take the result is refused before the search.
    gpu, src = open_device(backend, number), TensorInfo(options.integers("shape", shape), dtype, layout)
    if not src.size:
        raise BadValueError(f"--shape {shape} has no elements to time")
    window = {} if output_size else options.window(kernel, stride, padding) | {"ceil_mode": ceil_mode}
    layer = layers.Layer(op, src, window, output_size, boxes, sampling={"sampling_ratio": 2})
    problem = layer.problem()
    inputs = _sample(layer, problem)

    console = Console(markup=False, highlight=False)
    with Progress(console=console, transient=True) as progress:
        task = progress.add_task("Tuning", total=tuner.candidates(problem))
        outcome = tuner.tune(problem, gpu, inputs, _on_cpu(problem, inputs), partial(progress.advance, task))
    store.save(path, gpu.traits.name, problem.config_id, outcome.knobs)
    console.print(
        f"{problem.config_id} on {gpu.traits.name}\n"
        f"default {outcome.default_seconds * 1e6:.1f} µs, tuned {outcome.seconds * 1e6:.1f} µs "
        f"with {dict(outcome.knobs) or 'the defaults'}; {outcome.rejected} candidates rejected\n"
        f"stored in {path}",
        soft_wrap=True,
    )


def _first_gpu() -> str:
    found, missing = backends.survey()
    names = sorted(device.name for device in found if ":" in device.name)
    if not names:
        raise pk.DeviceError(f"there is no GPU to tune: {'; '.join(missing.values())}")
    return names[0]


def _on_cpu(problem: Problem, inputs: list[NDArray]) -> list[NDArray]:
    outputs = [NUMPY.allocator(tensor, HOST)(None) for tensor in problem.outputs]
    backends.build(problem, "cpu").bind(NUMPY, HOST, whole(problem.dst), True)((*inputs, *outputs))
    return outputs


def _random(tensor: TensorInfo, rng: np.random.Generator) -> NDArray:
    if dtypes.is_float(tensor.dtype):
        return rng.standard_normal(tensor.shape, np.float32).astype(tensor.dtype)
    low, high = dtypes.integer_range(tensor.dtype)
    return np.asarray(rng.integers(low, high + 1, tensor.shape, tensor.dtype))


def _sample(layer: layers.Layer, problem: Problem) -> list[NDArray]:
    """Typical data."""
    rng, count = np.random.default_rng(0), layer.boxes
    if layer.op.startswith("roi"):
        size = sizes_of(layer.src)
        near = rng.random((count, 2)) * (size.w, size.h)
        rows = [rng.integers(0, size.n, count), near, near + rng.uniform(2, 28, near.shape)]
        return [_random(layer.src, rng), np.column_stack(rows).astype(np.float32)]
    if layer.op == "unpool":
        return _on_cpu(
            pooling.resolve(problem.dst, None, layer.pooling("argmax")), [_random(problem.dst, rng)]
        )
    return [_random(tensor, rng) for tensor in problem.inputs]
