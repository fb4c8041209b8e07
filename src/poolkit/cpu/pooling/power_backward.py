"""The backward pass of Lp pooling. Each cell gathers from the windows that cover it."""

import math
from dataclasses import dataclass

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.tensor import sizes_of
from poolkit.core.window import Window
from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.exponentials import exp2, log2, multiplied_out
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import I32, I64, Value, join
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.problem import PowerBackward
from poolkit.ops.pooling.reduction import Power

_AXES = ("slices", "rows", "columns")


@dataclass(frozen=True)
class Shares:
    element: Element
    power: Power
    windows: tuple[tuple[int, int], ...]
    """The kernel and stride of each of `_AXES`."""
    lanes: int
    along_channels: bool
    """Otherwise the lanes run along the row, and each fetches from its own window."""

    @property
    def name(self) -> str:
        return f"lp_pool_{self.element.name}_backward_gather"

    def build(self, b: KernelBuilder) -> None:
        for plane, d, h in b.items(b["slices_size"], b["rows_size"]):
            row = ((plane * b["slices_size"] + d) * b["rows_size"] + h) * b["columns_size"]
            if self.along_channels:
                for w in b.range(0, b["columns_size"]):
                    for c in b.sweep(b["pixel"], self.lanes):
                        self._cells(b, plane, (d, h, w), c, (row + w) * b["pixel"] + c)
            else:
                for w in b.sweep(b["columns_size"], self.lanes):
                    self._cells(b, plane, (d, h, w.to(I32) + b.iota(self.lanes)), b.word(0), row + w)

    def _covering(self, b: KernelBuilder, axis: int, cell: Value) -> tuple[Value, Value]:
        (kernel, stride), name = self.windows[axis], _AXES[axis]
        padded = cell + b[f"{name}_before"].to(cell.type)
        stop = (padded // stride + 1).min(b[f"{name}_out"].to(cell.type))
        return (padded - kernel + stride).max(0) // stride, stop

    def _load(self, b: KernelBuilder, array: int, at: Value) -> Value:
        """Adjacent elements from a scalar ``at``, or one for each of its lanes."""
        element, lanes = self.element, self.lanes // at.lanes
        parts = [
            (b.arrays[array] + at.lane(i) * element.size).load(element.stored, lanes) for i in range(at.lanes)
        ]
        return element.widen(b, join(parts))

    def _cells(self, b: KernelBuilder, plane: Value, cell: tuple[Value, ...], c: Value, at: Value) -> None:
        x, (first, stop) = self._load(b, 2, at), self._covering(b, 2, cell[2])
        total = b.variable(b.constant(x.type, 0, self.lanes))
        for d in b.range(*self._covering(b, 0, cell[0])):
            for h in b.range(*self._covering(b, 1, cell[1])):
                row = ((plane * b["slices_out"] + d) * b["rows_out"] + h) * b["columns_out"]
                for turn in b.repeat(ceil_div(*self.windows[2]), unroll=1):
                    w = first + turn.to(first.type)
                    window = row + w.min(b["columns_out"].to(w.type) - 1).to(I64)
                    window = window * b["pixel"] + c if self.along_channels else window
                    grad, y = self._load(b, 0, window), self._load(b, 1, window)
                    term = y.ne(0).select(grad * self._share(abs(x / y)), 0)
                    total.set(total + (w < stop).select(term, 0))
        result = (
            total.get() if self.power.is_odd else (x < 0).select(-total, x.eq(0).select(total * 0, total))
        )
        (b.arrays[3] + at * self.element.size).store(self.element.narrow(b, result))

    def _share(self, ratio: Value) -> Value:
        if self.power.whole:
            return multiplied_out(ratio, self.power.whole - 1)
        share = exp2(log2(ratio) * (self.power.value - 1))
        return (ratio > 0).select(share, ratio.eq(0).select(0 if self.power.value > 1 else math.inf, ratio))


def plans(problem: PowerBackward, region: Window, target: Target) -> list[Plan]:
    layer, size, element = problem.forward, sizes_of(problem.dst), Element(problem.dst.dtype)
    axes, along_channels = (layer.slices, layer.rows, layer.columns), problem.pixel > 1
    lanes = min(
        floor_power_of_two(size.c if along_channels else size.w), target.vector_bytes // element.real.size
    )
    parameters = {
        f"{name}_{key}": getattr(axis, key)
        for name, axis in zip(_AXES, axes, strict=True)
        for key in ("size", "out", "before")
    }
    variant = Shares(element, problem.power, tuple((a.kernel, a.stride) for a in axes), lanes, along_channels)
    cost = 8 * problem.dst.nbytes * math.prod(ceil_div(axis.kernel, axis.stride) for axis in axes)
    return [
        Plan(
            variant, parameters | {"pixel": problem.pixel}, problem.dst.size // (size.w * problem.pixel), cost
        )
    ]
