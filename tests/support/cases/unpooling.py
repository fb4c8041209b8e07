"""Random unpooling layers."""

import numpy as np

import poolkit as pk
from poolkit.api.requests.unpooling import Unpool
from support.draws import (
    FEATURES,
    Case,
    backward,
    convention,
    features,
    image,
    pick,
    quantisation,
    scatter,
    side,
    values,
)


def unpool2d(rng):
    dtype = pick(rng, FEATURES)
    kernel, stride = (tuple(int(n) for n in rng.integers(1, 5, 2)) for _ in range(2))
    kernel, stride = pick(rng, [(kernel, stride), ((2, 2), (2, 2)), (kernel, kernel)])
    padding = pick(rng, [0, 0, (kernel[0] // 2, kernel[1] // 2)])
    original, layout, (n, c, h, w) = image(rng, dtype, side(rng) + 3, side(rng) + 3)
    rules = convention(rng)
    options = {"layout": layout, "convention": rules}
    x, indices = pk.max_pool2d(
        original, kernel, stride, padding, return_indices=True, device="reference", **options
    )
    if rules.indices != "window" and rng.random() < 0.4:
        count = {"plane": h * w, "item": c * h * w, "tensor": n * c * h * w}[rules.indices]
        wild = rng.random(indices.shape) < pick(rng, [0.02, 1])
        indices = np.where(wild, rng.integers(0, count, indices.shape), indices)
        x = values(rng, x.shape, dtype)
    indices = scatter(rng, indices.astype(pick(rng, ["int64", "uint32"])))
    options |= {"output_size": (h, w), **quantisation(rng, dtype, requantise=False)}
    return Case("max_unpool2d", [scatter(rng, x), indices], (kernel, stride, padding), options)


def unpool2d_backward(rng):
    original = features(rng, min(side(rng), 40) + 4, min(side(rng), 40) + 4)
    kernel, stride = (tuple(rng.integers(1, most, 2).tolist()) for most in (6, 4))
    geometry = kernel, pick(rng, [stride, kernel]), (int(rng.integers(kernel[0] // 2 + 1)), kernel[1] // 2)
    x, indices = pk.max_pool2d(original, *geometry, return_indices=True, device="reference")
    case = backward(rng, Unpool(*geometry, original.shape[2:]), x, indices, scale=None)
    wild = rng.random(indices.shape) < pick(rng, [0, 0, 0.02, 1])
    case.arrays[1][wild] = rng.integers(-2, original[0, 0].size + 2, wild.sum())
    return case


DRAWS = unpool2d, unpool2d_backward
