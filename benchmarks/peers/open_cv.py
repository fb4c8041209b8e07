"""OpenCV: dilation and blurring for stride 1, area resizing for blocks, and ``cartToPolar``."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np

from benchmarks.options import Options
from benchmarks.peers import Contender
from benchmarks.workloads import Row


def _sobel(image: Any, depth: int) -> tuple[Any, Any]:
    return cv2.Sobel(image, depth, 1, 0), cv2.Sobel(image, depth, 0, 1)


def contenders(row: Row, arrays: Sequence[Any], options: Options) -> Iterator[Contender]:
    cv2.setNumThreads(options.threads)
    image = arrays[0][0]
    if row.op in ("polar", "phase"):
        # It takes only floats, and gets them for nothing.
        gx, gy = (g[0, 0].astype(np.float32) for g in arrays)
        yield "OpenCV", lambda: partial(cv2.cartToPolar if row.op == "polar" else cv2.phase, gx, gy)
    elif row.op == "sobel":
        yield "OpenCV Sobel", lambda: partial(_sobel, image[0], cv2.CV_16S)
        yield "OpenCV spatialGradient", lambda: partial(cv2.spatialGradient, image[0])
    elif row.op == "gradient":
        yield "OpenCV", lambda: lambda: cv2.cartToPolar(*_sobel(image[0], cv2.CV_32F))
    elif row.op == "halve" or (row.op == "blocks" and row.dtype != "float32"):  # It cannot skip NaN.
        scale = 1 / row.window[0]
        yield (
            "OpenCV",
            lambda: lambda: cv2.resize(image[0], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA),
        )
    elif row.layout == "NHWC" and row.op in ("max", "avg") and row.dtype != "float16":
        kernel, stride, _ = row.window
        size, ones = (row.size[2] // stride, row.size[1] // stride), np.ones((kernel, kernel), np.uint8)
        if row.op == "avg" and kernel == stride:
            yield "OpenCV", lambda: lambda: cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        elif row.op == "avg" and stride == 1:
            yield "OpenCV", lambda: lambda: cv2.blur(image, (kernel, kernel), borderType=cv2.BORDER_CONSTANT)
        elif stride == 1:
            yield "OpenCV", lambda: lambda: cv2.dilate(image, ones)
