"""Seeded random calls for every operator, and the comparison of a back end with the reference.

The property tests and the fuzzer both draw from here. A case is a pure function of its seed.
"""

import ml_dtypes
import numpy as np

import poolkit as pk
from support import guards
from support.cases import blocks, edges, filters, pooling, power, roi, unpooling
from support.draws import FLOATS, POOLED, Case, convention, image, pick, quantisation, values

__all__ = [
    "DRAWS",
    "FLOATS",
    "POOLED",
    "Case",
    "assert_same",
    "check",
    "convention",
    "draw",
    "image",
    "pick",
    "quantisation",
    "values",
]

DRAWS = {
    draw.__name__: draw
    for family in (pooling, power, unpooling, power, roi, edges, blocks, filters)
    for draw in family.DRAWS
}
FILTERS = [draw.__name__ for draw in filters.DRAWS]


def draw(operator, seed):
    return DRAWS[operator](np.random.default_rng([seed, *operator.encode()]))


def assert_same(actual, expected, scale=None, context="", roundings=1):
    """The same bytes, or for float arithmetic a few roundings of the result or of its terms."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), context
    if scale is None or actual.dtype.name not in FLOATS:
        bits = f"u{actual.itemsize}"
        wrong = actual.view(bits) != expected.view(bits)
    else:
        stored = float(ml_dtypes.finfo(actual.dtype).eps)
        summed = 8 * roundings * min(stored, 2.0**-23)
        a, e = actual.astype(np.float64), expected.astype(np.float64)
        tiny = float(ml_dtypes.finfo(actual.dtype).smallest_subnormal)
        wrong = ~np.isclose(a, e, rtol=stored + summed, atol=2 * summed * scale + tiny, equal_nan=True)
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        raise AssertionError(f"{context}: {wrong.sum()} wrong, first at {at}: {actual[at]} != {expected[at]}")


def check(case, device):
    """The device must agree with the reference, or refuse as it does. Returns whether there was a result."""
    if device != "cpu" and case.arrays[0].dtype == np.float64:
        with np.errstate(all="ignore"):
            case.arrays = [a.astype(np.float32) if a.dtype == np.float64 else a for a in case.arrays]
    try:
        expected = case("reference")
    except pk.PoolkitError as refusal:
        try:
            case(device)
        except type(refusal):
            return False
        raise AssertionError(f"{device} accepted {case}, but the reference said: {refusal}") from None
    if device in ("opencl", "cuda") and expected[0].dtype == np.float64:  # The spread of wide integers.
        case.options["dtype"] = "float32"
        return check(case, device)
    for results in guards.run_on_opencl(case) if device == "opencl" else [case(device)]:
        for actual, wanted in zip(results, expected, strict=True):
            assert_same(actual, wanted, case.scale, f"{device}: {case}", case.roundings)
    return True
