"""Time every GPU schedule that applies to random layers, for ``tools/fit_costs.py``.

    python -m benchmarks.gpu_schedules TIMINGS.jsonl --seed 1 --count 200

Each layer is timed forward, and if it has floats also backward. A third of the layers have integers.
Sliding statistics, which have negative numbers here, add a quarter as many rows.
The summary says how often the chosen schedule comes within 10% of the best.
"""

import argparse
import itertools
import json
import math
import multiprocessing
import os
import time
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from benchmarks import draws
from benchmarks.layers import Layer
from poolkit.api.prepare import Given
from poolkit.api.ranks import Ranked
from poolkit.api.requests.backward import Backward
from poolkit.api.requests.blocks import Windows
from poolkit.api.requests.pooling import Adaptive, Sliding
from poolkit.core import selection
from poolkit.core.arrays import HOST, Description
from poolkit.core.tensor import TensorInfo, dense_strides
from poolkit.core.window import whole
from poolkit.gpu.common.planning import PACKET, Setting
from poolkit.gpu.executable import with_arrays
from poolkit.gpu.operators import OPERATORS
from poolkit.gpu.runtime import nvrtc, open_device

KINDS = ("max", "avg", "argmax", "large", "adaptive")
INTEGERS = ("uint8", "int8", "int16")
ANY_SIZE = "any size"
#: The results of all schedules are compared over so many elements.
COMPARED = 1 << 16
#: A schedule that visits every tap of larger sliding windows would take most of the run.
HOPELESS_TAPS = 500


def _resolved(request, *tensors):
    return request.resolve(Given([Description(t.shape, t.dtype, t.strides, HOST) for t in tensors]))


def _statistic(seed, number):
    dice = draws.Dice(seed, number)
    rank = dice.pick(1, 2, 2)
    window = dice.log_uniform(3, (1000, 101)[rank - 1])
    sides = [dice.log_uniform(1000, 8000)] * (rank - 1) + [dice.log_uniform(2000, 4000)]
    channels = dice.pick(1, 1, 3)
    shape = max(draws.GPU.elements // (channels * math.prod(sides)), 1), *sides, channels
    op, dtype = dice.pick("mean", "max", "std"), dice.pick("uint8", "uint16", "float32", "float32")
    request = Windows((1, *[window] * rank, 1), op, nodata=dice.pick(None, None, 0))
    layer = Layer(f"#{number}", "statistic", op, shape, (window, request.nodata), dtype=dtype)
    return layer, {"forward": _resolved(request, TensorInfo(shape, dtype))}


def problems(seed, number):
    """The layer, and by name its forward pass and any backward pass."""
    if number < 0:
        return _statistic(seed, -number)
    layer = draws.draw(seed, number, draws.GPU)
    rng = np.random.default_rng([seed, number])
    trains = rng.random() >= 1 / 3
    if not trains:
        layer = replace(layer, dtype=INTEGERS[rng.integers(len(INTEGERS))])
    op = "max" if "max" in layer.op else "avg"
    indexed = layer.kind.startswith("argmax") or (op == "max" and trains and rng.random() < 0.5)
    if layer.kind.startswith("adaptive"):
        request = Adaptive(op, *layer.arguments, indexed, Ranked(layer.rank))
    else:
        request = Sliding(op, *layer.arguments, return_indices=indexed, layout=Ranked(layer.rank))
        request = request._replace(narrow_indices=indexed and not layer.keywords)
    order = [0, *range(2, len(layer.shape)), 1] if layer.channels_last else range(len(layer.shape))
    x = TensorInfo(layer.shape, layer.dtype)
    forward = _resolved(
        request, TensorInfo(x.shape, x.dtype, None, None, dense_strides(x.shape, x.dtype.itemsize, order))
    )
    found = {"indexed" if indexed else "forward": forward}
    if trains and (indexed or op == "avg"):
        found["backward"] = _resolved(Backward(request, layer.shape, layer.channels_last), *forward.outputs)
    return layer, found


def planned(problem, traits, schedule=None):
    """The steps and the selector's choice."""
    setting = Setting(traits, {}, (PACKET,) * len(problem.inputs + problem.outputs))
    if schedule == ANY_SIZE:
        setting = replace(setting, any_size=True)
    with selection.observed(schedule) as choices:
        steps = OPERATORS[type(problem)].steps(problem, whole(problem.dst), setting)
    return with_arrays(problem, steps), choices[-1]


def _compiled(traits, options, number):
    """Runs in another process, and leaves the kernels in the cache."""
    layer, found = problems(options.seed, number)
    rows = []
    for mode, problem in found.items():
        steps, choice = planned(problem, traits)
        others = [name for name in choice.terms if name != choice.schedule] + [ANY_SIZE] * options.any_size
        if number < 0 and problem.taps > HOPELESS_TAPS:
            others = [name for name in others if name != "cooperative"]
        plans = {choice.schedule: steps} | {name: planned(problem, traits, name)[0] for name in others}
        for step in itertools.chain(*plans.values()):
            if options.device == "cuda":
                nvrtc.compile_source(step.source(traits.dialect), traits.dialect["PTX"])
        row = {"selector": choice.selector, "label": f"{layer} {mode}", "kind": layer.kind, "mode": mode}
        rows.append(
            (row | {"seed": options.seed, "chosen": choice.schedule, "terms": choice.terms}, problem, plans)
        )
    return rows


class Bench:
    def __init__(self, device):
        self._device = device
        self._outputs = [device.allocate(n * 2 * draws.GPU.elements) for n in (8, 16, 4)]
        self._noise = cache(self._noise)

    def _noise(self, dtype):
        values = np.random.default_rng(0).standard_normal(draws.GPU.elements // 30 + 1, np.float32)
        values = (values * 30).astype(np.int16).astype(dtype) if dtype.kind in "iu" else values.astype(dtype)
        memory = self._device.allocate(values.nbytes * 120)
        self._device.write(memory, np.tile(values, 120), None)
        return memory

    def seconds(self, problem, steps):
        """The time of the steps, and the start of their result."""
        device = self._device
        values, indices, gradient = self._outputs
        arrays = [self._noise(problem.src.dtype), values, indices][: 1 + len(problem.outputs)]
        if hasattr(problem, "forward"):
            # It reads the indices that the forward pass has left.
            arrays = [*(arrays[0], indices)[: len(problem.inputs)], gradient]
        result = arrays[len(problem.inputs)]
        if nbytes := max(step.workspace for step in steps):
            arrays.append(device.allocate(nbytes))
        launcher = device.launcher(steps, lambda memory: memory.address, [PACKET] * len(arrays), None)

        def launch(times):
            for _ in range(times):
                launcher(tuple(arrays), 0, device.next_epoch(), 0)

        seconds = device.time(partial(launch, 1))
        for _ in range(3 if seconds < 5e-3 else 0):
            launch(2)  # The host gets ahead of the device.
            seconds = min(seconds, device.time(partial(launch, 4)) / 4)
        start = np.empty(min(problem.dst.size, COMPARED), problem.dst.dtype)
        device.read(start, result, None)
        return seconds, start.astype(np.float64)


def summarise(rows):
    for selector in sorted({row["selector"] for row in rows}):
        own = [row for row in rows if row["selector"] == selector]
        losses = np.array([row["seconds"][row["chosen"]] / min(row["seconds"].values()) for row in own])
        line = f"{selector}: {np.mean(losses <= 1.1):.1%} of {len(own)} within 10% of the best"
        if general := [row[ANY_SIZE] / row["seconds"][row["chosen"]] for row in own if ANY_SIZE in row]:
            line += f"; kernels for any size take {np.exp(np.mean(np.log(general))):.2f} times as long"
        print(line)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("timings", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--device", default="cuda", choices=("cuda", "opencl"))
    parser.add_argument("--any-size", action="store_true", help="also time the kernels for any size")
    parser.add_argument("--seconds", type=float, default=np.inf, help="stop after so long")
    options = parser.parse_args()
    deadline = time.monotonic() + options.seconds
    layers = itertools.islice(draws.numbers(KINDS, (1, 2, 3)), options.count)
    numbers = sorted([*layers, *range(-6, -options.count * 3 // 2, -6)], key=abs)
    rows = []
    # The workers are forked before this process opens the device.
    with (
        multiprocessing.get_context("fork").Pool(max(os.cpu_count() - 1, 1)) as pool,
        options.timings.open("w") as file,
    ):
        device = open_device(options.device)
        compiled = pool.imap_unordered(partial(_compiled, device.traits, options), numbers)
        bench = Bench(device)
        with suppress(StopIteration, multiprocessing.TimeoutError):
            while (left := deadline - time.monotonic()) > 0:
                for row, problem, plans in compiled.next(min(left, 3600)):
                    timed = {name: bench.seconds(problem, steps) for name, steps in plans.items()}
                    for name, (_, start) in timed.items():
                        if not np.allclose(start, timed[row["chosen"]][1], 0.02, 0.02):
                            print(f"{name} disagrees with {row['chosen']} on {row['label']}")
                    row["seconds"] = {name: seconds for name, (seconds, _) in timed.items()}
                    if options.any_size:
                        row[ANY_SIZE] = row["seconds"].pop(ANY_SIZE)
                    rows.append(row)
                    print(json.dumps(row), file=file, flush=True)
    summarise(rows)


if __name__ == "__main__":
    main()
