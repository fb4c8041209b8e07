"""How an argmax index numbers the cells of a tensor."""

import math
from dataclasses import dataclass

import numpy as np

from poolkit.core.dtypes import DType
from poolkit.core.tensor import Dims

INDEX_TYPES = ("uint32", "int64")


def index_dtype(space: str) -> DType:
    return np.dtype(np.int64 if space in ("plane", "tensor") else np.uint32)


@dataclass(frozen=True)
class Numbering:
    """The ``i``-th cell of a plane has index ``n * item + c * channel + i * pixel``, under ``count``."""

    item: int
    channel: int
    pixel: int
    count: int

    @classmethod
    def of(cls, space: str, layout: str | None, size: Dims, taps: int) -> "Numbering":
        """In the ``"window"`` space, ``i`` counts the window's ``taps`` instead."""
        plane = math.prod(size.spatial)
        if space == "tensor":
            return cls(size.c * plane, plane, 1, size.n * size.c * plane)
        if space == "item":
            channel, pixel = (1, size.c) if (layout or "").endswith("C") else (plane, 1)
            return cls(0, channel, pixel, size.c * plane)
        return cls(0, 0, 1, plane if space == "plane" else taps)
