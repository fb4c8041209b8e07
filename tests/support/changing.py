"""Layers that meet a new size at every call, prepared from descriptions alone.

In ``tests``, ``python -m support.changing [--nvidia | --pocl] [--usual] [NAME...]`` lists what each layer
costs, and the planners' lines that split its sizes into classes. ``--usual`` keeps the sides in 32 to 600.
"""

import math
import random
import sys
import traceback
from collections import Counter
from contextlib import contextmanager, suppress
from functools import cache, partial
from types import SimpleNamespace
from unittest import mock

import numpy as np

import poolkit as pk
from poolkit.api import prepare, size_classes
from poolkit.api.ranks import Ranked
from poolkit.api.requests.backward import Backward
from poolkit.api.requests.blocks import Blocks, Windows
from poolkit.api.requests.edges import Filter, ToPolar
from poolkit.api.requests.pooling import Adaptive, Gem, Sliding
from poolkit.api.requests.roi import AlignBoxes, PoolBoxes
from poolkit.api.requests.unpooling import Unpool
from poolkit.core.arrays import HOST, VIEWS, Description, Place
from poolkit.core.arrays.numpy_kind import NumpyKind
from poolkit.core.tensor import CHANNELS_FIRST, dense_strides
from poolkit.core.tracing import record, replay
from poolkit.cpu.runtime import job
from poolkit.gpu.runtime.device import Traits


class _OnGpu(NumpyKind):
    def describe(self, name, key):
        return super().describe(name, key)._replace(place=Place("cuda", 0))


#: By the family of device that is planned for. The GPUs are stand-ins, which compile and run nothing.
KINDS = {"cpu": VIEWS[CHANNELS_FIRST], "nvidia": _OnGpu(CHANNELS_FIRST), "pocl": _OnGpu(CHANNELS_FIRST)}
_TRAITS = {
    "nvidia": Traits("H100", "nvidia", 1024, 48 << 10, 132, {"PTX": 90, "EXACT_DIVISION": 1}, 179 << 10),
    "pocl": Traits("PoCL", "cpu", 4096, 1 << 20, 2, {"PTX": 0, "EXACT_DIVISION": 1, "POCL": 1}),
}


def key(shape, dtype="float32", last=False):
    """An array's key. With ``last``, its second axis is the innermost in memory."""
    order = [0, *range(2, len(shape)), 1] if last else range(len(shape))
    return tuple(shape), np.dtype(dtype), dense_strides(shape, np.dtype(dtype).itemsize, order)


def images(request, channels=16, rank=2, dtype="float32", last=False, more=lambda draw, shape: []):
    def layer(draw):
        shape = draw.batch(), channels, *(draw.side() for _ in range(rank))
        made = request(draw) if callable(request) else request
        return made, [key(shape, dtype, last), *more(draw, shape)]

    return layer


def backward(forward, last=False):
    def layer(draw):
        request, keys = forward(draw)
        problem = request.resolve(prepare.Given([Description(*k, HOST) for k in keys]))
        results = [(t.shape, t.dtype, t.strides) for t in problem.outputs]
        known = dict(zip(("y", "indices"), results, strict=False)) | dict(
            zip(request.names, keys, strict=True)
        )
        return Backward(request, keys[0][0], last), [results[0], *map(known.get, request.backward[1])]

    return layer


def _boxes(draw, shape):
    return [key((draw.side(), 5))]


def _requantising(draw):
    scales = [pk.Quantization(draw.rng.uniform(0.01, 1), 3) for _ in range(2)]
    return Sliding("avg", 3, 2, 1, quant=scales[0], out_quant=scales[1])


def _pair(draw):
    return ToPolar("both", "l2", True, None, "torch"), [key((draw.side(), draw.side()), "int16")] * 2


def _sliding(size, op, dtype, **options):
    return lambda draw: (Windows(size, op, **options), [key((draw.side(), draw.side()), dtype)])


def _trained(last):
    return {
        "argmax": images(Sliding("max", 3, 2, 1, return_indices=True), 64, last=last),
        "mean": images(Sliding("avg", 2), 64, last=last),
        "smooth": images(Sliding("avg", 3, 1, 1), 64, last=last),
        "adaptive": images(Adaptive("avg", 6), 64, last=last),
        "global": images(Adaptive("avg", 1), 64, last=last),
        "lp": images(Sliding("lp", 2, norm_type=3), last=last),
        "gem": images(Gem(1e-6, True), last=last, more=lambda draw, shape: [key((1,))]),
        "line": images(Sliding("max", 4, return_indices=True, layout=Ranked(1)), rank=1, last=last),
        "volume": images(Sliding("avg", 2, layout=Ranked(3)), rank=3, last=last),
        "unpool": images(Unpool(2), last=last, more=lambda draw, shape: [key(shape, "int64", last)]),
        "roi_align": images(AlignBoxes(7, 0.25, 2), 256, last=last, more=_boxes),
        "roi_pool": images(PoolBoxes(7, 0.25, trains=True), 256, last=last, more=_boxes),
    }


LAYERS = {
    "stem": images(Sliding("max", 3, 2, 1), 64),
    "stem_last": images(Sliding("max", 3, 2, 1), 64, last=True),
    "large": images(Sliding("max", 13, 1, 6)),
    "dilate": images(Sliding("max", 3, 1, 1), 3, dtype="uint8", last=True),
    "requantise": images(_requantising, 32, dtype="uint8", last=True),
    "block_mean": lambda draw: (Blocks(4, "mean"), [key((draw.side(), draw.side()), "uint16")]),
    "block_mode": lambda draw: (Blocks(2, "mode", 0), [key((draw.side(), draw.side()), "uint8")]),
    "blur": _sliding(15, "mean", "uint8"),
    "dilation": _sliding(21, "max", "float32"),
    "wide_blur": _sliding(101, "mean", "float32"),
    "rolling": _sliding((1, 737), "std", "float32", nodata=math.nan, align="end"),
    "mirrored_max": _sliding(3, "max", "float32", border="reflect"),
    "small_median": _sliding(3, "median", "float32"),
    "large_median": _sliding(15, "median", "uint8"),
    "sobel": lambda draw: (
        Filter("polar", "sobel", 3, "reflect", None, "torch"),
        [key((draw.side(), draw.side()), "uint8")],
    ),
    "polar": _pair,
}
for _last, _suffix in (False, ""), (True, "_last"):
    for _name, _layer in _trained(_last).items():
        LAYERS[_name + _suffix] = _layer
        LAYERS[f"{_name}{_suffix}_backward"] = backward(_layer, _last)


def draws(seed, shortest=1, longest=2000):
    """Sides are log-uniform, so that the short ones, which need care, are common."""
    rng = random.Random(seed)

    def side():
        return int(math.exp(rng.uniform(math.log(shortest), math.log(longest + 1))))

    return SimpleNamespace(rng=rng, side=side, batch=lambda: rng.choice((1, 2, 8)))


class _AnyParameters:
    """Stands for a compiled kernel. It takes every parameter of its plan."""

    address = 0

    def __init__(self, plan):
        self.name, self.parameters = "kernel", [*plan.parameters]


@contextmanager
def counting(family):
    """Compiles nothing. Yields the set of kernels that would be compiled, and the list of plannings."""
    kernels, plannings, plan = set(), [], prepare.planned

    def compiled_for(plan):
        kernels.add(replay.pinned(plan.variant))
        return _AnyParameters(plan)

    def counted(*given):
        """A size that is refused does not count."""
        planned = plan(*given)
        plannings.append(1)
        return planned

    gpu = mock.Mock(traits=_TRAITS.get(family), place=Place("cuda", 0))
    gpu.compile = lambda steps, _: kernels.update(step.key({}) for step in steps)
    size_classes.forget()
    with (
        mock.patch("poolkit.gpu.runtime.open_device", return_value=gpu),
        mock.patch.object(job, "compiled_for", compiled_for),
        mock.patch("poolkit.cpu.executable.compiled_for", compiled_for),
        mock.patch("poolkit.cpu.pooling.blocks.pyramid.compiled_for", compiled_for),
        mock.patch.object(prepare, "planned", counted),
    ):
        yield kernels, plannings
    size_classes.forget()


@cache
def _backward_of(forward):
    record = partial(Backward, forward)
    record._fields = Backward._fields[1:]
    return record


def meet(family, layer, draw, count):
    """Prepares the layer for so many sizes. Those that it refuses do not count."""
    met = 0
    for _ in range(10 * count):
        with suppress(pk.PoolkitError):
            request, keys = layer(draw)
            record, fields = type(request), request
            if record is Backward:
                record, fields = _backward_of(request.forward), request[1:]
            prepare.prepare(record, KINDS[family], tuple(keys), None, False, *fields)
            met += 1
        if met == count:
            return
    raise AssertionError(f"only {met} of {10 * count} sizes were taken")


def _explain(family, name, draw, count):
    records, places, splits, guard = [], {}, Counter(), record.Record.guard

    def noting(self, condition):
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
        inner = [f for f in frames if "tracing" not in f.f_code.co_filename][:2]
        places[id(condition)] = " < ".join(
            f"{f.f_code.co_filename.split('poolkit/')[-1]}:{f.f_lineno}" for f in inner
        )
        return guard(self, condition)

    def tracing(plan, numbers):
        found = replay.trace(lambda traced: records.append(traced[0].record) or plan(traced), numbers)
        latest = [entry for entry in records[-1].entries if isinstance(entry, record.Guard)]
        shared = [0]
        for earlier in records[:-1]:
            pairs = zip(latest, (e for e in earlier.entries if isinstance(e, record.Guard)), strict=False)
            shared.append(next((i for i, pair in enumerate(pairs) if len({*map(identity, pair)}) > 1), 0))
        splits[places[id(latest[max(shared)].condition)]] += 1
        lengths.append(len(records[-1].entries))
        return found

    def identity(guard):
        constants = [x for x in guard.condition.operands if type(x) is not record.Traced]
        return guard.holds, places[id(guard.condition)], *constants

    lengths = []
    with (
        counting(family) as (kernels, _),
        mock.patch.object(record.Record, "guard", noting),
        mock.patch.object(size_classes, "trace", tracing),
    ):
        meet(family, LAYERS[name], draw, count)
    print(f"{name}: {len(kernels)} kernels, {len(lengths)} classes, {max(lengths)} steps")
    for place, times in splits.most_common(4):
        if times > 1 and "size_classes" not in place.partition("<")[0]:
            print(f"    {times} x {place}")


if __name__ == "__main__":
    _family = next((family for family in KINDS if f"--{family}" in sys.argv), "cpu")
    for _name in [name for name in sys.argv[1:] if not name.startswith("--")] or LAYERS:
        _explain(_family, _name, draws(0, *((32, 600) if "--usual" in sys.argv else ())), 150)
