"""Global pooling of planes that are each one run of memory.

Vectors run along the plane. Small planes go several at a time, so that one tree of shuffles folds the
lanes of all of them.
"""

from dataclasses import dataclass

from poolkit.core.integers import ceil_div
from poolkit.core.selection import Schedule
from poolkit.core.sizes import where
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.runs import widest_within
from poolkit.cpu.codegen.values import I32, Value
from poolkit.cpu.pooling.shared.frame import Frame
from poolkit.cpu.pooling.shared.layer import Layer, Task, WindowKernel, are_packed, layer_parameters
from poolkit.cpu.reducers.state import State
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.canonical import is_still, is_whole

_GROUP = 8
_LARGE_PLANE = 1024


@dataclass(frozen=True)
class WholePlane(WindowKernel):
    lanes: int
    group: int
    packed: bool

    @property
    def name(self) -> str:
        return self.layer.name("whole_plane")

    def build(self, b: KernelBuilder) -> None:
        frame = Frame(b, self.layer, self.packed)
        zero = b.word(0)
        # With fewer planes than a group, each item does one of them as a whole group.
        is_grouped = b["planes"] >= self.group
        group = is_grouped.select(b.word(self.group), 1)
        step = is_grouped.select(b["src_d"], 0)
        for n, c, row, index in b.items(b["channels"], b["height"], b["groups"]):
            first = b["first_plane"] + (index * group).min(b["planes"] - group)
            at = {"n": n, "c": c, "h": b["first_row"] + row, "d": first, "w": zero}
            totals = self._totals(frame, at, step)
            with b.when(is_grouped):
                frame.write(totals, frame.taps, frame.divisor, at, frame.plane_lanes(self.group, "d"), zero)
            if self.group > 1:
                with b.when(~is_grouped, rare=True):
                    lanes = frame.plane_lanes(1, "d")
                    frame.write(totals.pick([0]), frame.taps, frame.divisor, at, lanes, zero)
        frame.reducer.conclude(b)

    def _totals(self, frame: Frame, at: dict[str, Value], step: Value) -> State:
        """Of a group of planes that lie ``step`` bytes apart."""
        b = frame.b
        zero = b.word(0)
        planes = [tiles.address(b, "src", **at) + step * i for i in range(self.group)]

        def read(start: Value) -> State:
            def position() -> Value:
                return frame.position(zero, b.iota(self.lanes) + start.to(I32), zero)

            def of_plane(i: int) -> State:
                address = planes[i] + start * self.layer.element.size
                number = at["d"] + step.ne(0).select(b.word(i), 0)
                return frame.read(address, self.lanes, self.layer.total, position, channel=number)

            return State.joined([*map(of_plane, range(self.group))])

        return self.reducer.fold_lanes(
            b, self.reducer.run(b, b.word(frame.taps), self.lanes, read), self.group
        )


def _supports(task: Task) -> bool:
    slices, rows, columns = task.problem.axes
    is_one_run = is_whole(columns) and is_still(rows) and is_still(slices)
    return is_one_run and task.adjacent == 1 and are_packed(task.problem.inputs, "w")


def _plan(task: Task) -> Plan:
    problem, target = task
    box = problem.box
    layer = Layer.of(task, 1, fixed=False)
    register = max(target.vector_bytes // layer.total.size, 1)
    if problem.taps >= _LARGE_PLANE:
        lanes = 4 * register
        group = 1
    else:
        lanes = widest_within(problem.taps, register, min(register, 16), min(register, 4))
        group = _GROUP
    groups = ceil_div(box.d, where(box.d >= group, group, 1))
    parameters = {
        **layer_parameters(problem),
        "channels": box.c,
        "first_row": problem.corner.h,
        "height": box.h,
        "first_plane": problem.corner.d,
        "planes": box.d,
        "groups": groups,
    }
    variant = WholePlane(layer, lanes, group, are_packed(problem.outputs, "d"))
    return Plan(variant, parameters, box.n * box.c * box.h * groups, task.work())


def _terms(task: Task) -> dict[str, float]:
    return task.terms(planes=task.problem.dst.size)


SCHEDULE = Schedule("whole_plane", _supports, _terms, _plan)
