"""Random Lp and generalised-mean layers."""

import numpy as np

from poolkit.api.ranks import Ranked
from poolkit.api.requests.pooling import Gem, Sliding
from support.cases.pooling import sliding
from support.draws import FLOATS, Case, backward, convention, features, image, pick, sides, window

POWERS = [1, 2, 2, 3, 4, 8, 1.5, 2.7, 0.6, 9, 50.5, 1e9]


def lp_pool(rng):
    rank, p = pick(rng, [1, 2, 2, 3]), pick(rng, [*POWERS, np.inf])
    shape = sides(rng, rank)
    (x, layout, _), (geometry, options) = image(rng, pick(rng, FLOATS), *shape), sliding(rng, shape)
    options |= {
        "layout": layout,
        "convention": convention(rng),
        "count_include_pad": bool(rng.random() < 0.5),
    }
    return Case(f"lp_pool{rank}d", [x], (p, *geometry), options, 1.0, roundings=2 if p >= 1 else 8)


def lp_backward(rng):
    rank, p = pick(rng, [1, 2, 2, 3]), pick(rng, POWERS[:-2])
    x = features(rng, *sides(rng, rank))
    kernel = tuple(min(window(rng, size)[0], size, 4) for size in x.shape[2:])
    geometry = kernel, pick(rng, [1, 2, kernel]), pick(rng, [0, tuple(k // 2 for k in kernel)])
    signed = bool(rng.random() < 0.5 and p % 1 == 0)
    request = Sliding(
        "lp", *geometry, ceil_mode=rng.random() < 0.3, layout=Ranked(rank), norm_type=p, signed=signed
    )
    case = backward(rng, request, x, scale=np.prod(kernel))
    case.roundings = 8
    return case


def _gem_inputs(rng):
    x = features(rng, *sides(rng, pick(rng, [1, 2, 2, 3])))
    return x, np.array(
        [pick(rng, [1, 3, 3, 2.71, 6, 20.5])], "float64" if x.dtype == "float64" else "float32"
    )


def gem(rng):
    return Case(
        Gem(pick(rng, [1e-6, 0.1]), trains=bool(rng.random() < 0.5)),
        [*_gem_inputs(rng)],
        scale=1.0,
        roundings=4,
    )


def gem_backward(rng):
    case = backward(rng, Gem(pick(rng, [1e-6, 0.1]), trains=True), *_gem_inputs(rng), scale=1.0)
    case.roundings = 8
    return case


DRAWS = lp_pool, lp_backward, gem, gem_backward
