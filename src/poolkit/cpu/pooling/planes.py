"""Global pooling of planes that are each one run of memory.

Vectors run along the plane. Small planes go several at a time, so that one tree of shuffles folds the
lanes of all of them.
"""

import math
from dataclasses import dataclass

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.tensor import Dims, strides_of
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import I32, Value, join
from poolkit.cpu.pooling.layer import Frame, Layer, layer_parameters
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.problem import Pooling

_GROUP = 8
_LARGE_PLANE = 1024


@dataclass(frozen=True)
class Planes:
    layer: Layer
    lanes: int
    group: int
    packed: bool

    @property
    def name(self) -> str:
        return self.layer.name("planes")

    def build(self, b: KernelBuilder) -> None:
        frame, cells, zero = Frame(b, self.layer, self.packed), b["cells"], b.word(0)
        reducer, lanes = frame.reducer, self.lanes
        empty = reducer.identity(b, self.layer.total).splat(lanes)

        def load(plane: Pointer, start: Value) -> Value:
            stored = (plane + start * self.layer.element.size).load(self.layer.element.stored, lanes)
            return reducer.lift(b, stored, self.layer.total, lambda: b.iota(lanes) + start.to(I32))

        for n, index in b.items(b["groups"]):
            c = (index * self.group).min(b["channels"] - self.group)
            planes = [tiles.address(b, "src", 0, n=n, c=c + i) for i in range(self.group)]
            # The last vector ends with the plane; its lanes that the others cover are dropped.
            tail, body = cells - lanes, (cells - 1) // lanes * lanes
            fresh = b.iota(lanes) >= (body - tail).to(I32)
            totals = [b.variable(fresh.select(load(plane, tail), empty)) for plane in planes]
            if lanes * self.layer.total.size > b.target.vector_bytes and reducer.order_matters:
                # Summing by stretches keeps the rounding error of a large plane small.
                for stretch in b.range(0, body, b["stretch"]):
                    part = b.variable(empty)
                    for start in b.range(stretch, (stretch + b["stretch"]).min(body), lanes):
                        part.set(reducer.combine(b, part.get(), load(planes[0], start)))
                    totals[0].set(reducer.combine(b, totals[0].get(), part.get()))
            else:
                for start in b.range(0, body, lanes):
                    for total, plane in zip(totals, planes, strict=True):
                        total.set(reducer.combine(b, total.get(), load(plane, start)))
            at = {"n": n, "c": c, "h": zero, "w": zero}
            folded = self._fold_lanes(frame, join([total.get() for total in totals]))
            frame.write(folded, cells, cells, at, frame.channel_lanes(self.group), zero)
        reducer.conclude(b)

    def _fold_lanes(self, frame: Frame, totals: Value) -> Value:
        while totals.lanes > self.group:
            half = totals.lanes // self.group // 2
            low, high = ([i for i in range(totals.lanes) if i // half % 2 == side] for side in (0, 1))
            totals = frame.reducer.combine(frame.b, totals.pick(low), totals.pick(high))
        return totals


def applies(problem: Pooling) -> bool:
    stride, size = strides_of(problem.src), problem.src.dtype.itemsize
    height, width = problem.rows.size, problem.columns.size
    return (
        problem.is_global
        and (width == 1 or stride.w == size)
        and (height == 1 or stride.h == width * size)
        and height * width > 1
        and problem.rows.dilation == problem.columns.dilation == 1
    )


def plan(problem: Pooling, corner: Dims, box: Dims, target: Target, cost: int) -> Plan:
    layer, cells = Layer.of(problem, False, problem.rows.size), problem.taps
    large = cells >= _LARGE_PLANE
    lanes = min(
        floor_power_of_two(cells), max(target.vector_bytes // layer.total.size, 1) * (4 if large else 1)
    )
    group = 1 if large else min(floor_power_of_two(box.c), _GROUP)
    packed = all(strides_of(t).c == t.dtype.itemsize for t in problem.outputs)
    groups = ceil_div(box.c, group)
    parameters = {
        **layer_parameters(problem, corner),
        "cells": cells,
        "stretch": (math.isqrt(cells // lanes) + 1) * lanes,
        "channels": box.c,
        "groups": groups,
    }
    return Plan(Planes(layer, lanes, group, packed), parameters, box.n * groups, cost)
