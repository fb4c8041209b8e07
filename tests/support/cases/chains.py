"""Random chains of a norm, an activation and a pool."""

import numpy as np

from poolkit.api.ranks import Ranked
from poolkit.api.requests.chains import Chain, ChainBackward
from poolkit.api.requests.pooling import Adaptive, Sliding
from poolkit.ops.chains.activations import ACTIVATIONS, Activation
from support.draws import Case, dense, features, pick, sides, values


def _pool(rng, shape, trains, on_gpu):
    op = pick(rng, ["max", "avg"])
    indexed = trains and op == "max"
    layout = Ranked(len(shape))
    if rng.random() < 0.3:
        return Adaptive(op, pick(rng, [1, 1, 2]), indexed, layout)
    kernel = tuple(min(int(rng.integers(2, 5)), side) for side in shape)
    window = kernel, pick(rng, [1, 2, kernel, kernel]), pick(rng, [0, tuple(k // 2 for k in kernel)])
    rules = rng.random() < 0.2, rng.random() < 0.5
    return Sliding(op, *window, 1, *rules, indexed, layout, narrow_indices=indexed and on_gpu)


def both_passes(rng, x, request):
    """The forward case and, if that keeps what it needs, the backward one."""
    # With few values, cells are either equal or too far apart for a rounding to change their order.
    x[...] = np.round(x.astype(float))
    channels = x.shape[1]
    weight = rng.uniform(0.5, 1, channels) * rng.choice([-1, 0, 1, 1], channels)
    vectors = weight, *rng.uniform(-1, 1, (2, channels)), rng.uniform(0.5, 2, channels)
    dtype = pick(rng, [x.dtype, np.promote_types(x.dtype, "float32")])
    arrays = [x, *(vector.astype(dtype) for vector in vectors)][: len(request.names)]
    # Terms are rounded to the input's type, and the check allows only for a few roundings of float32.
    scale = {"bfloat16": 2.0**12, "float16": 2.0**9, "float64": 16.0}.get(x.dtype.name, 1.0)
    forward = Case(request, arrays, scale=scale, roundings=4)
    if request.pool.op == "max" and not request.pool.return_indices:
        return [forward]
    y, *saved = forward("reference")
    grad = dense(values(rng, y.shape, x.dtype, special=False), not x.flags.c_contiguous)
    backward = ChainBackward(request, bool(request.norm and rng.random() < 0.5))
    return [forward, Case(backward, [x, grad, *saved], scale=scale * (x.size / channels) ** 0.5, roundings=4)]


def drawn(seed, on_gpu):
    """A GPU has no float64, and its indices count within their windows."""
    rng = np.random.default_rng(seed)
    shape = [side + 1 for side in sides(rng, pick(rng, [1, 2, 2, 3]))]
    x = features(rng, *shape)
    x = x.astype(np.float32) if on_gpu and x.dtype == np.float64 else x
    activation = Activation(ACTIVATIONS[seed % len(ACTIVATIONS)], pick(rng, [0.1, -0.3]))
    pool = _pool(rng, shape, rng.random() < 0.8, on_gpu)
    return both_passes(rng, x, Chain(pick(rng, ["batch", "batch", "given", None]), activation, pool, 1e-3))
