"""Random images and gradients."""

import numpy as np

from support.draws import (
    FLOATS,
    Case,
    image,
    pick,
    scatter,
    side,
    values,
)


def polar(rng):
    dtype = pick(rng, ["int16", "int16", "int32", "float32", pick(rng, FLOATS)])
    shape = tuple(side(rng) if axis < 2 else int(rng.integers(1, 4)) for axis in range(rng.integers(0, 6)))[
        ::-1
    ]
    gx, gy = values(rng, shape, dtype), values(rng, shape, dtype)
    if dtype in ("int16", "int32"):
        shift = rng.integers(0, 8 * gx.itemsize)
        gx, gy = np.asarray(gx >> shift, dtype), np.asarray(gy >> shift, dtype)
    function = pick(rng, ["magnitude", "phase", "magnitude_phase"])
    options = {}
    if function != "phase":
        options["norm"] = pick(rng, ["l1", "l2"])
    if function != "magnitude":
        options["signed"] = bool(rng.random() < 0.5)
        options["convention"] = "acl" if gx.size % 2 else "torch"
    return Case(function, [scatter(rng, gx), scatter(rng, gy)], (), options, 0.0 if dtype in FLOATS else None)


def gradient(rng):
    dtype = pick(rng, ["uint8", "uint8", "uint16", "int16", "float32", pick(rng, ["float32", "float64"])])
    width = side(rng) if rng.random() < 0.95 else int(rng.integers(3000, 7000))
    x, layout, _ = image(rng, dtype, min(side(rng), 8000 // width), width, special=False)
    operator, size = pick(rng, [("sobel", 3), ("sobel", 3), ("sobel", 5), ("sobel", 7), ("scharr", 3)])
    options = {
        "layout": layout,
        "operator": operator,
        "size": size,
        "border": pick(rng, ["reflect", "symmetric", "replicate", "wrap", "constant"]),
    }
    scale = 0.0 if dtype in FLOATS else None
    if rng.random() < 0.5:
        return Case("sobel", [x], (), options, scale)
    return Case(
        "gradient",
        [x],
        (),
        options | {"norm": pick(rng, ["l1", "l2"]), "signed": bool(rng.random() < 0.5)},
        scale,
    )


DRAWS = polar, gradient
