"""A reducer applied to the taps of a bin, apart from any schedule."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

from poolkit.core.sizes import most
from poolkit.core.tensor import sides_of
from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import F32, F64, I32, Type, Value
from poolkit.cpu.reducers import base
from poolkit.cpu.reducers.argmax import OrderedExtreme
from poolkit.cpu.reducers.base import STRETCH, Reducer
from poolkit.cpu.reducers.extreme import Extreme, extreme
from poolkit.cpu.reducers.results import Results
from poolkit.cpu.reducers.state import Running, State, Types
from poolkit.cpu.reducers.sum import FloatSum, IntegerSum
from poolkit.cpu.reducers.weighted import GreatestTerm, WeightedMean, first_best
from poolkit.cpu.roi.boxes import Box, Point
from poolkit.cpu.roi.footprints import NO_LABEL, Footprint, Tap
from poolkit.cpu.roi.samples import Merged, footprint_of
from poolkit.ops.pooling.problem import MAX_INDEXED_CELLS
from poolkit.ops.roi.problem import RoiAlign, RoiProblem

T = TypeVar("T")


@dataclass(frozen=True)
class Bins:
    reducer: Reducer
    footprint: Footprint
    types: Types
    """Of the reducer's state. With indices, its second field is a tap's label."""
    are_short: bool = False
    """Whether no loop over a bin's taps is longer than a `STRETCH`."""

    @property
    def element(self) -> Element:
        return self.reducer.element

    @property
    def name(self) -> str:
        return f"roi_{self.reducer.name}"

    @property
    def outputs(self) -> list[Type]:
        """The stored result, and any indices."""
        return [self.element.stored, I32][: len(self.types)]

    @property
    def is_separable(self) -> bool:
        """Whether it may take the taps down each column, and then `merge` the columns."""
        return isinstance(self.footprint, Merged) or isinstance(self.reducer, Extreme)

    @property
    def by_lines(self) -> bool:
        """Whether each line of a bin has a total of its own, which loses fewer bits."""
        is_wide = isinstance(self.reducer, WeightedMean) and self.element.size == 2
        return self.reducer.order_matters or is_wide

    @property
    def _holds_keys(self) -> bool:
        """Whether a cell's state is as small as the cell, so that scratch can hold it in the cell's place."""
        return self.types == (self.element.stored,)

    def prepare(self, b: KernelBuilder, stored: Value) -> Value:
        """Work that can be done on a cell once, however many bins read it. The type stays."""
        return self.reducer.lift(b, base.Cells(stored), self.types)[0] if self._holds_keys else stored

    def _lift(self, b: KernelBuilder, stored: Value, label: Value) -> State:
        return self.reducer.lift(b, base.Cells(stored, lambda: label), self.types)

    def start(self, b: KernelBuilder, box: Box, at: Point, lanes: int) -> Running:
        """The state before any tap, for the part of a bin along the axes that ``at`` has."""
        reducer, stored = self.reducer, self.element.stored
        if isinstance(reducer, OrderedExtreme):
            state = self._lift(b, b.constant(stored, reducer.worst), b.word(NO_LABEL))
        elif reducer.op == "avg":
            state = State.of(b.constant(self.types[0], 0))  # An empty bin gives 0, and not the identity -0.
        else:
            state = reducer.identity(b, self.types)
        if reducer.op == "max":
            has_blank, label = self.footprint.blank(b, box, at)
            state = self._lift(b, b["zero_in"].to(stored), label).where(has_blank, state)
        return Running(b, state.splat(lanes))

    def take(self, b: KernelBuilder, total: Running, prepared: Value, tap: Tap) -> None:
        term = State.of(prepared) if self._holds_keys else self._lift(b, prepared, tap.label)
        if self.reducer.needs_order:
            total.set(self.reducer.combine(b, term, total.get()))  # Whole cells come last to first.
        else:
            self.merge(b, total, term, tap.weight)

    def merge(self, b: KernelBuilder, total: Running, state: State, weight: Value | None = None) -> None:
        if weight is None:
            self.reducer.add(b, total, state)
        else:
            total.set(self.reducer.combine_weighted(b, total.get(), state, weight))

    def merge_column(self, b: KernelBuilder, total: Running, column: State, tap: Tap) -> None:
        """Columns do not come in the order of their cells, so their labels must settle a tie."""
        if isinstance(self.reducer, OrderedExtreme):
            total.set(first_best(total.get(), self.reducer.moved(column, tap.label)))
        else:
            self.merge(b, total, column, tap.weight)

    @property
    def _may_drift(self) -> bool:
        return self.reducer.order_matters and self.types == (F32,) and not self.are_short

    def for_box(self, b: KernelBuilder, box: Box) -> Iterator["Bins"]:
        """The one that suits a box. Counting taps takes a tenth of the time, which short bins can save."""
        are_short = self._may_drift and self.footprint.has_short_bins(b, box, STRETCH)
        if isinstance(are_short, bool):
            yield replace(self, are_short=are_short)
            return
        with b.when(are_short):
            yield replace(self, are_short=True)
        with b.when(~are_short):
            yield self

    def steadily(self, b: KernelBuilder, steps: Iterable[T], *totals: Running) -> Iterator[T]:
        """The steps of a loop that adds to some totals. Float32 sums pass each stretch on to float64 ones."""
        if not self._may_drift:
            yield from steps
            return
        count = b.variable(0)
        # Most loops are short, and these cost nothing until the first stretch ends.
        earlier = [b.variable(Value(b, "undef", F64, total.get().lanes)) for total in totals]
        for step in steps:
            yield step
            count.set(count + 1)
            with b.when((count % STRETCH).eq(0), rare=True):
                for total, wide in zip(totals, earlier, strict=True):
                    wide.set(count.eq(STRETCH).select(0, wide) + total.get()[0].to(F64))
                    total.set(State.of(b.constant(F32, 0)))
        with b.when(count >= STRETCH, rare=True):
            for total, wide in zip(totals, earlier, strict=True):
                total.set(State.of((wide + total.get()[0].to(F64)).to(F32)))

    def reduce(
        self, b: KernelBuilder, box: Box, at: Point, lanes: int, read: Callable[[Point], Value]
    ) -> State:
        """Take all the taps of a bin. ``read`` gives a prepared cell."""
        footprint = self.footprint
        total = self.start(b, box, at, lanes)
        if isinstance(footprint, Merged):
            # This goes by columns, as the schedule of lines must, so that both give the same bits.
            for (column,) in self.steadily(b, footprint.along(b, box, "w", at["w"]), total):
                line = self.start(b, box, at, lanes)
                for (tap,) in self.steadily(b, footprint.groups(b, box, footprint.outer(at)), line):
                    self.take(b, line, read(tap.cell | column.cell), tap)
                self.merge_column(b, total, line.get(), column)
            return total.get()
        for taps in self.steadily(b, footprint.lines(b, box, at), total):
            line = self.start(b, box, at, lanes) if self.by_lines else total
            for tap in self.steadily(b, taps, line):
                self.take(b, line, read(tap.cell), tap)
            if self.by_lines:
                self.merge(b, total, line.get())
        return total.get()

    def finish(self, b: KernelBuilder, total: State, box: Box, at: Point) -> list[Value]:
        """The bin's `outputs`. An empty bin has the index -1."""
        count = self.footprint.count(b, box, at)
        result, *indices = self.reducer.finish(b, total, count, count.max(1))
        return [result, *(index.max(-1) for index in indices)]


def bins_of(problem: RoiProblem, target: Target) -> list[Bins]:
    """The first does the work, and may hand over to the next."""
    reducer = _reducer(problem, target)
    # The sums of small maps are as wide as those of middling ones, so that both share a kernel.
    cells = MAX_INDEXED_CELLS if target.general else most(math.prod(sides_of(problem.src)), 257)
    exact = Bins(reducer, footprint_of(problem), reducer.types(cells))
    quick = reducer.quick(target)
    return [replace(exact, reducer=quick), exact] if quick else [exact]


def _reducer(problem: RoiProblem, target: Target) -> Reducer:
    element = Element(problem.src.dtype)
    samples = isinstance(problem, RoiAlign)
    requantises = not samples and bool(problem.rescale.changes)
    results = Results(element, element, "" if element.is_float else problem.info.convention.ties, requantises)
    if isinstance(problem, RoiAlign):
        is_mean = problem.info.mode == "avg"
        return WeightedMean(results, "avg") if is_mean else GreatestTerm(results, "max", problem.has_indices)
    if problem.info.position_sensitive:
        # One number at a time, float64 costs less than stretches of float32 do.
        real = F64 if element.size == 4 and problem.planes_each > 1 and not target.is_32_bit else element.real
        return FloatSum(results, "avg", real) if element.is_float else IntegerSum(results, "avg")
    return OrderedExtreme(results, "max") if problem.has_indices else extreme(results, "max", target, 0)
