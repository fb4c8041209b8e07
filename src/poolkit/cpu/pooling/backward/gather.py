"""The backward pass of Lp pooling. Each cell gathers from the windows that cover it."""

import math
from dataclasses import dataclass

from poolkit.core.integers import ceil_div
from poolkit.core.tensor import sizes_of
from poolkit.core.window import Window
from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.exponentials import exp2, log2, multiplied_out
from poolkit.cpu.codegen.runs import widest_within
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import F64, I32, I64, Value, join
from poolkit.cpu.pooling.shared.axes import AXES, axis_parameters, most_covering
from poolkit.cpu.reducers.base import LONGEST_CHAIN
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.problem import PowerBackward
from poolkit.ops.pooling.reduction import Power


@dataclass(frozen=True)
class Shares:
    element: Element
    power: Power
    windows: tuple[tuple[int, int], ...]
    """The kernel and stride of each of `AXES`."""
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
        (kernel, stride), name = self.windows[axis], AXES[axis]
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
        is_long = math.prod(ceil_div(*window) for window in self.windows) > LONGEST_CHAIN
        total = b.variable(b.constant(F64 if is_long else x.type, 0, self.lanes))
        for d in b.range(*self._covering(b, 0, cell[0])):
            for h in b.range(*self._covering(b, 1, cell[1])):
                row = ((plane * b["slices_out"] + d) * b["rows_out"] + h) * b["columns_out"]
                for turn in b.repeat(ceil_div(*self.windows[2]), unroll=1):
                    w = first + turn.to(first.type)
                    window = row + w.min(b["columns_out"].to(w.type) - 1).to(I64)
                    window = window * b["pixel"] + c if self.along_channels else window
                    grad, y = self._load(b, 0, window), self._load(b, 1, window)
                    term = y.ne(0).select(grad * self._share(abs(x / y)), 0)
                    total.set(total + (w < stop).select(term, 0).to(total.type))
        result = total.to(x.type)
        if not self.power.is_odd:
            result = (x < 0).select(-result, x.eq(0).select(result * 0, result))
        (b.arrays[3] + at * self.element.size).store(self.element.narrow(b, result))

    def _share(self, ratio: Value) -> Value:
        if self.power.whole:
            return multiplied_out(ratio, self.power.whole - 1)
        share = exp2(log2(ratio) * (self.power.value - 1))
        return (ratio > 0).select(share, ratio.eq(0).select(0 if self.power.value > 1 else math.inf, ratio))


def plans(problem: PowerBackward, region: Window, target: Target) -> list[Plan]:
    layer = problem.forward
    size = sizes_of(problem.dst)
    element = Element(problem.dst.dtype)
    axes = layer.slices, layer.rows, layer.columns
    along_channels = bool(problem.pixel > 1)
    register = max(target.vector_bytes // element.real.size, 1)
    lanes = widest_within(size.c if along_channels else size.w, register, min(register, 4), 2)
    variant = Shares(element, problem.power, tuple((a.kernel, a.stride) for a in axes), lanes, along_channels)
    parameters = axis_parameters(layer, axes) | {"pixel": problem.pixel}
    cost = 8 * problem.dst.nbytes * math.prod(map(most_covering, axes))
    return [Plan(variant, parameters, problem.dst.size // (size.w * problem.pixel), cost)]
