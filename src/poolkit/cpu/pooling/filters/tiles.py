"""How the schedules of sliding statistics see their arrays: as tiles, which they read with a halo."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from poolkit.core.integers import ceil_div
from poolkit.cpu.codegen.borders import shown_cell
from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import BOOL, Value
from poolkit.cpu.reducers.results import result_parameters
from poolkit.ops.pooling.canonical import Course, is_still
from poolkit.ops.pooling.problem import Pooling

#: With so many axes that only repeat, one plane and a stack of them share a kernel.
_LEAST_REPEATED = 2


@dataclass(frozen=True)
class Layout:
    """What a kernel is compiled for. Its axes are first those that are tiled, and then the others."""

    inputs: tuple[Element, ...]
    """The cells, and perhaps a mask."""
    output: Element
    border: str | None
    tiled: int
    axes: int


class Task(NamedTuple):
    problem: Pooling
    target: Target
    courses: Sequence[Course]
    """In the order of memory. The last is the channels, and has a size of 1 if there are none."""

    @property
    def slid(self) -> list[int]:
        """The places of the axes that have a window."""
        return [place for place, course in enumerate(self.courses) if not is_still(course.axis)]

    def is_cut(self, course: Course) -> bool:
        """Whether a window may have been cut down to its axis, so that its side must not be compiled in."""
        return not self.problem.placement.border and course.axis.before >= course.size - 1

    def tiling(self, wanted: dict[int, int]) -> "Tiling":
        """Equal tiles, with at most about so many windows along the axes at these places."""
        courses = [*self.courses]
        others = [place for place, course in enumerate(courses) if place not in wanted and course.size > 1]
        while len(others) < _LEAST_REPEATED:
            others.append(len(courses))
            courses.append(Course.unit(len(courses[0].steps)))
        counts = {
            place: ceil_div(courses[place].length, wanted.get(place, 1)) for place in (*wanted, *others)
        }
        parameters = result_parameters(self.problem)
        sides = []
        for number, (place, count) in enumerate(counts.items()):
            sides.append(ceil_div(courses[place].length, count))
            period = math.prod(tiles for later, tiles in counts.items() if later > place)
            own = {"side": sides[-1], "tiles": count, "period": period}
            parameters |= course_parameters(f"axis{number}", courses[place], **own)
        inputs = tuple(Element(tensor.dtype) for tensor in self.problem.inputs)
        output = Element(self.problem.dst.dtype)
        layout = Layout(inputs, output, self.problem.placement.border, len(wanted), len(counts))
        spans = [side + courses[place].kernel - 1 for side, place in zip(sides, wanted, strict=False)]
        return Tiling(layout, parameters, math.prod(counts.values()), sides[: len(wanted)], spans)


class Tiling(NamedTuple):
    layout: Layout
    parameters: dict[str, float]
    tiles: int
    sides: list[int]
    spans: list[int]
    """The cells that a tile reads along each tiled axis."""

    def with_scratch(self, **sizes: int) -> tuple[dict[str, float], int]:
        """The parameters, with the offset of each named array of so many bytes, and the bytes of them all."""
        parameters = dict(self.parameters)
        total = 0
        for name, size in sizes.items():
            parameters[name] = total
            total += (size + 63) & -64
        return parameters, total


def course_parameters(name: str, course: Course, **others: int) -> dict[str, float]:
    """For `Along`."""
    own = {"size": course.size, "kernel": course.kernel, "before": course.axis.before}
    own |= {"first": course.first, "stop": course.first + course.length}
    steps = {f"step{number}": step for number, step in enumerate(course.steps)}
    return {f"{name}_{key}": value for key, value in (own | steps | others).items()}


class Site(NamedTuple):
    """A place in each array."""

    inputs: tuple[Pointer, ...]
    output: Pointer
    is_inside: Value
    """False where the border is None or constant, and the inputs stand in for a place outside the array."""


class Along:
    """One axis of a tile, in generated code. Its windows, and their cells, count from the tile's first."""

    def __init__(self, b: KernelBuilder, layout: Layout, name: str, tile: Value) -> None:
        self._b = b
        self._name = name
        self._border = layout.border
        self.size = self["size"]
        self.kernel = self["kernel"]
        self.steps = [self[f"step{number}"] for number in range(len(layout.inputs) + 1)]
        self._first = self["first"] + tile // self["period"] % self["tiles"] * self["side"]
        self.count = self["side"].min(self["stop"] - self._first)
        self.span = self.count + self.kernel - 1
        #: Where the tile's first cell lies in the array.
        self.start = self._first - self["before"]

    def __getitem__(self, key: str) -> Value:
        return self._b[f"{self._name}_{key}"]

    def read(self, site: Site, position: Value) -> Site:
        cell = self.start + position
        shown = shown_cell(self._b, self._border, cell, self.size)
        inputs = tuple(pointer + shown * step for pointer, step in zip(site.inputs, self.steps, strict=False))
        if self._border in (None, "constant"):
            return Site(inputs, site.output, site.is_inside & cell.within(self.size))
        return site._replace(inputs=inputs)

    def written(self, site: Site, window: Value) -> Site:
        return site._replace(output=site.output + (self._first + window) * self.steps[-1])

    def cells(self, window: Value) -> Value:
        """How many of a window's cells are not missing for lying outside."""
        start = self.start + window
        return self.kernel if self._border else (start + self.kernel).min(self.size) - start.max(0)


def tile_at(b: KernelBuilder, layout: Layout, tile: Value) -> tuple[Site, list[Along]]:
    """The site at a tile's place along the axes that only repeat, and its tiled axes."""
    arrays = len(layout.inputs)
    site = Site(tuple(b.arrays[:arrays]), b.arrays[arrays], b.constant(BOOL, 1))
    axes = [Along(b, layout, f"axis{number}", tile) for number in range(layout.axes)]
    for axis in axes[layout.tiled :]:
        site = axis.written(axis.read(site, b.word(0)), b.word(0))
    return site, axes[: layout.tiled]
