"""Random pooling layers."""

import numpy as np

from poolkit.api.requests.pooling import Adaptive, Sliding
from support.draws import (
    FLOATS,
    POOLED,
    Case,
    backward,
    convention,
    features,
    image,
    pick,
    quantisation,
    side,
    window,
)


def pool2d(rng):
    op = pick(rng, ["max", "max", "min", "avg", "avg", "l2"])
    dtype = pick(rng, FLOATS if op == "l2" else POOLED)
    height, width = side(rng), side(rng)
    if rng.random() < 0.04:
        height, width = int(rng.integers(1, 8)), int(rng.integers(1000, 5000))
    x, layout, _ = image(rng, dtype, height, width)
    options = {"layout": layout, "convention": convention(rng), **quantisation(rng, dtype)}
    if op in ("max", "min"):
        options["return_indices"] = bool(rng.random() < 0.35)
    scale = None if op in ("max", "min") or dtype not in FLOATS else 1.0
    if op in ("max", "avg") and rng.random() < 0.25:
        size = pick(rng, [1, 1, (None, 1), tuple(int(n) for n in rng.integers(1, 12, 2))])
        return Case(f"adaptive_{op}_pool2d", [x], (size,), options, scale)
    rows = window(rng, height)
    columns = rows if rng.random() < 0.6 else window(rng, width)
    kernel, stride, dilation = zip(rows[:3], columns[:3], strict=True)
    padding = pick(rng, [0, 0, "same", "same_lower", rows[3:] + columns[3:], (rows[0] // 2, columns[0] // 2)])
    options |= {"dilation": dilation, "ceil_mode": bool(rng.random() < 0.25)}
    if op in ("avg", "l2"):
        options["count_include_pad"] = bool(rng.random() < 0.6)
    return Case(f"{op}_pool2d", [x], (kernel, stride, padding), options, scale)


def pool2d_backward(rng):
    x, op = features(rng, min(side(rng), 40), side(rng)), pick(rng, ["max", "max", "avg", "avg", "l2"])
    if op != "l2" and rng.random() < 0.3:
        size = pick(rng, [1, (None, 1), tuple(int(n) for n in rng.integers(1, 12, 2))])
        return backward(rng, Adaptive(op, size, op == "max"), x, scale=40.0)
    kernel = tuple(min(window(rng, size)[0], size, 13) for size in x.shape[2:])
    stride = pick(rng, [1, 2, kernel, (3, 1)])
    padding, dilation = pick(rng, [0, tuple(k // 2 for k in kernel)]), 1
    if op == "max" and all(2 * k <= size for k, size in zip(kernel, x.shape[2:], strict=True)):
        dilation = pick(rng, [1, 1, 2])
    flags = (bool(flag) for flag in rng.random(2) < (0.3, 0.6))
    request = Sliding(op, kernel, stride, padding, dilation, *flags, op == "max")
    return backward(rng, request, x, scale=np.prod(kernel))


DRAWS = pool2d, pool2d_backward
