"""Gradients, magnitude and phase in plain NumPy, with exact arithmetic wherever float64 is too coarse."""

from decimal import Decimal, localcontext
from functools import cache
from typing import Any

import numpy as np

from poolkit.core import dtypes
from poolkit.core.dtypes import NDArray
from poolkit.ops.edges.angles import largest_phase
from poolkit.ops.edges.polar import MagnitudePhaseInfo, Polar, wraps_at_180
from poolkit.ops.edges.sobel import Sobel
from poolkit.ops.pooling.geometry import BORDERS


def sobel(problem: Sobel, image: NDArray) -> list[NDArray]:
    radius, working = problem.info.size // 2, problem.working_type
    mode: Any = BORDERS[problem.info.border]
    padded = np.pad(image.astype(working), [(0, 0), (0, 0), (radius, radius), (radius, radius)], mode)

    def filtered(values: NDArray, axis: int, weights: tuple[int, ...]) -> NDArray:
        taps = np.moveaxis(np.lib.stride_tricks.sliding_window_view(values, 2 * radius + 1, axis), -1, 0)
        smooths = weights[0] > 0
        terms = [weights[0] * taps[radius]] if smooths else []
        for distance in range(1, radius + 1):
            after, before = taps[radius + distance], taps[radius - distance]
            terms.append(weights[distance] * (after + before if smooths else after - before))
        return np.asarray(sum(terms[1:], terms[0]), working)

    gx = filtered(filtered(padded, 2, problem.smoothing), 3, problem.difference)
    gy = filtered(filtered(padded, 2, problem.difference), 3, problem.smoothing)
    return polar(problem.polar, gx, gy) if problem.polar else [gx, gy]


def magnitude_phase(problem: Polar, gx: NDArray, gy: NDArray) -> list[NDArray]:
    return polar(problem.info, gx, gy)


def polar(info: MagnitudePhaseInfo, gx: NDArray, gy: NDArray) -> list[NDArray]:
    floats = dtypes.is_float(gx.dtype)
    x, y = (g.astype(np.float64 if floats else np.int64).ravel() for g in (gx, gy))
    results = []
    if info.outputs != "phase":
        if floats:
            length = np.where(np.isnan(x) | np.isnan(y), np.nan, np.hypot(x, y))
        else:
            length = _rounded_root((x * x).astype(np.uint64) + (y * y).astype(np.uint64))
        length = np.abs(x) + np.abs(y) if info.norm == "l1" else length
        results.append((length if floats else np.minimum(length, np.iinfo(gx.dtype).max)).astype(gx.dtype))
    if info.outputs != "magnitude":
        if floats:
            flip = np.where((y < 0) & (not info.signed), -1, 1)
            radians = np.arctan2(flip * y + 0.0, flip * x + 0.0)
            turn = 2 * np.pi if info.signed else np.pi
            radians = np.where(y == 0, radians % turn, np.where(flip * y < 0, radians + turn, radians))
            results.append(np.minimum(radians, largest_phase(gx.dtype, info.signed)).astype(gx.dtype))
        else:
            phase = _integer_phase(x, y, info.signed)
            results.append(phase % 180 if wraps_at_180(info) else phase)
    return [result.reshape(gx.shape) for result in results]


def _rounded_root(square: NDArray) -> NDArray:
    root = np.rint(np.sqrt(square.astype(np.float64))).astype(np.uint64)
    too_small = square > root * root + root
    too_large = (root > 0) & (square <= root * root - root)
    return np.asarray(root.astype(np.int64) + too_small - too_large)


def _integer_phase(x: NDArray, y: NDArray, signed: bool) -> NDArray:
    half_turn, shift = (128, 0.5) if signed else (180, 0.0)
    steps = np.arctan2(y, x) / np.pi * half_turn + shift
    on_axis_or_diagonal = (x == 0) | (y == 0) | (abs(x) == abs(y))
    phase = np.floor(np.where(on_axis_or_diagonal, steps + 0.25, steps)).astype(np.int64)
    for i in np.flatnonzero((abs(steps - np.rint(steps)) < 1e-9) & ~on_axis_or_diagonal):
        boundary = round(steps[i])
        cosine, sine = _direction(round(2 * (boundary - shift)), 2 * half_turn)
        with localcontext(prec=60):
            phase[i] = boundary - (int(y[i]) * cosine < int(x[i]) * sine)
    return np.asarray(phase % 256 if signed else np.where(phase < 0, phase + 180, phase), np.uint8)


@cache
def _direction(numerator: int, denominator: int) -> tuple[Decimal, Decimal]:
    """The cosine and sine of ``pi * numerator / denominator``, as the series of the complex exponential."""
    with localcontext(prec=60):
        angle = Decimal("3.14159265358979323846264338327950288419716939937510") * numerator / denominator
        real, imaginary = cosine, sine = Decimal(1), Decimal(0)
        for power in range(1, 70):
            real, imaginary = -imaginary * angle / power, real * angle / power
            cosine, sine = cosine + real, sine + imaginary
        return cosine, sine
