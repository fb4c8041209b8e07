"""Blocks as they lie in memory, whatever the order and number of the array's axes."""

from collections.abc import Sequence
from typing import NamedTuple

from poolkit.core.tensor import TensorInfo, memory_order
from poolkit.ops.pooling.geometry import Axis


class Course(NamedTuple):
    """One axis, or several that are not reduced and follow each other in memory."""

    size: int
    out: int
    kernel: int
    steps: tuple[int, ...]
    """In bytes, for each tensor."""

    @property
    def whole(self) -> int:
        """How many of the blocks are not cut short."""
        return min(self.size // self.kernel, self.out)


class Grid(NamedTuple):
    """The axes from the outermost in memory to the innermost."""

    outer: tuple[Course, ...]
    column: Course
    """The innermost axis that is reduced."""
    channel: Course
    """What lies within a column. Its size is 1 if nothing does."""

    @property
    def courses(self) -> tuple[Course, ...]:
        return *self.outer, self.column, self.channel


def stored_order(tensor: TensorInfo) -> list[int]:
    """The axes from outermost to innermost. One along which the tensor does not move keeps its place."""
    moving = [axis for axis in memory_order(tensor) if tensor.shape[axis] > 1 and tensor.strides[axis]]
    in_turn = iter(moving)
    return [next(in_turn) if axis in moving else axis for axis in range(len(tensor.shape))]


def grid_of(axes: Sequence[Axis], tensors: Sequence[TensorInfo], least_outer: int = 0) -> Grid:
    """``axes`` has an entry for each axis of the tensors. The first tensor decides the order."""
    unit, courses = Course(1, 1, 1, (0,) * len(tensors)), list[Course]()
    for number in stored_order(tensors[0]):
        axis = axes[number]
        course = Course(axis.size, axis.out, axis.kernel, tuple(t.strides[number] for t in tensors))
        if courses and _continues(courses[-1], course):
            size = courses.pop().size * course.size
            courses.append(course._replace(size=size, out=size))
        elif course.size > 1:
            courses.append(course)
    channel = courses.pop() if courses and courses[-1].kernel == 1 else unit
    reduced = [i for i, course in enumerate(courses) if course.kernel > 1]
    column = courses.pop(reduced[-1]) if reduced else unit
    return Grid((*[unit] * (least_outer - len(courses)), *courses), column, channel)


def _continues(outer: Course, inner: Course) -> bool:
    return outer.kernel == inner.kernel == 1 and outer.steps == tuple(
        step * inner.size for step in inner.steps
    )
