"""Plans ``walk.cl``, for the schedules that take windows over any number of axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from poolkit.core.integers import ceil_div
from poolkit.core.sizes import gcd, where
from poolkit.gpu.common.planning import PACKET, Defines, packet_lanes
from poolkit.gpu.pooling.shared import axes
from poolkit.gpu.pooling.shared.task import Task
from poolkit.ops.pooling import canonical
from poolkit.ops.pooling.canonical import Course
from poolkit.ops.pooling.geometry import UNIT


@dataclass(frozen=True)
class Walk:
    task: Task
    courses: Sequence[Course]
    """In the order of memory."""
    channels_last: bool
    reduced: Sequence[int]
    """The axes that have windows, in the order in which a window's taps are numbered."""
    tapped: Sequence[int]
    """Those of them that this launch reduces."""
    across: int
    """The one of those along which a window's lines run."""
    stretch: int = 1
    """The neighbouring windows along it that make one item."""

    @classmethod
    def of(cls, task: Task, long_rows: bool = False) -> "Walk":
        layer = task.stated
        if layer.placement.blocks:
            # A lone line shares the kernel of many.
            return cls.over(task, canonical.as_grid(layer.axes, layer.inputs + layer.outputs, least_outer=1))
        assert task.image
        channels_last = task.image.channels_last
        item, channel, *pooled = canonical.image_courses(layer, task.region, long_rows)
        pooled = pooled[-len(layer.axes) :]
        courses = (item, *pooled, channel) if channels_last else (item, channel, *pooled)
        reduced = [a + 2 - channels_last for a in range(len(pooled))]
        return cls(task, courses, channels_last, reduced, reduced, reduced[-1])

    @classmethod
    def over(cls, task: Task, grid: canonical.Grid) -> "Walk":
        channels_last = bool(grid.channel.size > 1)
        courses = grid.courses if channels_last else grid.courses[:-1]
        column = len(grid.outer)
        reduced = [a for a in grid.row_major if a == column or not canonical.is_still(courses[a].axis)]
        return cls(task, courses, channels_last, reduced, reduced, column)

    @property
    def kernel(self) -> int:
        """The taps in a line."""
        return self.courses[self.across].kernel

    @property
    def lines(self) -> int:
        return math.prod(self.courses[a].kernel for a in self.tapped if a != self.across)

    @property
    def has_dense_lines(self) -> bool:
        """Whether the taps of a line can be loaded in packets."""
        layer = self.task.layer
        course = self.courses[self.across]
        if self.channels_last or len(layer.inputs) > 1 or layer.placement.border or course.axis.dilation > 1:
            return False
        return bool((course.steps[0] == layer.src.dtype.itemsize) | (course.size == 1))

    def aligned_cells(self) -> int:
        """The cells in the widest packet that every line of every window starts and ends on."""
        axis = self.courses[self.across].axis
        itemsize = self.task.layer.src.dtype.itemsize
        if not self.has_dense_lines:
            return 1
        others = [course for a, course in enumerate(self.courses) if a != self.across]
        ends = [n * itemsize for n in (axis.kernel, axis.stride, axis.before, axis.size)]
        aligned = gcd(self.task.setting.alignments[0], *_steps(others, 0), *ends) // itemsize
        return where(axis.size % axis.out == 0, aligned, 1) if self.task.layer.placement.adaptive else aligned

    def channel_lanes(self, in_region: bool = True) -> int:
        """The most channels that can be loaded and stored at once. Indices may take several packets."""
        layer = self.task.layer
        if not self.channels_last or len(layer.inputs) > 1:
            return 1
        *others, channel = self.courses
        lanes = gcd(channel.first, channel.length, channel.size) if in_region else channel.size
        lanes = gcd(lanes, packet_lanes(self.task.setting, layer.src.dtype.itemsize))
        for number, tensor in enumerate(layer.inputs + layer.outputs):
            itemsize = tensor.dtype.itemsize
            packet = gcd(self.task.setting.alignments[number], *_steps(others, number))
            widest = where((number == 2) & (packet == PACKET), PACKET, packet // itemsize)
            lanes = gcd(lanes, where(channel.steps[number] == itemsize, widest, 1))
        return int(lanes)

    def _steps_and_boxes(self, lanes: int) -> list[tuple[int, int]]:
        """For each axis, the outputs in an item, and the number of items."""
        steps = [1] * (len(self.courses) - 1) + [lanes]
        steps[self.across] = self.stretch
        boxes = (
            ceil_div(c.first % step + c.length, step) for c, step in zip(self.courses, steps, strict=True)
        )
        return [*zip(steps, boxes, strict=True)]

    def items(self, lanes: int) -> int:
        return math.prod(box for _, box in self._steps_and_boxes(lanes))

    def defines(self, lanes: int, fixed_window: bool, short_places: bool = False) -> Defines:
        """What a kernel needs of the reducer and of ``walk.cl``."""
        task = self.task
        layer = task.stated
        defines = Defines(task.problem, task.setting, (*task.operands, "WORKSPACE"))
        task.reducer.define(defines, lanes, short_places)
        walked = []
        for a, (step, box) in enumerate(self._steps_and_boxes(lanes)):
            course = self.courses[a]
            axis = course.axis if a in self.reduced else UNIT
            if a in self.reduced and layer.placement.adaptive and defines.any_size:
                axis = replace(axis, uneven=True)
            walked.append(axis)
            with defines.compiled_in(a not in self.reduced):
                axes.define_axis(defines, f"AXIS{a}", axis, layer.reduction.counts_padding, fixed_window)
            with defines.compiled_in(type(step) is int and (fixed_window or a != self.across or step == 1)):
                defines.sized(**{f"AXIS{a}_STEP": step})
            with defines.compiled_in(not course.first):
                defines.sized(**{f"AXIS{a}_FIRST": course.first and course.first // step * step})
            defines.divisor(**{f"AXIS{a}_BOX": box})
            defines.fixed(
                **{f"AXIS{a}_IS_REDUCED": a in self.reduced, f"AXIS{a}_IS_TAPPED": a in self.tapped}
            )
            self._define_steps(defines, a)

        defines.fixed(**{"ALONG(what)": _one_of("a", [f"AXIS{a}_##what" for a in range(len(walked))])})
        defines.fixed(**{"REDUCED_AXIS(i)": _one_of("i", [str(a) for a in reversed(self.reduced)])})
        defines.fixed(AXES=len(walked), REDUCED_AXES=len(self.reduced), ACROSS=self.across)
        defines.fixed(CHANNELS_LAST=self.channels_last)
        with defines.compiled_in(fixed_window):
            defines.sized(LINES=self.lines)
        defines.offsets(ITEMS=self.items(lanes))
        axes.define_edges(defines, layer, walked)
        axes.define_divisor(defines, layer, task.follows_size)
        if layer.has_indices:
            defines.fixed(
                INDICES=layer.outputs[1].dtype.itemsize, WINDOW_INDICES=layer.epilogue.indices == "window"
            )
        defines.files.append("pooling/shared/walk.cl")
        return defines

    def _define_steps(self, defines: Defines, a: int) -> None:
        layer = self.task.layer
        course = self.courses[a]
        names = ("SRC", "SKIPPED")[: len(layer.inputs)] + ("DST", "IDX")[: len(layer.outputs)]
        steps = dict(zip(names, course.steps, strict=True))
        if layer.has_indices:
            steps["NUMBER"] = course.rank
        defines.offsets(**{f"AXIS{a}_{name}": step for name, step in steps.items()})
        defines.fixed(**{f"AXIS{a}_{name}": 0 for name in ("SKIPPED", "IDX") if name not in steps})


def _steps(courses: Sequence[Course], tensor: int) -> list[int]:
    """Those that move: an axis of one place may have any stride."""
    return [course.steps[tensor] * ((course.out if tensor else course.size) > 1) for course in courses]


def _one_of(variable: str, values: Sequence[str]) -> str:
    """The text that picks a value by its number."""
    tests = "".join(f"{variable} == {number} ? {value} : " for number, value in enumerate(values[:-1]))
    return f"({tests}{values[-1]})"
