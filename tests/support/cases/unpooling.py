"""Random unpooling layers."""

import numpy as np

import poolkit as pk
from poolkit.api.ranks import Ranked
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
    ranked,
    scatter,
    sides,
    values,
)


def _geometry(rng, rank):
    kernel, stride = (tuple(rng.integers(1, most, rank).tolist()) for most in (6, 5))
    kernel, stride = pick(rng, [(kernel, stride), ((2,) * rank, 2), (kernel, kernel)])
    return kernel, stride, pick(rng, [0, 0, tuple(k // 2 for k in kernel)])


def _argmax(x, geometry, **options):
    pool = getattr(pk, f"max_pool{len(geometry[0])}d")
    return pool(x, *geometry, return_indices=True, device="reference", **options)


def unpool(rng, rank):
    dtype, geometry, rules = pick(rng, FEATURES), _geometry(rng, rank), convention(rng)
    original, layout, sizes = image(rng, dtype, *(side + 4 for side in sides(rng, rank)))
    options = {"layout": layout, "convention": rules}
    x, indices = _argmax(original, geometry, **options)
    if rules.indices != "window" and rng.random() < 0.4:
        count = np.prod(sizes[{"tensor": 0, "item": 1, "plane": 2}[rules.indices] :])
        wild = rng.random(indices.shape) < pick(rng, [0.02, 1])
        indices = np.where(wild, rng.integers(0, count, indices.shape), indices)
        x = values(rng, x.shape, dtype)
    indices = scatter(rng, indices.astype(pick(rng, ["int64", "uint32"])))
    options |= {"output_size": sizes[2:], **quantisation(rng, dtype, requantise=False)}
    return Case(f"max_unpool{rank}d", [scatter(rng, x), indices], geometry, options)


def unpool_backward(rng, rank):
    original, geometry = features(rng, *(side + 4 for side in sides(rng, rank))), _geometry(rng, rank)
    x, indices = _argmax(original, geometry)
    case = backward(rng, Unpool(*geometry, original.shape[2:], Ranked(rank)), x, indices, scale=None)
    wild = rng.random(indices.shape) < pick(rng, [0, 0, 0.02, 1])
    case.arrays[1][wild] = rng.integers(-2, original[0, 0].size + 2, wild.sum())
    return case


DRAWS = [ranked(draw, rank) for draw in (unpool, unpool_backward) for rank in (1, 2, 3)]
