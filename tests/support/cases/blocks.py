"""Random block reductions."""

import numpy as np

from support.draws import (
    FLOATS,
    POOLED,
    Case,
    convention,
    image,
    pick,
    side,
)


def blocks(rng):
    dtype, op = pick(rng, POOLED), pick(rng, ["mean", "max", "min", "sum"])
    block = tuple(int(pick(rng, [2, 2, 3, 4, 4, 8, rng.integers(1, 30)])) for _ in range(2))
    sides = [side(rng) // n * n + n if rng.random() < 0.6 else side(rng) for n in block]
    x, layout, _ = image(rng, dtype, *sides)
    nodata = pick(rng, [None, np.nan, 0, float(x.flat[0]), float(x.flat[0])])
    if nodata is not None and (nodata == nodata or dtype in FLOATS):
        x[rng.random(x.shape) < pick(rng, [0.1, 0.9])] = nodata
    options = {
        "layout": layout,
        "nodata": nodata,
        "edge": pick(rng, ["keep", "keep", "trim"]),
        "convention": convention(rng),
    }
    scale = {"mean": 1.0, "sum": block[0] * block[1]}.get(op) if dtype in FLOATS else None
    return Case("block_reduce", [x], (block, op), options, scale)


DRAWS = (blocks,)
