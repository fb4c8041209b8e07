"""The ROI operators and their backward passes in plain NumPy, one bin or one sample at a time."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any, TypeAlias

import numpy as np

from poolkit.core import dtypes
from poolkit.core.dtypes import NDArray
from poolkit.core.tensor import sides_of, sizes_of
from poolkit.ops import arithmetic
from poolkit.ops.roi.angles import rotation
from poolkit.ops.roi.problem import (
    FARTHEST,
    RoiAlign,
    RoiAlignInfo,
    RoiBackward,
    RoiPool,
    RoiProblem,
    RoiPyramid,
    sample_limits,
)

Index: TypeAlias = tuple[int, ...]
#: The cells around a sample, with their weights. A sample off the map has none.
Taps: TypeAlias = list[tuple[Index, Any]]


def pool(problem: RoiPool, x: NDArray, rois: NDArray) -> list[NDArray]:
    if problem.info.position_sensitive:
        return [_cell_means(problem, x, rois)]
    result = np.full(_pooled_shape(problem), float(problem.rescale.zero_in))
    indices, numbers = np.full(result.shape, -1), np.arange(x.shape[2] * x.shape[3]).reshape(x.shape[2:])
    for at, planes, area in _areas(problem, rois):
        cells = x[planes][:, *area].astype(np.float64)
        if cells.size and problem.has_indices:
            first = cells.reshape(len(cells), -1).argmax(axis=1)
            result[at] = cells.reshape(len(cells), -1)[range(len(cells)), first]
            indices[at] = numbers[area].ravel()[first]
        elif cells.size:
            result[at] = arithmetic.maximum(cells, (1, 2))
    ties = problem.info.convention.ties
    stored = arithmetic.requantise(arithmetic.narrow(result, x.dtype), problem.rescale, ties)
    return [stored, indices][: len(problem.outputs)]


def _cell_means(problem: RoiPool, x: NDArray, rois: NDArray) -> NDArray:
    values = (
        x.astype(np.float64) if dtypes.is_float(x.dtype) else x.astype(np.int64) - problem.rescale.zero_in
    )
    totals, counts = np.zeros(_pooled_shape(problem), values.dtype), np.ones(_pooled_shape(problem), np.int64)
    for at, planes, area in _areas(problem, rois):
        cells = values[planes][:, *area]
        totals[at], counts[at] = cells.sum(axis=(1, 2)), max(math.prod(cells.shape[1:]), 1)
    if dtypes.is_float(x.dtype):
        return np.asarray(totals / counts).astype(x.dtype)
    return arithmetic.store_mean(totals, counts, problem.rescale, problem.info.convention.ties, x.dtype)


def align(problem: RoiAlign, x: NDArray, rois: NDArray) -> list[NDArray]:
    """Integers are summed in float32 and in this order on every device; floats here in float64."""
    info, floats = problem.info, dtypes.is_float(x.dtype)
    values: NDArray = x.astype(
        np.float64 if x.dtype == np.float64 or (floats and info.mode == "avg") else np.float32
    )
    values -= problem.rescale.zero_in
    result = np.zeros(_pooled_shape(problem), values.dtype)
    counts = np.ones(_pooled_shape(problem), values.dtype)
    indices = np.full(result.shape, -1)
    for at, planes, lines in _samples(problem, rois):
        samples = [taps for line in lines for taps in line]
        if samples and info.mode == "max":
            corners = [_corner_terms(values[planes], taps) for taps in samples]
            terms: NDArray = np.array(corners).reshape(-1, x.shape[1])
            result[at], indices[at] = terms.max(axis=0) + 0.0, terms.argmax(axis=0)
        elif samples:
            # One running sum would lose the last bits of 16-bit values in a large bin.
            for line in lines if x.itemsize == 2 else [samples]:
                result[at] += sum(weight * values[planes][:, *cell] for taps in line for cell, weight in taps)
            counts[at] = len(samples)
    if floats:
        stored = np.asarray(result / counts).astype(x.dtype)
    else:
        steps = result * np.float32(problem.rescale.ratio) / counts
        stored = arithmetic.store_float(steps, problem.rescale.zero_out, info.convention.ties, x.dtype)
    return [stored, indices][: len(problem.outputs)]


def _corner_terms(planes: NDArray, taps: Taps) -> list[NDArray]:
    """ONNX's maximum is over these, not over their sum."""
    return [weight * planes[:, cell[0], cell[1]] for cell, weight in taps] or [
        np.zeros(len(planes), planes.dtype)
    ] * 4


def pyramid(problem: RoiPyramid, *inputs: NDArray) -> list[NDArray]:
    *maps, rois = inputs
    _, x1, y1, x2, y2 = _float32_boxes(rois).T
    levels = (((x2 - x1) * (y2 - y1))[:, None] >= np.array(problem.areas, np.float32)).sum(axis=1)
    results = [align(problem.level(number), x, rois)[0] for number, x in enumerate(maps)]
    return [np.array(results)[levels, range(len(rois))]]


def backward(problem: RoiBackward, grad: NDArray, rois: NDArray, *indices: NDArray) -> list[NDArray]:
    forward, result, terms = problem.forward, np.zeros(problem.dst.shape), grad.astype(np.float64)
    if isinstance(forward, RoiAlign):
        for at, planes, lines in _samples(forward, rois):
            samples = [taps for line in lines for taps in line]
            for number, taps in enumerate(samples):
                for corner, (cell, weight) in enumerate(taps):
                    term = terms[at] * weight
                    result[planes][:, *cell] += (
                        np.where(indices[0][at] == 4 * number + corner, term, 0)
                        if indices
                        else term / len(samples)
                    )
    elif indices:
        box, c, *_ = chosen = np.nonzero(indices[0] >= 0)
        cells = np.unravel_index(indices[0][chosen], result.shape[2:])
        np.add.at(result, (rois[box, 0].astype(np.int64), c, *cells), terms[chosen])
    else:
        for at, planes, area in _areas(forward, rois):
            covered = result[planes][:, *area]
            covered += terms[at][:, None, None] / math.prod(covered.shape[1:])
    return [result]


def _pooled_shape(problem: RoiProblem) -> Index:
    return *sizes_of(problem.dst)[:2], *problem.info.output_size


def _float32_boxes(rois: NDArray) -> NDArray:
    largest = np.finfo(np.float32).max
    return np.asarray(np.clip(rois.astype(np.float32), -largest, largest))


def _bins(problem: RoiProblem, box: int, batch: Any) -> Iterator[tuple[Index, Any, Any]]:
    """Each bin of a box, with the index of its results and that of the planes that it reads."""
    for number, place in enumerate(np.ndindex(problem.info.output_size)):
        channels = slice(number % problem.planes_each, None, problem.planes_each)
        yield place, (box, slice(None), *place), (int(batch), channels)


def _areas(problem: RoiProblem, rois: NDArray) -> Iterator[tuple[Any, Any, Any]]:
    """For each bin, where its results go, the planes that it reads, and its rows and columns."""
    # As in torchvision, position-sensitive bins stop before the map's last row and column.
    limits = [side - problem.info.position_sensitive for side in sides_of(problem.src)]
    for box, (batch, x1, y1, x2, y2) in enumerate(_float32_boxes(rois)):
        rows = _cuts(problem, y1, y2, problem.info.output_size[0], limits[0])
        columns = _cuts(problem, x1, x2, problem.info.output_size[1], limits[1])
        for (i, j), at, planes in _bins(problem, box, batch):
            yield at, planes, (rows[i], columns[j])


def _cuts(problem: RoiProblem, near: np.float32, far: np.float32, count: int, limit: int) -> list[slice]:
    """Every operation here is in float32, in the order of the library that the rule comes from."""

    def scaled(coordinate: np.float32) -> np.float32:
        value = float(_scaled(coordinate, problem.info.spatial_scale))
        return np.float32(np.copysign(np.floor(abs(value) + 0.5), value))

    one, steps = np.float32(1), np.arange(count + 1, dtype=np.float32)
    if problem.info.convention.roi_bins == "disjoint":
        edges = np.floor(steps / np.float32(count) * max(scaled(far - near), one))
        starts, stops = edges[:-1], edges[1:]
    else:
        last = np.float32(not problem.info.position_sensitive)
        edges = steps * (max(scaled(far) - scaled(near) + last, one) / np.float32(count))
        starts, stops = np.floor(edges[:-1]), np.ceil(edges[1:])
    ends = np.clip(np.stack([starts, stops], axis=1) + scaled(near), 0, limit).astype(np.int64)
    return [slice(start, stop) for start, stop in ends]


def _scaled(coordinate: Any, scale: float) -> Any:
    real = type(coordinate)
    return real(np.clip(coordinate * real(scale), -FARTHEST, FARTHEST))


def _samples(problem: RoiAlign, rois: NDArray) -> Iterator[tuple[Any, Any, list[list[Taps]]]]:
    """For each bin, where its results go, the planes that it reads, and its lines of samples."""
    info, sides, wide = problem.info, sides_of(problem.src), problem.src.dtype == np.float64
    boxes = np.clip(rois.astype(np.float64), -1e300, 1e300) if wide else _float32_boxes(rois)
    for box, (batch, *numbers) in enumerate(boxes):
        axes, to_map = (_turned if info.rotated else _upright)(problem, numbers)
        for place, at, planes in _bins(problem, box, batch):
            *outer, across = (axis[index] for axis, index in zip(axes, place, strict=True))
            yield at, planes, [[_taps(to_map(*line, x), sides) for x in across] for line in product(*outer)]


def _upright(problem: RoiAlign, corners: list[Any]) -> tuple[list[Any], Any]:
    """The positions of the samples along each axis of a box, and a function from those to the map's."""
    info, rank = problem.info, len(problem.info.output_size)
    ends = [_scaled(end, info.spatial_scale) - type(end)(0.5 * info.aligned) for end in reversed(corners)]
    axes = [
        _positions(problem, axis, start, _extent(info, stop - start))
        for axis, (stop, start) in enumerate(zip(ends[:rank], ends[rank:], strict=True))
    ]
    return axes, lambda *point: point


def _turned(problem: RoiAlign, numbers: list[Any]) -> tuple[list[Any], Any]:
    info = problem.info
    real, (cx, cy, width, height) = type(numbers[0]), (_scaled(n, info.spatial_scale) for n in numbers[:4])
    cx, cy = cx - real(0.5 * info.aligned), cy - real(0.5 * info.aligned)
    cosine, sine = rotation(-numbers[4] if info.clockwise else numbers[4])
    axes = [
        _positions(problem, axis, extent * real(-0.5), extent)
        for axis, extent in enumerate([_extent(info, height), _extent(info, width)])
    ]
    return axes, lambda y, x: (y * cosine - x * sine + cy, y * sine + x * cosine + cx)


def _extent(info: RoiAlignInfo, extent: Any) -> Any:
    return extent if info.aligned else max(extent, type(extent)(1))


def _positions(problem: RoiAlign, axis: int, start: Any, extent: Any) -> list[list[Any]]:
    """Of each bin's samples along one axis."""
    real, bins, ratio = type(start), problem.info.output_size[axis], problem.info.sampling_ratio
    step = extent / real(bins)
    count = ratio if ratio > 0 else int(np.clip(np.ceil(step), 0, sample_limits(problem)[axis]))
    return [
        [start + real(index) * step + real(sample + 0.5) * step / real(count) for sample in range(count)]
        for index in range(bins)
    ]


def _taps(point: tuple[Any, ...], sides: Index) -> Taps:
    taps: Taps = [((), type(point[0])(1))]
    for position, size in zip(point, sides, strict=True):
        if not -1 <= position <= size:
            return []
        real = type(position)
        clamped = min(max(position, real(0)), real(size - 1))
        low = int(clamped)
        fraction = clamped - real(low)
        ends = (low, real(1) - fraction), (min(low + 1, size - 1), fraction)
        taps = [((*cell, end), weight * share) for cell, weight in taps for end, share in ends]
    return taps
