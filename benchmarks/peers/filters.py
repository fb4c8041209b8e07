"""Sliding statistics as the users of OpenCV, Bottleneck, SciPy and CuPy write them.

A library that has no call for a statistic, or for holes, gets the usual recipe from its box and maximum
filters. Windows are odd and centred. The libraries' borders differ, so only the interiors are comparable.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

Filter = Callable[[Any], Any]


class Peer(NamedTuple):
    name: str
    filter: Filter
    trails: bool = False
    """Whether its windows end at their cell."""
    visits_all: bool = False
    """Whether its time grows with the cells of a window."""


def _valid(x: Any, nodata: float) -> Any:
    return x == x if nodata != nodata else x != nodata


def _from_boxes(xp: Any, op: str, nodata: float | None, box: Filter, squares: Filter, x: Any) -> Any:
    """``box`` and ``squares`` give means as floats: of the cells, and of their squares."""
    if nodata is None:
        mean, mean_square = box(x), squares(x)
    else:
        valid = _valid(x, nodata)
        x = x if nodata == 0 else xp.where(valid, x, 0)
        share = box(valid.view(np.uint8))
        mean = box(x) / share
        if op == "mean":
            return mean
        mean_square = squares(x) / share
    mean *= mean
    mean_square -= mean
    return xp.sqrt(xp.maximum(mean_square, 0, out=mean_square), out=mean_square)


def _maximum(xp: Any, nodata: float | None, plain: Filter, x: Any) -> Any:
    """The holes of integers are zeros, which never win."""
    return plain(x if nodata in (None, 0) else xp.where(x == x, x, -np.inf))


def _real(x: Any) -> Any:
    return np.float64 if x.dtype == np.float64 else np.float32


def ndimage(
    name: str, xp: Any, nd: Any, op: str, size: tuple[int, ...], nodata: Any, x: Any
) -> Iterator[Peer]:
    """SciPy and CuPy have the same calls."""
    if op == "median":
        is_quick = xp is np and x.ndim == 1
        if nodata is None:
            yield Peer(name, partial(nd.median_filter, size=size), visits_all=not is_quick)
    elif op == "max":
        yield Peer(name, partial(_maximum, xp, nodata, partial(nd.maximum_filter, size=size)))
    elif op == "mean" and nodata is None:
        yield Peer(name, partial(nd.uniform_filter, size=size))
    else:
        box = partial(nd.uniform_filter, size=size, output=_real(x))
        yield Peer(
            name, partial(_from_boxes, xp, op, nodata, box, lambda y: box(xp.square(y, dtype=_real(x))))
        )


def open_cv(op: str, size: tuple[int, ...], nodata: Any, x: Any, threads: int) -> Iterator[Peer]:
    """A line is an image of one row."""
    import cv2

    cv2.setNumThreads(threads)
    sides = [side for side in size if side > 1]
    if len(sides) > 2:
        return
    width, height = (*sides, 1)[:2]
    depth = cv2.CV_64F if x.dtype == np.float64 else cv2.CV_32F
    call: Filter
    if op == "median":
        if nodata is not None or height == 1 or x.dtype == np.float64 or (width > 5 and x.dtype != np.uint8):
            return
        call = partial(cv2.medianBlur, ksize=width)
    elif op == "max":
        call = partial(_maximum, np, nodata, partial(cv2.dilate, kernel=np.ones((height, width), np.uint8)))
    elif op == "mean" and nodata is None:
        call = partial(cv2.blur, ksize=(width, height))
    else:
        box, squares = (
            partial(f, ddepth=depth, ksize=(width, height)) for f in (cv2.boxFilter, cv2.sqrBoxFilter)
        )
        call = partial(_from_boxes, np, op, nodata, box, squares)
    yield Peer("OpenCV", call if height > 1 else lambda line: call(line[None])[0])


def bottleneck(op: str, size: tuple[int, ...], nodata: Any, x: Any) -> Iterator[Peer]:
    """It slides along one axis. It has no loops for short integers, so it gets them as floats for nothing."""
    import bottleneck as bn

    axes = [axis for axis, side in enumerate(size) if side > 1]
    if len(axes) > 1 and not (op == "max" or (op == "mean" and nodata is None)):
        return
    real = x if x.dtype.kind == "f" else np.where(x == nodata, np.float32("nan"), x).astype(np.float32)

    def along_each(_: Any) -> Any:
        y = real
        for axis in axes:
            y = getattr(bn, f"move_{op}")(y, size[axis], min_count=1, axis=axis)
        return y

    yield Peer("Bottleneck", along_each, trails=True)
