"""The ROI operators and their backward passes in plain NumPy, one bin or one sample at a time."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from poolkit.core import dtypes
from poolkit.core.dtypes import NDArray
from poolkit.core.tensor import sides_of
from poolkit.ops import arithmetic
from poolkit.ops.roi.problem import FARTHEST, MAX_SAMPLES, RoiAlign, RoiAlignInfo, RoiBackward, RoiPool

Sample = list[tuple[int, np.floating]]


def pool(problem: RoiPool, x: NDArray, rois: NDArray) -> list[NDArray]:
    info = problem.info
    result = np.full((len(rois), x.shape[1], *info.output_size), float(problem.rescale.zero_in))
    indices, numbers = np.full(result.shape, -1), np.arange(x.shape[2] * x.shape[3]).reshape(x.shape[2:])
    for pooled, where, (batch, x1, y1, x2, y2) in zip(result, indices, float32_boxes(rois), strict=True):
        rows = bins(problem, y1, y2, info.output_size[0], x.shape[2])
        columns = bins(problem, x1, x2, info.output_size[1], x.shape[3])
        for (i, row), (j, column) in product(enumerate(rows), enumerate(columns)):
            cells = x[int(batch), :, row, column].astype(np.float64)
            if cells.size and problem.has_indices:
                first = cells.reshape(len(cells), -1).argmax(axis=1)
                pooled[:, i, j] = cells.reshape(len(cells), -1)[range(len(cells)), first]
                where[:, i, j] = numbers[row, column].ravel()[first]
            elif cells.size:
                pooled[:, i, j] = arithmetic.maximum(cells, (1, 2))
    stored = arithmetic.requantise(arithmetic.narrow(result, x.dtype), problem.rescale, info.convention.ties)
    return [stored, indices][: len(problem.outputs)]


def float32_boxes(rois: NDArray) -> NDArray:
    largest = np.finfo(np.float32).max
    return np.asarray(np.clip(rois.astype(np.float32), -largest, largest))


def bins(problem: RoiPool, near: np.float32, far: np.float32, count: int, size: int) -> list[slice]:
    """Every operation here is in float32, in the order of the library that the rule comes from."""

    def scaled(coordinate: np.float32) -> np.float32:
        value = float(np.clip(coordinate * np.float32(problem.info.spatial_scale), -FARTHEST, FARTHEST))
        return np.float32(np.copysign(np.floor(abs(value) + 0.5), value))

    one, steps = np.float32(1), np.arange(count + 1, dtype=np.float32)
    if problem.info.convention.roi_bins == "disjoint":
        edges = np.floor(steps / np.float32(count) * max(scaled(far - near), one))
        starts, stops = edges[:-1], edges[1:]
    else:
        edges = steps * (max(scaled(far) - scaled(near) + one, one) / np.float32(count))
        starts, stops = np.floor(edges[:-1]), np.ceil(edges[1:])
    ends = np.clip(np.stack([starts, stops], axis=1) + scaled(near), 0, size).astype(np.int64)
    return [slice(start, stop) for start, stop in ends]


def align(problem: RoiAlign, x: NDArray, rois: NDArray) -> list[NDArray]:
    """Quantised data is summed in float32 and in this order on every device; floats here in float64."""
    info, floats = problem.info, dtypes.is_float(x.dtype)
    values = x.astype(np.float64) if floats else x.astype(np.float32) - np.float32(problem.rescale.zero_in)
    result = np.zeros((len(rois), x.shape[1], *info.output_size), values.dtype)
    for pooled, (batch, count, taps) in zip(result, _taps(problem, rois), strict=True):
        for (i, j), (h, w), weight in taps:
            pooled[:, i, j] += weight * values[batch, :, h, w]
        if not floats:
            pooled *= np.float32(problem.rescale.ratio)
        pooled /= values.dtype.type(count)
    if floats:
        return [result.astype(x.dtype)]
    return [arithmetic.store_float(result, problem.rescale.zero_out, info.convention.ties, x.dtype)]


def backward(problem: RoiBackward, grad: NDArray, rois: NDArray, *indices: NDArray) -> list[NDArray]:
    result, terms = np.zeros(problem.dst.shape), grad.astype(np.float64)
    if isinstance(problem.forward, RoiAlign):
        for term, (batch, count, taps) in zip(terms, _taps(problem.forward, rois), strict=True):
            for (i, j), (h, w), weight in taps:
                result[batch, :, h, w] += term[:, i, j] * weight / count
    else:
        box, c, *_ = chosen = np.nonzero(indices[0] >= 0)
        cells = np.unravel_index(indices[0][chosen], result.shape[2:])
        np.add.at(result, (rois[box, 0].astype(np.int64), c, *cells), terms[chosen])
    return [result]


def _taps(problem: RoiAlign, rois: NDArray) -> Iterator[tuple[int, int, Any]]:
    """For each box its image, the samples in a bin, and every (bin, cell, weight)."""
    info, (height, width) = problem.info, sides_of(problem.src)
    wide = problem.src.dtype == np.float64
    for batch, x1, y1, x2, y2 in (
        np.clip(rois.astype(np.float64), -1e300, 1e300) if wide else float32_boxes(rois)
    ):
        rows, down = samples(info, y1, y2, info.output_size[0], height)
        columns, across = samples(info, x1, x2, info.output_size[1], width)
        taps = (
            ((i, j), (h, w), row_weight * column_weight)
            for (i, row_samples), (j, column_samples) in product(enumerate(rows), enumerate(columns))
            for row_taps, column_taps in product(row_samples, column_samples)
            for (h, row_weight), (w, column_weight) in product(row_taps, column_taps)
        )
        yield int(batch), max(down * across, 1), taps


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
