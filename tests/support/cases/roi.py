"""Random boxes on random maps."""

import numpy as np

from poolkit.api.requests.roi import AlignBoxes, PoolBoxes
from support.draws import (
    FEATURES,
    FLOATS,
    Case,
    backward,
    convention,
    features,
    image,
    pick,
    quantisation,
    scatter,
    side,
)


def _roi_case(rng, function, special):
    dtype = pick(rng, FEATURES)
    x, layout, (n, _, h, w) = image(rng, dtype, min(side(rng), 50), min(side(rng), 50), special=special)
    scale, count = pick(rng, [1.0, 0.5, 0.25, 0.3, 1 / 16]), int(pick(rng, [1, 3, 12]))
    corners = rng.uniform(-0.2, 1.2, (count, 2, 2)) * (w, h) / scale
    corners = np.where(rng.random((count, 1, 1)) < 0.85, np.sort(corners, axis=1), corners).reshape(count, 4)
    box_type = pick(rng, ["float32", "float32", "float64", "float16", "uint16", "int32", "int64"])
    if box_type == "float32" and rng.random() < 0.2:
        corners[0, rng.integers(4)] = pick(rng, [1e9, -1e9, 3e38, -3e38])
    boxes = np.column_stack([rng.integers(0, n, count), abs(corners) if box_type == "uint16" else corners])
    bins = pick(rng, [(7, 7), (2, 2), tuple(int(n) for n in rng.integers(1, 9, 2))])
    options = {"layout": layout, "convention": convention(rng), **quantisation(rng, dtype)}
    return Case(function, [x, scatter(rng, boxes.astype(box_type))], (bins, scale), options)


def roi_pool(rng):
    return _roi_case(rng, "roi_pool", special=True)


def roi_align(rng):
    case = _roi_case(rng, "roi_align", special=False)
    case.options |= {"sampling_ratio": pick(rng, [-1, 1, 2, 2, 3]), "aligned": bool(rng.random() < 0.5)}
    case.scale = 1.0 if case.arrays[0].dtype.name in FLOATS else None
    return case


def _training_inputs(rng):
    x, count = features(rng, min(side(rng), 30), min(side(rng), 30)), int(pick(rng, [1, 3, 12]))
    corners = np.sort(rng.uniform(-0.2, 1.2, (count, 2, 2)) * x.shape[:1:-1] * 2, axis=1).reshape(count, 4)
    return x, np.column_stack([rng.integers(0, len(x), count), corners]).astype(np.float32)


def roi_pool_indices(rng):
    return Case(PoolBoxes(tuple(rng.integers(1, 8, 2).tolist()), 0.5, trains=True), [*_training_inputs(rng)])


def roi_backward(rng):
    bins = tuple(rng.integers(1, 8, 2).tolist())
    aligning = AlignBoxes(bins, 0.5, pick(rng, [-1, 1, 2]), bool(rng.random() < 0.5))
    request = pick(rng, [aligning, PoolBoxes(bins, 0.5, trains=True)])
    return backward(rng, request, *_training_inputs(rng), scale=40.0)


DRAWS = roi_pool, roi_align, roi_pool_indices, roi_backward
