"""Small windows at stride 1 that keep the width, with each plane as one flat run.

Vectors go on from a row into the next, so they are full however narrow the plane is. The rows of a window are
loads a whole row apart. Its columns are shuffles of two neighbouring totals, less the lanes that come from
another row. A table in scratch has those masks, for each place in a row at which a vector can start.
"""

from dataclasses import dataclass

from poolkit.core.integers import ceil_div
from poolkit.core.tensor import sizes_of, strides_of
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.runs import has_masks
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import BOOL, I32, U32, Type, Value
from poolkit.cpu.pooling.layer import Frame, Layer, dense_channels, layer_parameters
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.pooling.canonical import Stacks, is_still

_TILE_BYTES = 32 << 10
#: A window's height and width together. Larger ones do better to share their rows.
_MOST_SIDES = 6
#: Shorter planes are mostly their own ends.
_LEAST_VECTORS = 12
_MASK_BYTES = 8


@dataclass(frozen=True)
class Ribbon:
    layer: Layer
    channels: int
    lanes: int
    offsets: tuple[int, ...]
    """Of a window's columns, in elements from its own place."""

    @property
    def name(self) -> str:
        return self.layer.name("ribbon")

    def build(self, b: KernelBuilder) -> None:
        frame = Frame(b, self.layer, True)
        self._write_masks(b)
        for n, c, stack, band in b.items(b["planes"], b["stack_parts"], b["band_parts"]):
            first, last = tiles.share(b, "band", band)
            for d in b.range(*tiles.share(b, "stack", stack)):
                _Band(self, frame, {"n": n, "c": c, "d": d, "h": first}, (last - first) * b["row"]).run()
        frame.reducer.conclude(b)

    def _write_masks(self, b: KernelBuilder) -> None:
        """All vectors in the middle of a long row are alike, so the table's row has only one of them."""
        row = b["entries"].to(U32)
        columns = b.variable(b.iota(self.lanes).to(U32))
        for shift in reversed(range(self.lanes.bit_length() - 1)):  # Vectors have no remainder.
            columns.set(columns.min(columns - (row << shift)))
        for entry in b.range(0, b["entries"]):
            for tap, offset in enumerate(self.offsets):
                self._slot(b, entry, tap).store(((columns + offset) < row).view(Type("u", self.lanes)))
            columns.set((columns + 1).min(columns + 1 - row))

    def _slot(self, b: KernelBuilder, entry: Value, tap: int) -> Pointer:
        return (b.scratch + entry * (len(self.offsets) * _MASK_BYTES)).pinned() + tap * _MASK_BYTES

    def masks(self, b: KernelBuilder, column: Value) -> list[Value | None]:
        """For each column of the windows from this element of a row, the lanes that are in their row."""
        entry = column.min(-self.offsets[0]).max(column - (b["row"] - b["entries"]))
        return [
            self._slot(b, entry, tap).load(Type("u", self.lanes)).view(BOOL) if offset else None
            for tap, offset in enumerate(self.offsets)
        ]


class _Band:
    """So many elements of the output, from the start of the row ``at``. A ``place`` counts from there."""

    def __init__(self, spec: Ribbon, frame: Frame, at: dict[str, Value], length: Value) -> None:
        b, height = frame.b, spec.layer.rows.kernel
        assert height
        self.spec, self.frame, self.b, self.at, self.length = spec, frame, b, at, length
        self.plane = tiles.address(b, "src", 0, n=at["n"], c=at["c"], d=at["d"])
        #: Where the rows of the first window start in the plane, or would.
        self.rows = [(frame.rows.start(at["h"]) + dy) * b["row"] for dy in range(height)]

    def run(self) -> None:
        b, lanes, lead = self.b, self.spec.lanes, self.spec.offsets[0]
        place, column, held = b.variable(0), b.variable(0), b.variable(self._down(b.word(lead), True))

        def step(masked: bool) -> None:
            ahead = self._down(place + (lead + lanes), masked)
            self._across(place.get(), column.get(), (held.get(), ahead), masked)
            moved = column + b["advance"]
            column.set((moved < b["row"]).select(moved, moved - b["row"]))
            held.set(ahead)
            place.set(place + lanes)

        # Between these places, every row of every window is in the plane, and so is all that is loaded.
        low = -self.rows[0]
        high = (b["cells"] - self.rows[-1] - (lead + lanes)).min(self.length) - lanes
        with b.loop() as end:
            with b.when((place >= low) & (place <= high)), b.loop() as inside:
                step(False)
                b.leave(inside, place > high)
            b.leave(end, place >= self.length)
            step(True)

    def _in_plane(self, row: Value, place: Value) -> Value:
        b = self.b
        return (b.iota(self.spec.lanes) + row.to(I32) + place.to(I32)).within(b["cells"].to(I32))

    def _down(self, place: Value, masked: bool) -> Value:
        """The totals of a vector of columns."""
        b, reducer, layer, terms = self.b, self.frame.reducer, self.spec.layer, []
        for row in self.rows:
            mask = self._in_plane(row, place) if masked else None
            address = self.plane.plus(row * layer.element.size, place * layer.element.size)
            stored = layer.element.load(address, self.spec.lanes, mask=mask)
            lifted = reducer.lift(b, stored, layer.total, lambda: b.word(0))
            terms.append(lifted if mask is None else mask.select(lifted, reducer.padding(b, layer.total, 1)))
        return reducer.fold(b, terms)

    def _across(self, place: Value, column: Value, totals: tuple[Value, Value], masked: bool) -> None:
        spec, b, frame, in_row, terms = self.spec, self.b, self.frame, self.spec.masks(self.b, column), []
        padding = frame.reducer.padding(b, spec.layer.total, frame.rows.kernel)
        for offset, mask in zip(spec.offsets, in_row, strict=True):
            first = offset - spec.offsets[0]
            term = totals[0].pick(range(first, first + spec.lanes), totals[1])
            terms.append(term if mask is None else mask.select(term, padding))
        divisor: Index = frame.taps
        if spec.layer.divisor_varies:
            in_plane = [self._in_plane(row, place) if masked else None for row in self.rows]
            divisor = _count(b, in_row) * _count(b, in_plane)
        axis = "c" if spec.channels > 1 else "w"
        wanted = b.iota(spec.lanes) < (self.length - place).min(spec.lanes).to(I32) if masked else None
        at = self.at | {axis: place + self.at.get(axis, 0)}
        lanes = frame.plane_lanes(spec.lanes, axis, wanted)
        frame.write(frame.reducer.fold(b, terms), frame.taps, divisor, at, lanes, at["h"])


def _count(b: KernelBuilder, masks: list[Value | None]) -> Value:
    """In how many of the masks each lane is set. None stands for all lanes."""
    total = b.constant(I32, sum(mask is None for mask in masks))
    for mask in masks:
        total = total if mask is None else mask.select(total + 1, total)
    return total


def _is_flat(problem: Stacks, row: int) -> bool:
    (slices, rows, columns), tensors = problem.axes, problem.inputs + problem.outputs
    return (
        is_still(slices)
        and rows.stride == columns.stride == 1
        and problem.box.w == columns.out == columns.size
        and all(strides_of(t).h == row * t.dtype.itemsize or sizes_of(t).h == 1 for t in tensors)
        and row * (rows.size + rows.out) < 2**30
    )


def _suits(problem: Stacks) -> bool:
    """A cell is lifted once for each row of a window, which is too dear for powers and 16-bit floats."""
    (_, rows, columns), element = problem.axes, Element(problem.src.dtype)
    is_dear = problem.reduction.power or (element.is_float and element.size == 2)
    return (
        1 < columns.kernel <= _MOST_SIDES - rows.kernel
        and not (is_dear and rows.kernel > 1)
        and not (problem.has_indices or problem.dilated)
        and not (problem.placement.border or problem.placement.adaptive)
        and not (problem.divisor_varies and problem.reduction.counts_padding)
    )


def plan(problem: Stacks, target: Target, cost: int) -> Plan | None:
    """None for a layer that does not fit. Floats add as in the separable schedule, so sizes may decide."""
    (_, rows, columns), corner, box = problem.axes, problem.corner, problem.box
    channels = dense_channels(problem)
    row = columns.size * channels
    if not (has_masks(target) and channels and _is_flat(problem, row) and _suits(problem)):
        return None
    layer = Layer.of(problem, True, rows.extent)
    lanes = target.vector_bytes // layer.total.size
    offsets = tuple((dx - columns.before) * channels for dx in range(columns.kernel))
    if lanes < max(offsets[-1] - offsets[0], 8) or row * rows.size < _LEAST_VECTORS * lanes:
        return None
    lines = ceil_div(_TILE_BYTES, row * layer.element.size)
    entries = min(row, lanes + offsets[-1] - offsets[0])
    bands, stacks = max(box.h // lines, 1), max(box.d // max(lines // box.h, 1), 1)
    parameters = {
        **layer_parameters(problem),
        **tiles.share_parameters("stack", corner.d, box.d, stacks),
        **tiles.share_parameters("band", corner.h, box.h, bands),
        "planes": box.c // channels,
        "row": row,
        "cells": row * rows.size,
        "entries": entries,
        "advance": lanes % row,
    }
    items, scratch = box.n * box.c // channels * stacks * bands, entries * len(offsets) * _MASK_BYTES
    return Plan(Ribbon(layer, channels, lanes, offsets), parameters, items, cost, scratch)
