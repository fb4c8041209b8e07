"""Global pooling of planes that are each one run of memory.

Vectors run along the plane. Small planes go several at a time, so that one tree of shuffles folds the
lanes of all of them.
"""

import math
from dataclasses import dataclass
from functools import partial

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.tensor import strides_of
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import KernelBuilder, Pointer
from poolkit.cpu.codegen.shuffles import folded
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import I32, Value
from poolkit.cpu.pooling.layer import Frame, Layer, layer_parameters
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.canonical import Stacks, is_still, is_whole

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
            stored = self.layer.element.load(plane + start * self.layer.element.size, lanes)
            columns = b.iota(lanes) + start.to(I32)
            return reducer.lift(b, stored, self.layer.total, lambda: frame.position(zero, columns, zero))

        for n, c, row, index in b.items(b["channels"], b["height"], b["groups"]):
            first = b["first_plane"] + (index * self.group).min(b["planes"] - self.group)
            at = {"n": n, "c": c, "h": b["first_row"] + row, "d": first, "w": zero}
            planes = [tiles.address(b, "src", 0, **at) + b["src_d"] * i for i in range(self.group)]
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
            result = folded([total.get() for total in totals], partial(reducer.combine, b))
            frame.write(result, cells, cells, at, frame.plane_lanes(self.group, "d"), zero)
        reducer.conclude(b)


def applies(problem: Stacks) -> bool:
    columns, packed = problem.columns, strides_of(problem.src).w == problem.src.dtype.itemsize
    return (
        packed
        and is_whole(columns)
        and columns.size > 1
        and is_still(problem.rows)
        and is_still(problem.slices)
    )


def plan(problem: Stacks, target: Target, cost: int) -> Plan:
    layer, cells, box = Layer.of(problem, False, 1), problem.taps, problem.box
    large = cells >= _LARGE_PLANE
    lanes = min(
        floor_power_of_two(cells), max(target.vector_bytes // layer.total.size, 1) * (4 if large else 1)
    )
    group = 1 if large else min(floor_power_of_two(box.d), _GROUP)
    packed = all(strides_of(t).d == t.dtype.itemsize for t in problem.outputs)
    groups = ceil_div(box.d, group)
    parameters = {
        **layer_parameters(problem),
        "cells": cells,
        "stretch": (math.isqrt(cells // lanes) + 1) * lanes,
        "channels": box.c,
        "first_row": problem.corner.h,
        "height": box.h,
        "first_plane": problem.corner.d,
        "planes": box.d,
        "groups": groups,
    }
    return Plan(Planes(layer, lanes, group, packed), parameters, box.n * box.c * box.h * groups, cost)
