"""Random sliding statistics, and blocks with the options that they share."""

import numpy as np

from support.cases.blocks import TYPES, with_holes
from support.draws import FLOATS, Case, convention, image, pick, scatter, side, sides, values

OPS = ["mean", "mean", "sum", "min", "max", "count", "var", "std", "median", "median", "mode"]
BORDERS = [None, None, None, "reflect", "symmetric", "replicate", "wrap", "constant"]
#: The reference holds every cell of every window at once.
_MOST_CELLS = 400_000


def _window_side(rng):
    return int(pick(rng, [2, 3, 3, 3, 4, 5, 5, 7, rng.integers(1, 17), rng.integers(1, 40)]))


def _case(rng, function, x, size, options):
    op, is_float, cells = pick(rng, OPS), x.dtype.name in FLOATS, int(np.prod(size))
    if op == "sum" and x.dtype.name.endswith("int64") and rng.random() < 0.8:
        x >>= 14  # Otherwise most sums overflow, and are refused.
    if op in ("var", "std") and is_float and rng.random() < 0.4:
        x += x.dtype.type(100)
    nodata = with_holes(rng, x) if rng.random() < 0.6 else None
    options |= {"nodata": nodata, "convention": convention(rng)}
    if rng.random() < 0.15:
        options["dtype"] = "float32"
    if rng.random() < 0.25 and (is_float or "dtype" in options or nodata not in (None, np.nan)):
        options["min_count"] = int(rng.integers(1, cells + 1))
    if op in ("var", "std"):
        # With a scale of 0, a spread must be accurate relative to itself, however large the mean.
        return Case(function, [x], (size, op), options | {"ddof": int(rng.integers(min(cells, 2)))}, 0.0, 8)
    rounds = op in ("mean", "sum") or (op == "median" and "dtype" in options)
    return Case(function, [x], (size, op), options, float(cells if op == "sum" else 1) if rounds else None)


def _sliding(rng, x, size, **options):
    options |= {"border": pick(rng, BORDERS), "align": pick(rng, ["center", "center", "end"])}
    return _case(rng, "window_reduce", x, tuple(size), options)


def _thinned(shape, size):
    shape = list(shape)
    while np.prod(shape) * np.prod(size) > _MOST_CELLS:
        shape[np.argmax(shape)] //= 2
    return shape


def filters(rng):
    """Lines, images and volumes."""
    rank = pick(rng, [1, 2, 2, 2, 3])
    size = [_window_side(rng) for _ in range(rank)]
    size = [min(n, 7) for n in size] if rank == 3 else pick(rng, [size, size[:1] * rank])
    if rank == 1 and rng.random() < 0.4:
        size = [int(rng.integers(40, 250))]
    x, layout, _ = image(rng, pick(rng, TYPES), *sides(rng, rank))
    return _sliding(rng, x[tuple(map(slice, _thinned(x.shape, size)))], size, layout=layout)


def any_filters(rng):
    """Up to three of up to five axes."""
    rank = int(rng.integers(1, 6))
    size = [1] * rank
    for axis in rng.integers(rank, size=rng.integers(1, 4)):
        size[axis] = min(_window_side(rng), 12)
    shape = _thinned([pick(rng, [side(rng), int(rng.integers(1, 5))]) for _ in size], size)
    return _sliding(rng, scatter(rng, values(rng, shape, pick(rng, TYPES))), size)


def block_statistics(rng):
    block = _window_side(rng), _window_side(rng)
    x, layout, _ = image(rng, pick(rng, TYPES), side(rng), side(rng))
    return _case(rng, "block_reduce", x, block, {"layout": layout})


DRAWS = filters, any_filters, block_statistics
