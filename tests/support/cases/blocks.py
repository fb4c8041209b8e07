"""Random block reductions."""

import numpy as np

from support.draws import FLOATS, POOLED, Case, convention, image, pick, quantisation, scatter, side, values

TYPES = [*POOLED, "uint32", "int64", "uint64"]
OPS = ["mean", "mean", "max", "min", "sum", "mode", "median"]


def _block_side(rng):
    return int(pick(rng, [2, 2, 2, 3, 4, 4, 8, rng.integers(1, 30)]))


def _length(rng, block):
    return side(rng) // block * block + block if rng.random() < 0.6 else side(rng)


def with_holes(rng, x):
    """Perhaps writes a no-data value into ``x``. The last of them is a value that means fall on."""
    nodata = pick(rng, [None, None, np.nan, 0, x.flat[0].item(), x.flat[0].item(), 1])
    if nodata is not None and (nodata == nodata or x.dtype.name in FLOATS):
        x[rng.random(x.shape) < pick(rng, [0.1, 0.9])] = nodata
    return nodata


def _case(rng, x, block, options):
    op, dtype = pick(rng, OPS), x.dtype.name
    if op == "sum" and dtype.endswith("int64") and rng.random() < 0.8:
        x >>= 14  # Otherwise most sums overflow, and are refused.
    nodata = with_holes(rng, x)
    options |= {"nodata": nodata, "edge": pick(rng, ["keep", "keep", "trim"]), "convention": convention(rng)}
    if rng.random() < 0.2:
        options["dtype"] = pick(rng, ["float32", "float32", "int64" if dtype not in FLOATS else "float32"])
    elif nodata is None and op in ("mean", "max", "min") and "layout" in options:
        options |= quantisation(rng, dtype)
    rounds = op in ("mean", "sum") or (op == "median" and "dtype" in options)
    scale = float(np.prod(block) if op == "sum" else 1) if rounds else None
    return Case("block_reduce", [x], (block, op), options, scale)


def blocks(rng):
    block = _block_side(rng), _block_side(rng)
    x, layout, _ = image(rng, pick(rng, TYPES), *(_length(rng, n) for n in block))
    return _case(rng, x, block, {"layout": layout})


def any_blocks(rng):
    """An entry for each of up to six axes."""
    rank = int(rng.integers(1, 7))
    block = [pick(rng, [1, 1, 2, 2, _block_side(rng)]) for _ in range(rank)]
    shape = [pick(rng, [_length(rng, n), _length(rng, n), int(rng.integers(1, 5))]) for n in block]
    while np.prod(shape) > 60_000 or np.prod(np.minimum(block, np.maximum(shape, 4))) > 4096:
        axis = rng.integers(rank)
        shape[axis] = max(shape[axis] // 3, 1)
    return _case(rng, scatter(rng, values(rng, shape, pick(rng, TYPES))), tuple(block), {})


DRAWS = (blocks, any_blocks)
