"""A call of an operator, and the random pieces from which each family draws its own."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

import poolkit as pk
from poolkit.api.call import call
from poolkit.api.requests.backward import RESULTS, Backward
from poolkit.core.tensor import SPATIAL

FLOATS = ["float32", "float16", "bfloat16", "float64"]
FEATURES = [*FLOATS, "float32", "float16", "uint8", "uint8", "int8"]
POOLED = [*FEATURES, "uint8", "uint16", "int16", "int32", "bool"]
TIES = ["even", "even_stored", "away", "away_stored"]
SPACES = ["plane", "item", "tensor", "window"]


@dataclass
class Case:
    function: Any
    """The name of a public function, or a request."""
    arrays: list
    args: tuple = ()
    options: dict = field(default_factory=dict)
    scale: float | None = None
    """The size of a float result's terms, or None if the result must have the same bytes."""
    roundings: int = 1
    """How many times the error of a plain sum the result may have."""

    def __call__(self, device, arrays=None, **extra):
        arrays = arrays or self.arrays
        if isinstance(self.function, str):
            result = getattr(pk, self.function)(*arrays, *self.args, **self.options, device=device, **extra)
        else:
            result = call(self.function, tuple(arrays), device, **extra)
        return result if isinstance(result, tuple) else (result,)

    def __str__(self):
        arrays = ", ".join(f"{a.dtype}{a.shape}/{a.strides}" for a in self.arrays)
        return f"{self.function}({arrays}, {self.args}, {self.options})"


def pick(rng, options):
    return options[rng.integers(len(options))]


def values(rng, shape, dtype, special=True):
    """Random data: often with many ties, sometimes all negative, and for floats with NaN, inf and zeros."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        # Any byte but 0 is true, and Pillow writes 255.
        return np.where(rng.random(shape) < 0.5, 0, pick(rng, [1, 255, 2, 128])).astype(np.uint8).view(bool)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        low, high = pick(rng, [(low, high), (low, high), (low, low + 3), (high - 3, high)])
        return rng.integers(low, high, shape, dtype, endpoint=True)
    data = rng.standard_normal(shape)
    data = pick(rng, [data, data, -abs(data), np.round(data)])
    if special and rng.random() < 0.4:
        rare = rng.random(shape) < pick(rng, [0.02, 0.5])
        pool = pick(rng, [[0.0, -0.0], [-np.inf], [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]])
        data = np.where(rare, rng.choice(pool, shape), data)
    return np.asarray(data).astype(dtype)


def scatter(rng, array):
    """The same values in another arrangement: transposed, padded, stepped or reversed in memory."""
    style = pick(rng, ["dense"] * 5 + ["transposed", "padded", "any"])
    if style == "dense" or not array.ndim:
        return array
    order = rng.permutation(array.ndim) if style != "padded" else np.arange(array.ndim)
    steps = [pick(rng, [1, 1, -1, 2]) if style == "any" else 1 for _ in order]
    margins = [int(rng.integers(3)) * (style != "transposed") for _ in order]
    sizes = [array.shape[axis] for axis in order]
    base = np.ones([n * abs(s) + m for n, s, m in zip(sizes, steps, margins, strict=True)], array.dtype)
    view = base[tuple(slice(m, None) for m in margins)][tuple(slice(None, None, s) for s in steps)]
    view = view.transpose(np.argsort(order))
    view[...] = array
    return view


def image(rng, dtype, *sides, special=True):
    """An array with one to three spatial axes, its layout, and its batch, channels and sides."""
    form = pick(rng, ["NC{}"] * 4 + ["N{}C"] * 4 + ["C{}", "{}C", "{}"])
    layout = form.format(axes := SPATIAL[len(sides)])
    channels = int(pick(rng, [1, 2, 3, 3, 4, 5, 8, 16, 17, 32, rng.integers(1, 80), 160]))
    if np.prod(sides) > 2000:
        channels = min(channels, 17)
    sizes = {"N": int(rng.integers(1, 4)), "C": channels, **dict(zip(axes, sides, strict=True))}
    sizes = {axis: size if axis in layout else 1 for axis, size in sizes.items()}
    data = values(rng, [sizes[axis] for axis in layout], dtype, special)
    return scatter(rng, data), layout, tuple(sizes.values())


def quantisation(rng, dtype, requantise=True):
    if dtype not in ("uint8", "int8") or rng.random() < 0.2:
        return {}
    low = np.iinfo(dtype).min
    quant = pk.Quantization(rng.uniform(0.01, 0.2), int(low + rng.integers(256)))
    if not requantise or rng.random() < 0.6:
        return {"quant": quant}
    scale = quant.scale * pick(rng, [1, 2, 0.5, rng.uniform(0.3, 3)])
    return {"quant": quant, "out_quant": pk.Quantization(scale, int(low + rng.integers(256)))}


def convention(rng):
    bins = pick(rng, ["overlapping", "disjoint"])
    return pk.Convention(pick(rng, ["sum", "mean"]), pick(rng, SPACES), bins, pick(rng, TIES))


def side(rng):
    return int(
        pick(rng, [rng.integers(1, 10), rng.integers(5, 40), rng.integers(5, 40), rng.integers(30, 150)])
    )


def sides(rng, rank):
    if rank == 1:
        return (pick(rng, [side(rng), int(rng.integers(100, 5000))]),)
    if rank == 3:
        return int(rng.integers(1, 12)), min(side(rng), 24), min(side(rng), 70)
    return (
        (side(rng), side(rng))
        if rng.random() < 0.96
        else (int(rng.integers(1, 8)), int(rng.integers(1000, 5000)))
    )


def ranked(draw, rank):
    """A draw for one rank, named as its functions are."""
    bound = partial(draw, rank=rank)
    bound.__name__ = draw.__name__.replace("pool", f"pool{rank}d")
    return bound


def window(rng, size):
    """A kernel, stride, dilation and two pads that mostly fit ``size``."""
    kernel = int(pick(rng, [1, 2, 2, 3, 3, 3, 4, 5, rng.integers(1, 17), rng.integers(1, 40)]))
    kernel = min(kernel, size + 2)
    stride = int(pick(rng, [1, 1, 2, 2, 3, kernel, kernel, rng.integers(1, 9)]))
    dilation = int(rng.integers(2, 4)) if rng.random() < 0.12 and 3 * kernel <= size + 4 else 1
    return kernel, stride, dilation, *(int(pad) for pad in rng.integers(0, kernel, 2))


def dense(array, channels_last):
    """A channels-first shape, in either memory order."""
    if channels_last:
        return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, 1, -1)), -1, 1)
    return np.ascontiguousarray(array)


def features(rng, *sides):
    """The input of a layer in training."""
    shape = int(rng.integers(1, 4)), int(pick(rng, [1, 3, 8, 17, 40, rng.integers(1, 70)])), *sides
    shape = shape if np.prod(shape) < 100_000 else (1, min(shape[1], 17), *sides)
    return dense(values(rng, shape, pick(rng, [*FLOATS, "float32"]), special=False), rng.random() < 0.5)


def backward(rng, forward, *inputs, scale):
    """The backward pass of a request, on what the reference's forward pass leaves."""
    x, last = inputs[0], not inputs[0].flags.c_contiguous
    results = Case(forward, list(inputs))("reference")
    known = dict(zip((*forward.names, *RESULTS), inputs + results, strict=False))
    known["grad"] = values(rng, results[0].shape, x.dtype, special=False)
    request = Backward(forward, x.shape, last)
    arrays = [
        dense(known[name], last) if known[name].ndim == x.ndim else known[name] for name in request.names
    ]
    return Case(request, arrays, scale=scale)
