"""The one place where the axes of a pooling problem are sorted and merged.

Kernels want the axes in the order of the input's memory, and as few of them as possible. So a problem is
taken apart into a `Course` for each axis. Those are sorted, neighbours that memory lets pass for one are
merged, and the result is put together again in one of these forms:

* `as_stacks`: windows, over stacks of planes
* `as_images`: windows, in the tensors' own layout
* `as_dense`: windows, for a backward pass
* `as_grid`: blocks, of any rank
* `blocks_as_windows`: blocks, as the windows of a batch of images
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from poolkit.core.sizes import least
from poolkit.core.tensor import MAX_SIDE, SPATIAL, Dims, TensorInfo, sizes_of, strides_of
from poolkit.core.window import Window, image_box
from poolkit.ops.pooling.geometry import UNIT, Axis
from poolkit.ops.pooling.problem import MAX_INDEXED_CELLS, Pooling


def is_still(axis: Axis) -> bool:
    """Whether each window is the one cell at its own place."""
    return not axis.uneven and axis.kernel == axis.stride == 1 and not (axis.before or axis.after)


def is_whole(axis: Axis) -> bool:
    """Whether the only window is the whole axis."""
    return not axis.before and axis.out == axis.dilation == 1 and axis.kernel == axis.size


class Course(NamedTuple):
    """One axis of all a problem's tensors, or several that have merged."""

    axis: Axis
    steps: tuple[int, ...]
    """The stride of each tensor in bytes, the input's first."""
    first: int
    length: int
    """The outputs to compute: so many from the first."""
    rank: int = 0
    """What a step adds to a cell's index or, in a grid, to its place in its block's row-major order."""

    @classmethod
    def unit(cls, tensors: int) -> "Course":
        """What stands for an axis that the tensors lack."""
        return cls(UNIT, (0,) * tensors, 0, 1)

    @property
    def size(self) -> int:
        return self.axis.size

    @property
    def out(self) -> int:
        return self.axis.out

    @property
    def kernel(self) -> int:
        return self.axis.kernel

    @property
    def whole(self) -> int:
        """How many of its blocks are not cut short."""
        return least(self.size // self.kernel, self.out)

    @property
    def moves(self) -> bool:
        """Whether its cells lie at different places in the input."""
        return self.size > 1 and self.steps[0] != 0


def _memory_order(sizes: Sequence[int], strides: Sequence[int]) -> list[int]:
    moving = [axis for axis, size in enumerate(sizes) if size > 1 and strides[axis] != 0]
    in_turn = iter(sorted(moving, key=lambda axis: -abs(strides[axis])))
    return [next(in_turn) if axis in moving else axis for axis in range(len(sizes))]


def stored_order(tensor: TensorInfo) -> list[int]:
    """The axes from outermost to innermost. One along which the tensor does not move keeps its place."""
    return _memory_order(tensor.shape, tensor.strides)


def _sorted(courses: Sequence[Course]) -> list[Course]:
    """In the input's `stored_order`."""
    order = _memory_order([course.size for course in courses], [course.steps[0] for course in courses])
    return [courses[number] for number in order]


def _idle_first(courses: Sequence[Course]) -> list[Course]:
    """As `_sorted`, but an axis that does not move counts as outermost."""
    return sorted(_sorted(courses), key=lambda course: bool(course.moves))


def _merged(courses: Sequence[Course], join: Callable[[Course, Course], Course | None]) -> list[Course]:
    result = list(courses[:1])
    for course in courses[1:]:
        joined = join(result[-1], course)
        result[-1:] = [joined] if joined else [result[-1], course]
    return result


def _join_repeated(outer: Course, inner: Course) -> Course | None:
    """Two axes that are not pooled are one if the outer continues the inner in every tensor."""
    if not (is_still(outer.axis) and is_still(inner.axis)):
        return None
    if outer.size == 1:
        return inner
    continues = (*outer.steps, outer.rank) == tuple(step * inner.size for step in (*inner.steps, inner.rank))
    if not continues or inner.length < inner.size:
        return None
    size = outer.size * inner.size
    return inner._replace(
        axis=Axis(size, size, 1, 1), first=outer.first * inner.size, length=outer.length * inner.size
    )


def _join_whole(outer: Course, inner: Course) -> Course | None:
    """Two axes that are pooled whole have one output, so only the input and the indices must continue."""
    if not (is_whole(outer.axis) and is_whole(inner.axis)):
        return None
    if outer.size == 1:
        return inner
    if outer.steps[0] != inner.steps[0] * inner.size or outer.rank != inner.rank * inner.size:
        return None
    size = outer.size * inner.size
    return inner._replace(axis=Axis(size, 1, size, size))


def _image_courses(problem: Pooling, region: Window) -> list[Course]:
    """One for each of `Dims`."""
    size = sizes_of(problem.src)
    repeated = [Axis(count, count, 1, 1) for count in (size.n, size.c)]
    axes = (*repeated, problem.slices, problem.rows, problem.columns)
    steps = zip(*map(strides_of, problem.inputs + problem.outputs), strict=True)
    ranks = [0] * len(axes)
    if problem.has_indices:
        numbering = problem.numbering
        cells = [count * numbering.pixel for count in (size.h * size.w, size.w, 1)]
        ranks = [numbering.item, numbering.channel, *cells]
    return list(map(Course, axes, steps, *image_box(region, problem.dst), ranks))


def _tensors(
    problem: Pooling, courses: Sequence[Course], layout: str | None
) -> tuple[tuple[TensorInfo, ...], tuple[TensorInfo, ...]]:
    """The problem's inputs and outputs, with these courses for their axes."""
    tensors = []
    count = len(problem.inputs)
    for number, tensor in enumerate(problem.inputs + problem.outputs):
        shape = [course.size if number < count else course.out for course in courses]
        strides = [course.steps[number] for course in courses]
        tensors.append(TensorInfo(shape, tensor.dtype, layout, tensor.quant, strides))
    return tuple(tensors[:count]), tuple(tensors[count:])


def _box(courses: Sequence[Course]) -> tuple[Dims, Dims]:
    return Dims._make(course.first for course in courses), Dims._make(course.length for course in courses)


@dataclass(frozen=True)
class Stacks(Pooling):
    """A problem in the form NCDHW, with the closest cells of its windows along the width.

    The channels are whichever axis is interleaved with those cells, if any is. The other axes that are only
    repeated over have merged where memory allows, and the innermost of them is the depth if that is free.
    So lines, small images and the rows of ``(None, 1)`` all come as stacks of planes.
    """

    corner: Dims
    box: Dims
    """The region of the output to compute."""
    index_steps: Dims
    """What a step along each axis of the input adds to an index."""
    index_unit: int
    """The step from a cell to the next in the original's row-major order."""

    @property
    def is_global(self) -> bool:
        return all(is_still(axis) or is_whole(axis) for axis in self.axes)

    @property
    def ranks(self) -> tuple[int, ...]:
        """What a step along each axis adds to a cell's position, by which ties are settled."""
        return tuple(step // self.index_unit for step in self.index_steps.spatial)

    @property
    def in_order(self) -> bool:
        """Whether the rows are runs of positions, and follow each other as in the original."""
        ranks = [rank for axis, rank in zip(self.axes[:2], self.ranks, strict=False) if not is_still(axis)]
        return bool(self.ranks[2] == 1 and (len(ranks) < 2 or ranks[0] >= ranks[1]))

    def positions(self, rows: int) -> int:
        """A bound on the positions in so many rows of one window's slices."""
        spans = self.slices.extent, 1 if is_still(self.rows) else rows, self.columns.size
        reach = zip(spans, self.axes, self.ranks, strict=True)
        return 1 + sum((least(span, axis.size) - 1) * rank for span, axis, rank in reach)

    def grid(self, interleaved: bool) -> "Grid":
        """For windows that lie side by side. The channels lie within a column if ``interleaved``."""
        axes = (*(Axis(count, count, 1, 1) for count in self.src.shape[:2]), *self.axes)
        steps = zip(*map(strides_of, self.inputs + self.outputs), strict=True)
        item, channel, *lines, column = map(Course, axes, steps, self.corner, self.box)
        if interleaved:
            return Grid((item, *lines), column, channel)
        return Grid((item, channel, *lines), column, Course.unit(len(item.steps)))


def _stacked(problem: Pooling, courses: Sequence[Course]) -> list[Course]:
    """The region does not decide where a pooled axis goes, or the channels."""
    item, channel, *pooled = courses
    if _may_reorder(problem):
        # An axis of one cell keeps its place if it has a window, and so shares the kernel of longer ones.
        pooled = sorted(_sorted(pooled), key=lambda course: not is_still(course.axis) or bool(course.moves))
    repeated = _idle_first([item, channel])
    inner = repeated[-1]
    column = next((course for course in reversed(pooled) if course.moves), None)
    is_interleaved = inner.moves and (not column or abs(inner.steps[0]) < abs(column.steps[0]))
    interleaved = [repeated.pop()] if is_interleaved else []
    while len(pooled) > 1 and is_still(pooled[0].axis):
        repeated.append(pooled.pop(0))
    repeated = _merged(_idle_first(repeated), _join_repeated)
    if not interleaved and len(joined := _merged(pooled, _join_whole)) == 1:
        pooled = joined

    named = dict(zip("whd", reversed(pooled), strict=False)) | dict(zip("c", interleaved, strict=False))
    free = [name for name in "dcnh" if name not in named]
    named |= dict(zip(free, reversed(repeated), strict=False))
    return [named.get(name, Course.unit(len(item.steps))) for name in Dims._fields]


def as_stacks(problem: Pooling, region: Window, in_place: bool = False) -> Stacks:
    """``in_place`` leaves each axis where its name puts it, and so looks at no size or stride."""
    courses = _image_courses(problem, region)
    courses = courses if in_place else _stacked(problem, courses)
    inputs, outputs = _tensors(problem, courses, "NCDHW")
    corner, box = _box(courses)
    axes = tuple(course.axis for course in courses[2:])
    restated: dict[str, Any] = {"inputs": inputs, "outputs": outputs, "axes": axes}
    return Stacks(
        **vars(problem) | restated,
        corner=corner,
        box=box,
        index_steps=Dims._make(course.rank for course in courses),
        index_unit=problem.numbering.pixel,
    )


def _may_reorder(problem: Pooling) -> bool:
    """Out of order, positions span the whole plane, and no longer tell a window's taps apart."""
    if not problem.has_indices:
        return True
    cells = math.prod(axis.size for axis in problem.axes)
    return problem.epilogue.indices != "window" and cells <= MAX_INDEXED_CELLS


def image_courses(problem: Pooling, region: Window, long_rows: bool = False) -> list[Course]:
    """One for each of `Dims`.

    The batch and the channels are in the order of memory, and so are the spatial axes, unless indices
    count along them. With ``long_rows``, the innermost axes that are pooled whole merge into the width.
    """
    courses = _image_courses(problem, region)
    repeated, pooled = courses[:2], courses[-len(problem.axes) :]
    if not problem.has_indices:
        repeated, pooled = _sorted(repeated), _sorted(pooled)
    while long_rows and len(pooled) > 1 and (joined := _join_whole(*pooled[-2:])):
        pooled[-2:] = [joined]
    return [*repeated, *[Course.unit(len(courses[0].steps))] * (3 - len(pooled)), *pooled]


def as_images(problem: Pooling, region: Window) -> tuple[Pooling, Dims, Dims]:
    """The same work in the same layout, with its `image_courses`; and the corner and size of the region."""
    courses = image_courses(problem, region)
    layout = problem.src.layout or ""
    in_layout = [courses["NCDHW".index(name)] for name in layout.replace("L", "W")]
    inputs, outputs = _tensors(problem, in_layout, layout)
    axes = tuple(course.axis for course in courses[-len(problem.axes) :])
    return replace(problem, inputs=inputs, outputs=outputs, axes=axes), *_box(courses)


def as_dense(axes: Sequence[Axis], channels: int) -> tuple[list[Axis], int]:
    """For dense tensors with interleaved ``channels``: the axes that are left, and a cell's elements."""
    axes = list(axes)
    while len(axes) > 1 and is_still(axes[0]):
        del axes[0]
    while len(axes) > 1 and is_still(axes[-1]):
        channels *= axes.pop().size
    while len(axes) > 1 and is_whole(axes[-1]) and is_whole(axes[-2]):
        size = axes[-2].size * axes[-1].size
        axes[-2:] = [Axis(size, 1, size, size)]
    return axes, channels


class Grid(NamedTuple):
    """Blocks as they lie in memory, from the outermost axis to the innermost."""

    outer: tuple[Course, ...]
    column: Course
    """The innermost axis that is reduced."""
    channel: Course
    """What lies within a column. Its size is 1 if nothing does."""

    @property
    def courses(self) -> tuple[Course, ...]:
        return *self.outer, self.column, self.channel

    @property
    def row_major(self) -> tuple[int, ...]:
        """The numbers of the outer axes and the column, in the order that the tensors have them."""
        courses = self.courses[:-1]
        reduced = [number for number, course in enumerate(courses) if not is_still(course.axis)]
        in_turn = iter(sorted(reduced, key=lambda number: -courses[number].rank))
        return tuple(next(in_turn) if number in reduced else number for number in range(len(courses)))


def as_grid(axes: Sequence[Axis], tensors: Sequence[TensorInfo], least_outer: int = 0) -> Grid:
    """``axes`` has an entry for each axis of the tensors. The first tensor decides the order."""
    courses = []
    for number, axis in enumerate(axes):
        rank = 0 if is_still(axis) else math.prod(later.kernel for later in axes[number + 1 :])
        courses.append(Course(axis, tuple(tensor.strides[number] for tensor in tensors), 0, axis.out, rank))
    courses = [course for course in _sorted(courses) if course.size > 1 or course.kernel > 1]
    courses = _merged(courses, _join_repeated)
    unit = Course.unit(len(tensors))
    channel = courses.pop() if courses and is_still(courses[-1].axis) else unit
    reduced = [number for number, course in enumerate(courses) if not is_still(course.axis)]
    column = courses.pop(reduced[-1]) if reduced else unit
    return Grid((*[unit] * (least_outer - len(courses)), *courses), column, channel)


def blocks_as_windows(problem: Pooling) -> Pooling | None:
    """The same memory as a batch of lines, images or volumes; None if the blocks have too many axes."""
    tensors = problem.inputs + problem.outputs
    courses = as_grid(problem.axes, tensors).courses
    pooled = [course for course in courses if not is_still(course.axis)]
    repeated = [course for course in courses if is_still(course.axis) and course.size > 1]
    if len(pooled) not in SPATIAL or len(repeated) > 2 or any(course.size > MAX_SIDE for course in courses):
        return None
    absent = [Course.unit(len(tensors))] * (2 - len(repeated))
    inputs, outputs = _tensors(problem, [*absent, *repeated, *pooled], "NC" + SPATIAL[len(pooled)])
    axes = tuple(course.axis for course in pooled)
    placement = problem.placement._replace(blocks=False)
    return replace(problem, inputs=inputs, outputs=outputs, axes=axes, placement=placement)
