"""The backward pass of a maximum: clear a band of the result, and follow the indices into it."""

import math
from dataclasses import dataclass

from poolkit.core.integers import ceil_div
from poolkit.core.sizes import least, most, where
from poolkit.core.tensor import sizes_of
from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import F64, I64, U8, Type, Value
from poolkit.cpu.pooling.shared.axes import covering, covering_parameters, most_covering
from poolkit.cpu.pooling.shared.layer import FEW_CHANNELS
from poolkit.cpu.reducers.base import LONGEST_CHAIN
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.problem import Pooling, PoolingBackward

_BAND_BYTES = 16 << 10
#: Neighbouring windows often share their maximum, and adding to it twice in a row waits on the store.
_STREAMS = 8


@dataclass(frozen=True)
class Routing:
    """An item is a few whole planes, or a band of one along its outermost axis."""

    element: Element
    channels: int | None
    total: Type
    """What adds up the gradients of a cell. If it is wider than the result, the canvas is in scratch."""

    @property
    def name(self) -> str:
        return f"max_pool_{self.element.name}_backward"

    def build(self, b: KernelBuilder) -> None:
        element, channels = self.element, self.channels or b["channels"]
        narrow = element.size < self.total.size
        for group, band in b.items(b["bands"]):
            first_plane = group * b["group"]
            planes = b["group"].min(b["planes"] - first_plane)
            top = (band * b["band"] - b["shift"]).max(0)
            bottom = ((band + 1) * b["band"] - b["shift"]).min(b["size"])
            first, cells = top * b["inner_cells"], (bottom - top) * b["inner_cells"]
            result = b.arrays[2] + (first_plane * b["cells"] + first) * channels * element.size
            canvas, count = b.scratch if narrow else result, planes * cells * channels
            canvas.fill(b.constant(U8, 0), count * self.total.size)
            low, high = covering(b, "outer", top)[0], covering(b, "outer", bottom - 1)[1]
            for plane in b.range(0, planes):
                start = (first_plane + plane) * b["windows"] + low * b["inner_windows"]
                own = canvas + plane * cells * channels * self.total.size
                self._follow(b, own, first, cells, start, (high - low).max(0) * b["inner_windows"])
            if narrow:
                for at, lanes in b.cover(count, 16):
                    total = (canvas + at * self.total.size).load(self.total, lanes)
                    (result + at * element.size).store(element.narrow(b, total.to(element.real)))

    def _follow(
        self, b: KernelBuilder, canvas: Pointer, first: Value, cells: Value, start: Value, windows: Value
    ) -> None:
        """Add the gradients of so many windows to a canvas that holds ``cells`` from the ``first``."""
        element, channels = self.element, self.channels or b["channels"]

        def add(places: list[tuple[Value, Index]]) -> None:
            """All is loaded first, since a load may wait until it knows where the stores before it go."""
            elements = [window * channels + c for window, c in places]
            targets = [(b.arrays[1] + at * 8).load(I64) - first for at in elements]
            terms = [element.widen(b, element.load(b.arrays[0] + at * element.size)) for at in elements]
            for (_, c), cell, term in zip(places, targets, terms, strict=True):
                with b.when(cell.within(cells)):
                    (canvas + (cell * channels + c) * self.total.size).accumulate(term.to(self.total))

        if not self.channels:
            for window in b.range(start, start + windows):
                for c, count in b.cover(b["channels"], _STREAMS):
                    add([(window, c + i) for i in range(count)])
            return
        streams = _STREAMS // self.channels
        share = windows // streams
        for window in b.range(start, start + share):
            add([(share * stream + window, c) for stream in range(streams) for c in range(self.channels)])
        for window in b.range(start + share * streams, start + windows):
            add([(window, c) for c in range(self.channels)])


def plan(problem: PoolingBackward, layer: Pooling, target: Target) -> Plan:
    element = Element(problem.dst.dtype)
    pile = math.prod(least(most_covering(axis), axis.out) for axis in layer.axes)
    total = F64 if pile > LONGEST_CHAIN else element.real
    outer, *inner = layer.axes
    channels = problem.pixel
    size = sizes_of(problem.dst)
    planes = size.n * size.c // channels
    inner_cells = math.prod(axis.size for axis in inner)
    inner_windows = math.prod(axis.out for axis in inner)
    line_bytes = inner_cells * channels * total.size
    # Bands start where windows do. A window that crosses into another band is followed in both.
    crossing = ceil_div(outer.extent, outer.stride) - (not outer.uneven)
    band = most(ceil_div(_BAND_BYTES, line_bytes * outer.stride), 16 * crossing) * outer.stride
    shift = where(band < outer.size, outer.before % outer.stride, 0)
    bands = ceil_div(outer.size + shift, band)
    group = most(_BAND_BYTES // (line_bytes * outer.size), 1)
    parameters = {
        **covering_parameters("outer", outer),
        "size": outer.size,
        "channels": channels,
        "planes": planes,
        "group": group,
        "band": band,
        "bands": bands,
        "shift": shift,
        "cells": outer.size * inner_cells,
        "windows": outer.out * inner_windows,
        "inner_cells": inner_cells,
        "inner_windows": inner_windows,
    }
    scratch = group * least(band, outer.size) * line_bytes if element.size < total.size else 0
    variant = Routing(element, int(channels) if channels <= FEW_CHANNELS else None, total)
    cost = problem.dst.nbytes + 32 * problem.src.size
    return Plan(variant, parameters, ceil_div(planes, group) * bands, cost, scratch)
