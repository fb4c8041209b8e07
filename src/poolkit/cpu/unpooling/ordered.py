"""Unpooling for any indices, strides and part of the output, one value at a time in row-major order."""

from collections.abc import Iterator
from dataclasses import dataclass

from poolkit.core.tensor import Dims
from poolkit.core.window import Window, image_box
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.values import I64, Type, Value
from poolkit.cpu.runtime.job import Plan
from poolkit.cpu.runtime.status import INVALID
from poolkit.cpu.unpooling.task import Task, name_operands, unravel, window_cell

#: The cost of an element, next to that in the quick schedules.
_SLOWER = 8


@dataclass(frozen=True)
class Ordered:
    """A work item is a set of inputs whose indices can collide."""

    cell: Type
    index: Type
    space: str
    axes: str
    channels_last: bool
    """Of the layout, which sets the order of the input and of ``"item"`` indices."""

    @property
    def name(self) -> str:
        return f"max_unpool_b{self.cell.bits}_ordered"

    @property
    def order(self) -> str:
        return f"n{self.axes}c" if self.channels_last else f"nc{self.axes}"

    def build(self, b: KernelBuilder) -> None:
        name_operands(b)
        shared = {"tensor": "nc", "item": "c"}.get(self.space, "")
        for n, c in b.items(b["planes"]):
            inputs = {axis: (b.word(0), b[f"out_{axis}"]) for axis in self.axes}
            outputs = {axis: (b[f"first_{axis}"], b[f"last_{axis}"]) for axis in self.order}
            for axis, own in (("n", n + b["first_n"]), ("c", c + b["first_c"])):
                inputs[axis] = (b.word(0), b[f"size_{axis}"])
                if axis not in shared:
                    inputs[axis] = outputs[axis] = (own, own + 1)
            for at in _nest(b, self.order, outputs):
                tiles.address(b, "dst", **at).store(b["fill"].to(self.cell))
            for at in _nest(b, self.order, inputs):
                index = tiles.address(b, "idx", **at).load(self.index).to(I64)
                cell, valid = self._decode(b, index, at)
                cell = at | cell
                b.result.set(b.result | valid.select(b.word(0), INVALID))
                for axis, (first, last) in outputs.items():
                    valid &= (cell[axis] - first).within(last - first)
                with b.when(valid):
                    tiles.address(b, "dst", **cell).store(tiles.address(b, "src", **at).load(self.cell))

    def _decode(self, b: KernelBuilder, index: Value, at: dict[str, Value]) -> tuple[dict[str, Value], Value]:
        if self.space == "window":
            return window_cell(b, index, at, self.axes)
        axes = {"plane": self.axes, "item": self.order[1:], "tensor": f"nc{self.axes}"}[self.space]
        valid = index.within(b["count"])
        return unravel(b, valid.select(index, 0), axes, "size"), valid


def _nest(b: KernelBuilder, order: str, ranges: dict[str, tuple[Value, Value]]) -> Iterator[dict[str, Value]]:
    for value in b.range(*ranges[order[0]]):
        for inner in _nest(b, order[1:], ranges) if order[1:] else [{}]:
            yield {order[0]: value, **inner}


def plan(task: Task, region: Window) -> Plan:
    problem = task.layer
    corner, box = image_box(region, problem.dst)
    items, planes = {"tensor": (1, 1), "item": (box.n, 1)}.get(problem.space, (box.n, box.c))
    parameters = task.parameters() | {"planes": planes}
    for name, first, length in zip(Dims._fields, corner, box, strict=True):
        parameters |= {f"first_{name}": first, f"last_{name}": first + length}
    axes, channels_last = "dhw"[-len(problem.axes) :], (problem.src.layout or "").endswith("C")
    variant = Ordered(*task.types, problem.space, axes, channels_last)
    return Plan(variant, parameters, items * planes, _SLOWER * task.cost)
