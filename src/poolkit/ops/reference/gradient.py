"""Gradients of a padded copy of the image."""

from typing import Any

import numpy as np

from poolkit.core.dtypes import NDArray
from poolkit.ops.gradient import Gradient
from poolkit.ops.reference.polar import polar


def compute(problem: Gradient, image: NDArray) -> list[NDArray]:
    radius, working = problem.info.size // 2, problem.working_type
    mode: Any = {"replicate": "edge"}.get(problem.info.border, problem.info.border)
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
