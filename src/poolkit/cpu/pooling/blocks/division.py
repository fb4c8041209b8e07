"""The division of a grid of blocks into boxes: the run-time parameters, and the code that reads them."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from poolkit.core.integers import ceil_div
from poolkit.core.sizes import least, most
from poolkit.core.tensor import TensorInfo
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import Index, KernelBuilder
from poolkit.cpu.codegen.values import U8, Type, Value
from poolkit.cpu.pooling.blocks.walk import CHANNEL, COLUMN, Box, Extent, Shape, Stream, View
from poolkit.cpu.reducers.results import Results
from poolkit.ops.pooling.canonical import Grid, as_grid
from poolkit.ops.pooling.problem import Pooling

_BOX_BYTES = 64 << 10
_LARGEST_BOX_BYTES = 512 << 10
#: Memory is read fastest in long runs, so a box may grow to take this much of a row.
_RUN_BYTES = 32 << 10


def corners(b: KernelBuilder, shape: Shape) -> Iterator[tuple[list[Value], list[Extent]]]:
    """For each work item, the first block of its box and the box's extents."""
    names = [f"axis{axis}" for axis in range(len(shape.sides))]
    for parts in b.items(*(b[f"{name}_parts"] for name in names[1:])):
        corner, extents = [], []
        for name, part, side in zip(names, parts, shape.sides, strict=True):
            (first, stop), kernel = tiles.share(b, name, part), side or b[f"{name}_kernel"]
            cells = b[f"{name}_size"] - first * kernel
            corner.append(first)
            extents.append(Extent(stop - first, kernel, cells, kernel, cells))
        yield corner, extents


def arrays(b: KernelBuilder, shape: Shape, types: Sequence[Type], first: int, at: Sequence[Index]) -> View:
    """Some of a kernel's arrays, at the given coordinates."""
    streams = []
    for number, type_ in enumerate(types, first):
        steps = [b[f"axis{axis}_step{number}"] for axis in range(len(at))]
        streams.append(Stream.of(b.arrays[number], type_, steps, shape, shape.packed[number]))
    view = View(b, streams)
    for axis, count in enumerate(at):
        view = view.moved(axis, count)
    return view


def first_cells(corner: Sequence[Value], extents: Sequence[Extent]) -> list[Index]:
    return [block * extent.kernel for block, extent in zip(corner, extents, strict=True)]


def inputs(b: KernelBuilder, shape: Shape, results: Results, at: Sequence[Index]) -> View:
    """The cells, and their mask if there is one."""
    return arrays(b, shape, (results.element.stored, U8)[: len(shape.packed) - 1], 0, at)


def boxes(b: KernelBuilder, shape: Shape, results: Results) -> Iterator[Box]:
    for corner, extents in corners(b, shape):
        source = inputs(b, shape, results, first_cells(corner, extents))
        target = arrays(b, shape, [results.output.stored], len(source.streams), corner)
        yield Box(b, shape, extents, source, target)


def problem_grid(problem: Pooling, outputs: Sequence[TensorInfo] = ()) -> Grid:
    """Single planes and stacks of them share a kernel, since both get two outer axes."""
    return as_grid(problem.axes, (*problem.inputs, *(outputs or problem.outputs)), least_outer=2)


def cost_of(problem: Pooling) -> int:
    return sum(tensor.nbytes for tensor in problem.inputs + problem.outputs)


class Division(NamedTuple):
    """A grid cut into boxes."""

    grid: Grid
    shares: list[int]
    """The blocks along each axis of a box. The last box of an axis takes the rest too."""

    @classmethod
    def of(
        cls, grid: Grid, shape: Shape, lanes: int, itemsize: int, most_row: int = 1 << 30, levels: int = 1
    ) -> "Division":
        """Boxes hold whole blocks of the last level, and at most about ``most_row`` cells of a row."""
        units = [course.kernel ** (levels - 1) for course in grid.courses]
        along = COLUMN if shape.channels else CHANNEL
        units[along] = ceil_div(lanes, units[along]) * units[along]
        units[CHANNEL] = shape.channels or units[CHANNEL]
        shares = [least(unit, course.length) for unit, course in zip(units, grid.courses, strict=True)]
        for axis, course in reversed(list(enumerate(grid.courses))):
            cells = [least(share * c.kernel, c.size) for share, c in zip(shares, grid.courses, strict=True)]
            size = math.prod(cells) * itemsize
            room = _BOX_BYTES // size
            if axis == len(shares) + along:
                long_enough = least(_RUN_BYTES // (cells[axis] * itemsize), _LARGEST_BOX_BYTES // size)
                room = least(most(room, long_enough), most_row // math.prod(cells[along:]))
            shares[axis] = least(shares[axis] * most(room, 1), course.length)
        return cls(grid, shares)

    @property
    def _parts(self) -> list[int]:
        return [course.length // share for course, share in zip(self.grid.courses, self.shares, strict=True)]

    @property
    def boxes(self) -> int:
        return math.prod(self._parts)

    @property
    def largest(self) -> list[int]:
        return [share + c.length % share for c, share in zip(self.grid.courses, self.shares, strict=True)]

    def parameters(self) -> dict[str, float]:
        column = self.grid.column
        pitch = self.grid.outer[-1].steps[0]
        is_dense = (pitch == column.size * column.steps[0]) & (pitch > 0)
        parameters: dict[str, float] = {"is_one_run": is_dense & (self.largest[COLUMN] == column.out)}
        for axis, (course, share, parts) in enumerate(
            zip(self.grid.courses, self.shares, self._parts, strict=True)
        ):
            values = {f"step{number}": step for number, step in enumerate(course.steps)}
            values |= {"size": course.size, "kernel": course.kernel, "share": share, "parts": parts}
            values |= {"start": course.first, "stop": course.first + course.length}
            parameters |= {f"axis{axis}_{name}": value for name, value in values.items()}
        return parameters
