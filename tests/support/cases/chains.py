"""Random chains of a norm, an activation and a pool."""

import numpy as np

from poolkit.api.ranks import Ranked
from poolkit.api.requests.chains import Chain, ChainBackward
from poolkit.api.requests.pooling import Adaptive, Sliding
from poolkit.ops.chains.activations import ACTIVATIONS, Activation
from support.draws import Case, dense, features, pick, sides, values


def _pool(rng, shape, trains, by_taps):
    op = pick(rng, ["max", "avg"])
    indexed = trains and op == "max"
    layout = Ranked(len(shape))
    if rng.random() < 0.3:
        return Adaptive(op, pick(rng, [1, 1, 2]), indexed, layout)
    kernel = tuple(min(int(rng.integers(2, 5)), side) for side in shape)
    window = kernel, pick(rng, [1, 2, kernel, kernel]), pick(rng, [0, tuple(k // 2 for k in kernel)])
    counts = bool(rng.random() < 0.5)
    narrow = indexed and by_taps
    return Sliding(op, *window, 1, rng.random() < 0.2, counts, indexed, layout, narrow_indices=narrow)


def _drawn(rng, trains, by_taps):
    shape = [side + 1 for side in sides(rng, pick(rng, [1, 2, 2, 3]))]
    x = features(rng, *shape)
    # With few values, cells are either equal or too far apart for a rounding to change their order.
    x[...] = np.round(x.astype(float))
    norm = pick(rng, ["batch", "batch", "given", None])
    activation = Activation(pick(rng, ACTIVATIONS), pick(rng, [0.1, -0.3]))
    request = Chain(norm, activation, _pool(rng, shape, trains, by_taps), 1e-3)
    weight = rng.uniform(0.5, 1, x.shape[1]) * rng.choice([-1, 0, 1, 1], x.shape[1])
    vectors = weight, *rng.uniform(-1, 1, (2, x.shape[1])), rng.uniform(0.5, 2, x.shape[1])
    dtype = pick(rng, [x.dtype, np.promote_types(x.dtype, "float32")])
    return request, [x, *(vector.astype(dtype) for vector in vectors)][: len(request.names)]


def _scale(x):
    """A mean's terms are rounded to the input's type, and the check allows only for those of float32."""
    return {"bfloat16": 2.0**12, "float16": 2.0**9, "float64": 16.0}.get(x.dtype.name, 1.0)


def chain(rng, by_taps=False):
    """``by_taps`` has indices count within their windows, which only a GPU takes."""
    request, arrays = _drawn(rng, rng.random() < 0.5, by_taps)
    return Case(request, arrays, scale=_scale(arrays[0]), roundings=4)


def chain_backward(rng, by_taps=False):
    request, arrays = _drawn(rng, True, by_taps)
    x = arrays[0]
    y, *saved = Case(request, arrays)("reference")
    grad = dense(values(rng, y.shape, x.dtype, special=False), not x.flags.c_contiguous)
    backward = ChainBackward(request, bool(request.norm and rng.random() < 0.5))
    return Case(backward, [x, grad, *saved], scale=_scale(x) * (x.size / x.shape[1]) ** 0.5, roundings=4)


DRAWS = chain, chain_backward
