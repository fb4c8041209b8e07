"""Random calls, valid and not. The only outcomes allowed are the right answer or a ``PoolkitError``.

Each drawn call is followed by cropped and corrupted forms of it. Every valid one is then made
again on awkwardly placed arrays.
"""

import argparse
import faulthandler
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np

import poolkit as pk
from support import cases, guards, skewed

FORMS = ("drawn", "cropped", "cropped", "cropped", "option", "option", "array", "data")
JUNK = [None, -1, 0, 1, 3, 2**24 + 1, 2**63, -(2**70), 1.5, np.nan, np.inf, True, "", "same", "NHWC", b"x"]
JUNK += [
    (),
    (0, 0),
    (1, 2, 3),
    (2, None),
    [[1]],
    {},
    np.int8(2),
    np.array([2, 1]),
    np.zeros((2, 2)),
    object(),
]
OPERATORS = [*cases.DRAWS, "pool2d", "pool2d"]


def cropped(rng, case):
    shape = case.arrays[0].shape
    spatial = [axis not in "NC" for axis in case.options.get("layout") or "H" * len(shape)]
    cut = tuple(
        slice(int(rng.integers(n // 4 + 1)) * crops, None) for n, crops in zip(shape, spatial, strict=True)
    )
    arrays = [np.asarray(a[cut]) if a.shape == shape else a for a in case.arrays]
    return replace(case, arrays=[a.copy("K") for a in arrays] if rng.random() < 0.5 else arrays)


def corrupted(rng, case, form):
    arrays, args, options = list(case.arrays), list(case.args), dict(case.options)
    if form == "option":
        target, key = cases.pick(
            rng, [*((args, i) for i in range(len(args))), *((options, k) for k in options)]
        )
        target[key] = cases.pick(rng, JUNK)
    elif form == "array":
        i = rng.integers(len(arrays))
        a = np.atleast_1d(arrays[i])
        other = cases.pick(rng, ["int64", "complex64", "bool", "uint32", ">f4", "S2"])
        arrays[i] = cases.pick(rng, [a[:0], a[None], a[..., :1], a.ravel(), a.T, np.ones(a.shape, other)])
        case = replace(case, scale=1.0) if arrays[0].dtype == ">f4" else case
    elif arrays[-1].size and arrays[-1].dtype != bool:
        bits = np.array(arrays[-1]).view(f"u{arrays[-1].itemsize}")
        bits.flat[rng.integers(bits.size)] ^= bits.dtype.type(
            rng.integers(256, dtype=np.uint64) << np.uint64(8 * rng.integers(bits.itemsize))
        )
        # Huge finite terms would need another bound on the rounding of a sum.
        if len(arrays) > 1 or case.scale is None:
            arrays[-1] = bits.view(arrays[-1].dtype)
    return replace(case, arrays=arrays, args=tuple(args), options=options)


def draw(number):
    seed, form = divmod(number, len(FORMS))
    case, rng = cases.draw(OPERATORS[seed % len(OPERATORS)], 10_000 + seed), np.random.default_rng(number)
    if FORMS[form] == "drawn":
        return case
    # Only poolkit.torch makes a request that has no public function, and it checks the arrays.
    if not isinstance(case.function, str):
        return cases.draw(OPERATORS[seed % len(OPERATORS)], 10**9 + number)
    return cropped(rng, case) if FORMS[form] == "cropped" else corrupted(rng, case, FORMS[form])


def awkwardly(case, device, results, number):
    """The results again: against fences on the CPU, and from misaligned buffers on a GPU."""
    if device == "cpu":
        return guards.run(case, results, number % 3 > 0)
    is_placeable = all(a.dtype.kind in "biuf" and min(a.strides, default=0) >= 0 for a in case.arrays)
    return skewed.run(case, device, 1 + number % 3) if is_placeable and device != "reference" else results


def run(device, numbers):
    """The number of calls that had a result, and a line for each fault."""
    faulthandler.enable()
    pk.set_num_threads(2)
    answered, faults = 0, []
    for number in numbers:
        case = draw(number)
        try:
            valid = cases.check(case, device)
            if valid and all(a.dtype.isnative and a.size for a in case.arrays):
                results = case(device)
                for placed, free in zip(awkwardly(case, device, results, number), results, strict=True):
                    cases.assert_same(placed, free, case.scale, str(case), case.roundings)
            answered += valid
        except Exception as error:
            faults.append(f"case {number}: {type(error).__name__}: {error}"[:600])
    return answered, faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the number of the first case")
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    given = parser.parse_args()
    numbers = range(given.first, given.first + given.cases)
    batches = [numbers[i : i + 32] for i in range(0, len(numbers), 32)]
    answered = failed = 0
    with ProcessPoolExecutor(given.processes, multiprocessing.get_context("spawn")) as pool:
        for count, faults in (pool.map if given.processes > 1 else map)(
            run, [given.device] * len(batches), batches
        ):
            answered, failed = answered + count, failed + len(faults)
            print(*faults, sep="\n", end="\n" * bool(faults), flush=True)
    print(f"{given.device}: {given.cases} cases, {answered} with a result, {failed} faults")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
