"""Short runs of the fuzzer and the exhaustive checks, and guard pages under each instruction set."""

from contextlib import nullcontext

import numpy as np
import pytest

import poolkit as pk
from support import fuzz, needs, verify

AROUND_THE_VECTOR_WIDTH = """
from support import cases, guards
rng = np.random.default_rng(0)
boxes = np.array([[0, -2, -2, 200, 200], [0, 1, 0, 3, 2]] * 4, np.float32)
for dtype in DTYPES:
    for n in (1, 3, 7, 8, 9, 15, 16, 17, 31, 33, 63, 64, 65):
        for layout, shape in (("NCHW", (1, 9, 6, n + 3)), ("NHWC", (1, 6, 10, n))):
            x, options = cases.values(rng, shape, dtype, special=False), {"layout": layout}
            pooled = pk.max_pool2d(x, 2, return_indices=True, device="reference", **options)
            for case in (
                cases.Case("max_pool2d", [x], (3, 2, 1), options),
                cases.Case("avg_pool2d", [x], (2,), options, 1.0),
                cases.Case("adaptive_avg_pool2d", [x], (1,), options, 1.0),
                cases.Case("max_unpool2d", list(pooled), (2,), options | {"output_size": shape}),
                cases.Case("roi_pool", [x, boxes], (3,), options),
            )[:: 1 if n in (9, 33, 64) else 2]:
                expected = case("reference")
                for at_end in (False, True):
                    (result,) = guards.run(case, expected, at_end)
                    cases.assert_same(result, *expected, case.scale, str(case))
"""


@pytest.mark.heavy
def test_guard_pages_around_the_vector_width(level):
    needs.python("DTYPES = 'float32', 'uint8'\n" + AROUND_THE_VECTOR_WIDTH, POOLKIT_CPU=level)


@pytest.mark.heavy
def test_fuzzing_each_instruction_set(level):
    first = 1000 * needs.X86_LEVELS.index(level)
    script = f"""
    from support import fuzz
    answered, faults = fuzz.run("cpu", range({first}, {first + 800}))
    print(answered > 300, faults)
    """
    assert needs.python(script, POOLKIT_CPU=level) == "True []"


@pytest.mark.parametrize(
    "first", [5000, *(pytest.param(n, marks=pytest.mark.heavy) for n in range(5008, 5064, 8))]
)
def test_fuzzing(compiled, first):
    answered, faults = fuzz.run(compiled, range(first, first + 8))
    assert answered and not faults


def test_some_rows_of_all_int16_pairs(device):
    assert verify.wrong_pairs([device], [0, 1, 2, 255, 1448, 23170, 32001, 32767, 32768])[1] == [0]


def test_integer_gradients_at_each_width(level):
    script = """
    from support import verify
    assert verify.wrong_pairs(["cpu"], [0, 1, 1448, 32768])[1] == [0]
    rng = np.random.default_rng(0)
    for dtype in (np.int16, np.int32):
        for width in (1, 2, 4, 8, 16, 32, 64):
            g = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (2, 4000 // width, width + 1), dtype)
            gx, gy = (g >> rng.integers(0, 8 * g.itemsize, g.shape, dtype))[..., 1:]
            options = {"signed": width % 3 == 1}
            wanted = pk.magnitude_phase(gx, gy, device="reference", **options)
            np.testing.assert_array_equal(pk.magnitude_phase(gx, gy, **options), wanted)
    """
    needs.python(script, POOLKIT_CPU=level)


@pytest.mark.parametrize("largest", [2**15, 2**20, 2**20 + 2**14])
def test_int32_magnitudes_around_the_reach_of_float32(largest):
    gx, gy = np.random.default_rng(0).integers(-largest, largest, (2, 200_000), np.int32, endpoint=True)
    np.testing.assert_array_equal(pk.magnitude(gx, gy), pk.magnitude(gx, gy, device="reference"))


@pytest.mark.parametrize("divisor", [2, 6, 9, 256, 1022])
def test_every_sum_of_some_divisors(compiled, divisor):
    assert verify.wrong_means([compiled], divisor)[1] == [0]


@pytest.mark.parametrize("short_by", [0, 1])
def test_the_fence_catches_a_workspace_that_is_one_byte_short(short_by):
    script = f"""
    from support import cases, guards
    case = cases.Case("block_reduce", [np.ones((1, 1, 40, 64), np.uint8)], (20, "mode"))
    guards.run(case, case("reference"), True, short_by={short_by})
    """
    with pytest.raises(AssertionError, match="exit -11") if short_by else nullcontext():
        needs.python(script)
