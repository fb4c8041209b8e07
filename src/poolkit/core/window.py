"""Boxes of output elements: the unit in which a kernel's work is shared out.

The public name is ACL's. The back ends call one a region, since to them a window is what pooling reduces.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from poolkit.core import checks
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.core.tensor import MAX_BYTES, Dims, TensorInfo, by_axis


@dataclass(frozen=True, init=False)
class Window:
    """A half-open ``(start, stop)`` range for each axis of a kernel's output.

    >>> [part.ranges for part in Window([(0, 1), (0, 5), (0, 8)]).split(2)]
    [((0, 1), (0, 2), (0, 8)), ((0, 1), (2, 5), (0, 8))]
    """

    ranges: tuple[tuple[int, int], ...]

    def __init__(self, ranges: Sequence[Sequence[int]]) -> None:
        axes = checks.sequence(ranges)
        if axes is None:
            raise BadTypeError(f"ranges={ranges!r} must be a sequence of (start, stop) pairs")
        checked = []
        for axis, item in enumerate(axes):
            ends = checks.sequence(item)
            if ends is None or len(ends) != 2:
                raise BadValueError(f"ranges[{axis}]={item!r} must be a (start, stop) pair")
            start = checks.integer(f"ranges[{axis}][0]", ends[0], 0, MAX_BYTES)
            checked.append((start, checks.integer(f"ranges[{axis}][1]", ends[1], start, MAX_BYTES)))
        checks.normalise(self, ranges=tuple(checked))

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each range."""
        return tuple(stop - start for start, stop in self.ranges)

    @property
    def slices(self) -> tuple[slice, ...]:
        """The index that picks this window out of the output."""
        return tuple(slice(start, stop) for start, stop in self.ranges)

    def split(self, parts: int, axis: int | None = None) -> list["Window"]:
        """Cut into ``parts`` windows of near-equal size; some are empty if the axis is too short.

        The default axis is the first that is long enough, or else the longest.
        """
        parts = checks.integer("parts", parts, 1)
        shape = self.shape
        if not shape:
            return [self]
        if axis is None:
            axis = next((i for i, size in enumerate(shape) if size >= parts), shape.index(max(shape)))
        axis = checks.integer("axis", axis, -len(shape), len(shape) - 1) % len(shape)
        cuts = [self.ranges[axis][0] + shape[axis] * i // parts for i in range(parts + 1)]
        return [Window([*self.ranges[:axis], ends, *self.ranges[axis + 1 :]]) for ends in pairwise(cuts)]


def whole(tensor: TensorInfo) -> Window:
    window = object.__new__(Window)  # The sizes have been checked.
    checks.normalise(window, ranges=tuple((0, size) for size in tensor.shape))
    return window


def index_in(region: Window, output: NDArray) -> tuple[slice, ...]:
    """A region's part of one of an operator's outputs. One with fewer axes than the first is taken whole."""
    return region.slices if output.ndim >= len(region.ranges) else ()


def check_inside(window: Window, tensor: TensorInfo) -> None:
    if len(window.ranges) != len(tensor.shape) or any(
        stop > size for (_, stop), size in zip(window.ranges, tensor.shape, strict=True)
    ):
        raise BadValueError(f"window={window.ranges} must lie inside the kernel's {whole(tensor).ranges}")


def image_box(window: Window, tensor: TensorInfo) -> tuple[Dims, Dims]:
    """The first corner and the size of a window on an image tensor."""
    starts = [start for start, _ in window.ranges]
    return by_axis(tensor, starts, 0), by_axis(tensor, window.shape, 1)
