"""Random pyramids."""

import numpy as np

from support import cases
from support.cases.blocks import TYPES
from support.draws import scatter

OPS = ["mean", "max", "min", "sum", "mode", "median"]


def random_pyramid(seed):
    rng = np.random.default_rng(seed)
    shape, block = cases.pick(
        rng,
        [
            ((150, 1100), 2),
            ((2, 70, 300), 2),
            ((19, 30, 140), (2, 2, 2)),
            ((70, 150, 3), (2, 2, 1)),
            ((40, 50, 20), (2, 2, 1)),
            ((100, 700), cases.pick(rng, [3, 4, 5, (1, 2), (20, 2)])),
            ((5000,), 2),
        ],
    )
    shape = [size - int(rng.integers(size // 2)) for size in shape]
    x = scatter(rng, cases.values(rng, shape, cases.pick(rng, TYPES), special=False))
    op = cases.pick(rng, ["mean"] * 5 + OPS)
    if op == "sum" and x.dtype.name.endswith("int64"):
        x >>= 20  # So that no sum overflows.
    if rng.random() < 0.2:
        x = np.ma.array(x, mask=rng.random(shape) < 0.8)
    nodata = cases.pick(rng, [None, None, np.asarray(x).flat[0].item()])
    if op == "sum" and not np.ma.isMaskedArray(x):  # So that no sum equals it.
        nodata = 0 if x.dtype.kind == "u" else None
    options = {"nodata": nodata, "dtype": cases.pick(rng, [None, None, None, "float32"])}
    return x, int(cases.pick(rng, [1, 3, 4, 9])), block, op, options


def assert_same_level(level, wanted, exact, scale=1e-3):
    assert type(level) is type(wanted) and np.array_equal(
        np.ma.getmaskarray(level), np.ma.getmaskarray(wanted)
    )
    cases.assert_same(np.asarray(level), np.asarray(wanted), None if exact else scale)
