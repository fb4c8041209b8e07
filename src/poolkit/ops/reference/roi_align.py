"""ROI align, one sample at a time."""

from itertools import product

import numpy as np

from poolkit.core import dtypes
from poolkit.core.dtypes import NDArray
from poolkit.ops.reference import arithmetic
from poolkit.ops.reference.roi_pool import float32_boxes
from poolkit.ops.roi import FARTHEST, MAX_SAMPLES, RoiAlign, RoiAlignInfo

Sample = list[tuple[int, np.floating]]


def compute(problem: RoiAlign, x: NDArray, rois: NDArray) -> list[NDArray]:
    """Quantised data is summed in float32 and in this order on every device; floats here in float64."""
    info, floats = problem.info, dtypes.is_float(x.dtype)
    values = x.astype(np.float64) if floats else x.astype(np.float32) - np.float32(problem.rescale.zero_in)
    result = np.zeros((len(rois), x.shape[1], *info.output_size), values.dtype)
    boxes = np.clip(rois.astype(np.float64), -1e300, 1e300) if x.dtype == np.float64 else float32_boxes(rois)
    for pooled, (batch, x1, y1, x2, y2) in zip(result, boxes, strict=True):
        rows, down = samples(info, y1, y2, info.output_size[0], x.shape[2])
        columns, across = samples(info, x1, x2, info.output_size[1], x.shape[3])
        for (i, row_samples), (j, column_samples) in product(enumerate(rows), enumerate(columns)):
            for row_taps, column_taps in product(row_samples, column_samples):
                for (h, row_weight), (w, column_weight) in product(row_taps, column_taps):
                    pooled[:, i, j] += row_weight * column_weight * values[int(batch), :, h, w]
        if not floats:
            pooled *= np.float32(problem.rescale.ratio)
        pooled /= values.dtype.type(max(down * across, 1))
    if floats:
        return [result.astype(x.dtype)]
    return [arithmetic.store_float(result, problem.rescale.zero_out, info.convention.ties, x.dtype)]


def samples(
    info: RoiAlignInfo, near: np.floating, far: np.floating, bins: int, size: int
) -> tuple[list[list[Sample]], int]:
    """For each bin, the two (cell, weight) taps of each sample in the image; and the samples in a bin."""
    real = type(near)
    start, stop = (
        real(np.clip(end * real(info.spatial_scale), -FARTHEST, FARTHEST)) - real(0.5 * info.aligned)
        for end in (near, far)
    )
    step = (stop - start if info.aligned else max(stop - start, real(1))) / real(bins)
    count = info.sampling_ratio if info.sampling_ratio > 0 else int(np.clip(np.ceil(step), 0, MAX_SAMPLES))
    result: list[list[Sample]] = [[] for _ in range(bins)]
    for index, sample in product(range(bins), range(count)):
        position = start + real(index) * step + real(sample + 0.5) * step / real(count)
        if -1 <= position <= size:
            position = real(np.clip(position, 0, size - 1))
            low = int(position)
            fraction = position - real(low)
            result[index].append([(low, real(1) - fraction), (min(low + 1, size - 1), fraction)])
    return result, count
