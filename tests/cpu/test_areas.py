"""The weighted means under a map's overviews."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from poolkit.cpu.pooling.areas import TAP, area_means


def taps(rng, size, count):
    found = np.empty((5, count), TAP)
    found["cell"], found["weight"] = rng.integers(size, size=(5, count)), rng.integers(3, size=(5, count))
    return found


@pytest.mark.parametrize(
    ("dtype", "count"), [("bool", 2), ("int8", 3), ("uint32", 6), ("float16", 3), ("float64", 1)]
)
@pytest.mark.parametrize("width", [1, 19])
def test_against_matrices(dtype, count, width):
    rng = np.random.default_rng(0)
    x = rng.integers(-2, 3, (2, 7, width, 3)).astype(dtype)
    if x.dtype.kind == "f":
        x[0, 3] = np.nan
    rows, columns, is_data = taps(rng, 7, count), taps(rng, width, count), (x == x) & (x != 0)
    down, across = (
        np.einsum("rtc,rt->rc", np.eye(size)[own["cell"]], own["weight"])
        for own, size in ((rows, 7), (columns, width))
    )
    totals, areas = (
        np.einsum("iy,jx,pyxs->pijs", down, across, own) for own in (np.where(is_data, x, 0), is_data)
    )
    assert_allclose(area_means(x, rows, columns, 0), totals / np.where(areas > 0, areas, np.nan))


def test_an_infinity_of_no_weight_is_left_out():
    first = np.array([[(0, 1), (1, 0)]], TAP)
    assert area_means(np.float32([5, np.inf, np.inf, np.inf]).reshape(1, 2, 2, 1), first, first, None) == 5
