"""ROI max pooling, one bin at a time."""

from itertools import product

import numpy as np

from poolkit.core.dtypes import NDArray
from poolkit.ops.reference import arithmetic
from poolkit.ops.roi import FARTHEST, RoiPool


def compute(problem: RoiPool, x: NDArray, rois: NDArray) -> list[NDArray]:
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
