"""The exactness claims, checked in full against integer arithmetic that no kernel shares.

- int16 magnitudes (L1, L2) and phases (signed, unsigned) of all 2**32 pairs.
- 8-bit averages of every possible sum, for every divisor up to 1024, under each tie rule.
"""

import argparse
import math
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import numpy as np

import poolkit as pk
from poolkit.ops.edges.reference import _direction
from support.draws import TIES

GY = np.arange(-(2**15), 2**15)
ROWS = 64


@cache
def tangents(signed):
    """Of the angles in the first quadrant at which the phase steps, as multiples of 2**-120."""
    directions = (
        [_direction(2 * k + 1, 256) for k in range(64)]
        if signed
        else [_direction(k, 180) for k in range(1, 90)]
    )
    ratios = [(sine.as_integer_ratio(), cosine.as_integer_ratio()) for cosine, sine in directions]
    return [(a * d << 120) // (b * c) for (a, b), (c, d) in ratios]


def exact_rows(size):
    """For gx = size and gx = -size, over every gy: the L2 and L1 magnitudes and the two phases."""
    y = np.arange(2**15 + 1)
    square = size * size + y * y
    root = np.sqrt(square).astype(np.int64)
    root += square > root * root + root
    assert (root * root - root < square)[1:].all() and (square <= root * root + root).all()

    def passed(signed):
        """How many steps lie at or under each angle. Only tan(45°) is rational."""
        firsts = [
            size if not signed and k == 44 else (size * t >> 120) + 1 for k, t in enumerate(tangents(signed))
        ]
        return np.repeat(
            np.arange(len(firsts) + 1, dtype=np.int16), np.diff(np.clip([0, *firsts, len(y)], 0, len(y)))
        )

    def mirrored(below, above):
        return np.concatenate([below[:0:-1], above[:-1]])

    turn, floor = passed(True), passed(False) if size else np.where(y > 0, 90, 0)
    ceiling = floor + ((y > 0) & (y != size) & (size > 0))
    lengths = [mirrored(m, m) for m in (np.minimum(root, 32767), np.minimum(size + y, 32767))]
    right = [*lengths, mirrored(-turn, turn) % 256, mirrored(180 - ceiling, floor) % 180]
    left = [*lengths, mirrored(128 + turn, 128 - turn), mirrored(floor, 180 - ceiling) % 180]
    return [(gx, row) for gx, row in {-size: left, size: right}.items() if gx < 2**15]


def wrong_pairs(devices, sizes):
    pk.set_num_threads(1)
    rows = [row for size in sizes for row in exact_rows(size)]
    gx, gy = (
        np.ascontiguousarray(g, np.int16) for g in np.meshgrid([gx for gx, _ in rows], GY, indexing="ij")
    )
    expected = [np.array([row[i] for _, row in rows], np.int16) for i in (0, 2, 1, 3)]
    wrong = []
    for device in devices:
        results = pk.magnitude_phase(gx, gy, device=device)
        results += pk.magnitude_phase(gx, gy, norm="l1", signed=False, device=device)
        wrong.append(sum(np.count_nonzero(a != b) for a, b in zip(results, expected, strict=True)))
    return gx.size, wrong


def wrong_means(devices, divisor):
    """Along a staircase, each window sums to one more than the last.

    The four rules take turns at both types and at both a fixed and a looked-up divisor.
    """
    pk.set_num_threads(1)
    checked, wrong = 0, [0] * len(devices)
    for turn, ties in enumerate(TIES, start=divisor // 2):
        dtype, looked_up = ("uint8", "int8")[turn % 2], turn // 2 % 2 == 1
        lowest = int(np.iinfo(dtype).min)
        x = (np.arange(256 * divisor) // divisor + lowest).astype(dtype)[None]
        for zero in (lowest, lowest + 101, lowest + 128, lowest + 255):
            origin = 0 if ties.endswith("stored") else zero
            twice = 2 * (np.arange(255 * divisor + 1) + (lowest - origin) * divisor)
            size, remainder = np.divmod(abs(twice) + divisor, 2 * divisor)
            size -= (remainder == 0) & (size % 2 == 1) & ties.startswith("even")
            options = {
                "quant": pk.Quantization(1, zero),
                "convention": pk.Convention(ties=ties),
                "ceil_mode": looked_up,
            }
            for i, device in enumerate(devices):
                means = pk.avg_pool2d(x, (1, divisor), 1, device=device, **options)
                wrong[i] += np.count_nonzero(means[0] != np.sign(twice) * size + origin)
            checked += len(twice)
    return checked, wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", nargs="+", default=["cpu"])
    parser.add_argument("--processes", type=int, default=os.cpu_count())
    given = parser.parse_args()
    sizes = [range(2**15 + 1)[i : i + ROWS] for i in range(0, 2**15 + 1, ROWS)]
    failed = False
    with ProcessPoolExecutor(given.processes, multiprocessing.get_context("spawn")) as pool:
        for name, work, parts in (("pairs", wrong_pairs, sizes), ("sums", wrong_means, range(1, 1025))):
            counts, wrong = zip(*pool.map(work, [given.device] * len(parts), parts), strict=True)
            for device, total in zip(given.device, np.sum(wrong, axis=0), strict=True):
                print(f"{device}: {math.fsum(counts):,.0f} {name}, {total} wrong", flush=True)
                failed |= bool(total)
    sys.exit(failed)


if __name__ == "__main__":
    main()
