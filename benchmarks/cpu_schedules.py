"""Time every CPU schedule that applies to random layers, for ``tools/fit_costs.py``.

    python -m benchmarks.cpu_schedules SEED COUNT > timings.jsonl

``POOLKIT_CPU=avx2`` gives the timings for that table.
"""

import itertools
import json
import sys
import timeit
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import poolkit as pk
from benchmarks import draws
from benchmarks.layers import Layer
from benchmarks.race import Call, seconds_of
from benchmarks.suites import inference
from poolkit.core import selection

_TYPES = ("float32", "uint8", "float32", "float16", "float32", "int16", "uint8")
_KINDS = ("max", "avg", "argmax", "large", "adaptive")
_ROUNDS = 5
_BURST_SECONDS = 0.001


def _long_line(layer: Layer, rng: np.random.Generator) -> Layer:
    """The random layers have no windows as long as those of time series."""
    kernel = int(8 * 100 ** rng.random())
    length = int(2 * kernel * 200 ** rng.random())
    shape = max(draws.CPU.elements // length, 1), 1, length
    return Layer(layer.name, "line", rng.choice(["max_pool", "avg_pool"]), shape, (kernel, 1, 0))


def layers(seed: int, count: int) -> Iterator[tuple[str, Any, pk.TensorInfo, pk.PoolingInfo]]:
    """A label, an input, its description and the layer. Two in three have two spatial axes."""
    planar, others = draws.numbers(_KINDS, [2]), draws.numbers(_KINDS, [1, 3])
    numbers = (next(stream) for stream in itertools.cycle([planar, others, planar, planar, others, planar]))
    noise = np.random.default_rng(0).random(4 * draws.CPU.elements, np.float32) * 255
    for number, dtype in zip(itertools.islice(numbers, count), itertools.cycle(_TYPES)):
        layer = draws.draw(seed, number, draws.CPU)
        if number % 23 == 0:
            layer = _long_line(layer, np.random.default_rng([seed, number]))
        batch, channels, *sides = layer.shape
        shape = (batch, *sides, channels) if layer.channels_last else layer.shape
        x = noise[: np.prod(shape)].astype(dtype).reshape(shape)
        op = "max" if "max" in layer.op else "avg"
        if layer.op.startswith("adaptive"):
            info = pk.PoolingInfo(op, output_size=layer.arguments[0], rank=layer.rank)
        else:
            info = pk.PoolingInfo(op, *layer.arguments, rank=layer.rank, **layer.keywords)
        yield str(layer).replace("float32", dtype), x, pk.TensorInfo(shape, dtype, layer.layout), info


def deployed(seed: int, count: int) -> Iterator[tuple[str, Any, pk.TensorInfo, pk.PoolingInfo]]:
    """The same for the layers of the inference benchmark."""
    for number in range(count):
        row = inference.draw(seed, number)
        info = pk.PoolingInfo(row.op, *row.window) if row.window else pk.PoolingInfo("avg", output_size=1)
        yield str(row), row.inputs()[0], pk.TensorInfo(row.shape, row.dtype, row.layout), info


def runner(x: Any, src: pk.TensorInfo, info: pk.PoolingInfo) -> Call:
    kernel = pk.Pool2dKernel.configure(src, None, info)
    outputs = [np.zeros(tensor.shape, tensor.dtype) for tensor in (kernel.dst, kernel.indices) if tensor]
    return partial(kernel.run, x, *outputs)


def least_seconds(calls: dict[str, Call]) -> dict[str, float]:
    """The calls take turns, and each counts with its best."""
    counts = {name: min(max(int(_BURST_SECONDS / seconds_of(call)), 1), 20) for name, call in calls.items()}
    rounds = [
        {name: min(timeit.repeat(call, number=1, repeat=1 + counts[name])) for name, call in calls.items()}
        for _ in range(_ROUNDS)
    ]
    return {name: min(times[name] for times in rounds) for name in calls}


def main(seed: int, count: int) -> None:
    pk.set_num_threads(1)
    for label, x, src, info in itertools.chain(layers(seed, count - count // 4), deployed(seed, count // 4)):
        with selection.observed() as choices:
            runner(x, src, info)
        (choice,) = choices
        calls = {}
        for name in choice.terms:
            with selection.observed(name):
                calls[name] = runner(x, src, info)
        row = {"selector": choice.selector, "label": label, "terms": choice.terms}
        print(json.dumps(row | {"seconds": least_seconds(calls)}), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
