"""The one protocol of reducers, for windows, blocks and boxes alike.

A reducer lifts cells into states, combines states in any grouping, and finishes a state into results.
A schedule decides only what to load and when.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import NamedTuple

from poolkit.cpu.codegen.builder import Index, KernelBuilder
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import F32, F64, I32, I64, Value
from poolkit.cpu.reducers.results import Results
from poolkit.cpu.reducers.state import Running, State, Types
from poolkit.cpu.runtime.status import IRREGULAR

#: The most terms that a loop adds one after the other in float32.
STRETCH = 16
#: The most such additions between a cell and its result. Each can err by 2e-8 of the terms' mean size.
LONGEST_CHAIN = 3 * STRETCH


class Cells(NamedTuple):
    """A vector of the input, with what a schedule knows about it."""

    stored: Value
    position: Callable[[], Value] | None = None
    """Writes the code for each lane's place in the order of its window, for a reducer that asks."""
    hidden: Value | None = None
    """The same lanes of a mask, which is not zero at the cells to skip."""
    channel: tuple[Value, Value | None] | None = None
    """For a prologue: the number of the first lane's channel or plane, and the mask that the load had."""


@dataclass(frozen=True)
class Reducer(ABC):
    """It is part of a kernel's variant, so it holds only plain data that does not follow from sizes."""

    results: Results
    op: str

    @property
    def element(self) -> Element:
        return self.results.element

    @property
    def name(self) -> str:
        return f"{self.op}_{self.element.name}"

    @property
    def idempotent(self) -> bool:
        """Whether taking a cell twice changes nothing."""
        return self.op in ("max", "min")

    @property
    def order_matters(self) -> bool:
        """Whether another grouping of the cells can round to another result."""
        return self.element.is_float and not self.idempotent

    @property
    def needs_order(self) -> bool:
        """Whether `combine` must get the earlier cells first. Such a reducer has no identity."""
        return False

    @property
    def subtracts(self) -> bool:
        """Whether subtracting a cell's fields from a state's takes the cell out again exactly."""
        return False

    @abstractmethod
    def types(self, cells: int) -> Types:
        """The narrowest state for so many cells. `State.to` turns it into that for more."""

    @abstractmethod
    def identity(self, b: KernelBuilder, types: Types) -> State:
        """The state of no cells, in scalars."""

    @abstractmethod
    def lift(self, b: KernelBuilder, cells: Cells, types: Types) -> State: ...

    @abstractmethod
    def combine(self, b: KernelBuilder, x: State, y: State) -> State: ...

    def combine_weighted(self, b: KernelBuilder, x: State, y: State, weight: Value) -> State:
        """As `combine`, with the first field of ``y`` multiplied by a weight."""
        return self.combine(b, x, State.of(y[0] * weight, *y[1:]))

    @abstractmethod
    def finish(self, b: KernelBuilder, total: State, cells: Index, divisor: Index) -> list[Value]:
        """The stored result, and then any others, such as its position.

        ``cells`` is how many went into the total, those from `padding` included.
        """

    def padding(self, b: KernelBuilder, types: Types, cells: Index) -> State:
        """The state of so many cells outside the input."""
        return self.identity(b, types)

    def lift_valid(self, b: KernelBuilder, cells: Cells, valid: Value, types: Types) -> State:
        """As `lift`, with the identity in the lanes that are not valid."""
        return self.lift(b, cells, types).where(valid, self.identity(b, types))

    @property
    def lifts_pairs(self) -> bool:
        """Whether `lift_pairs` needs no shuffle, and so is worth calling."""
        return False

    def lift_pairs(self, b: KernelBuilder, cells: Cells, types: Types) -> State:
        """The state of each two neighbouring lanes."""
        return self.halved(b, self.lift(b, cells, types))

    def in_order(self) -> "Reducer":
        """One with the same results, for a schedule that takes the cells in the order of their positions."""
        return self

    def quick(self, target: Target) -> "Reducer | None":
        """One with the same types, if any, that is quicker and right unless its kernel calls `hand_over`."""
        return None

    def conclude(self, b: KernelBuilder) -> None:  # noqa: B027
        """The last thing that a kernel does."""

    # The rest is for schedules to call, and follows from the above.

    def empty(self, b: KernelBuilder, types: Types, lanes: int) -> State:
        return self.identity(b, types).splat(lanes)

    def add(self, b: KernelBuilder, total: Running, term: State) -> None:
        total.set(self.combine(b, total.get(), term))

    def fold(self, b: KernelBuilder, states: Sequence[State]) -> State:
        return reduce(partial(self.combine, b), states)

    def halved(self, b: KernelBuilder, state: State, width: int = 1) -> State:
        """The state of each two neighbouring cells, which are ``width`` lanes wide."""
        return self.combine(b, state.every(2, 0, width), state.every(2, 1, width))

    def fold_lanes(self, b: KernelBuilder, state: State, groups: int = 1, width: int = 1) -> State:
        """The state of all the cells in each of so many equal parts of a vector, by one tree of shuffles."""
        while state.lanes > groups * width:
            state = self.halved(b, state, state.lanes // groups // 2)
        return state

    def lasting(self, types: Types) -> Types:
        """Those in which any number of states can be combined one after the other without drifting."""
        return Types(F64 if type_ == F32 and self.order_matters else type_ for type_ in types)

    def chain(self, b: KernelBuilder, first: State, count: Index, term: Callable[[Value], State]) -> State:
        """Combine ``first`` with the terms of the numbers up to ``count``, one after the other."""
        total = Running(b, first)
        for number in b.repeat(count, unroll=1):
            self.add(b, total, term(number))
        return total.get()

    def loop(
        self,
        b: KernelBuilder,
        first: State,
        count: Index,
        term: Callable[[Value], State],
        longest: Index | None = None,
    ) -> State:
        """As `chain`, for a ``count`` of any size, or of at most ``longest``.

        A float32 sum stops growing in the end, so each `STRETCH` of terms goes into a float64 sum.
        """
        lasting = self.lasting(first.types)
        if lasting == first.types or any(isinstance(n, int) and n <= STRETCH for n in (count, longest)):
            return self.chain(b, first, count, term)
        total = Running(b, first)
        start = b.variable(0)
        earlier = Running.unset(b, lasting, first.lanes)
        with b.loop() as end:
            for number in b.range(start.get(), (start + STRETCH).min(count)):
                self.add(b, total, term(number))
            start.set(start + STRETCH)
            b.leave(end, start >= count)
            stretch = total.get().to(lasting)
            earlier.set(stretch.where(start.eq(STRETCH), self.combine(b, earlier.get(), stretch)))
            total.set(self.empty(b, first.types, first.lanes))
        with b.when(start > STRETCH, rare=True):  # Or LLVM would have short loops convert too.
            total.set(self.combine(b, earlier.get(), total.get().to(lasting)).to(first.types))
        return total.get()

    def run(
        self,
        b: KernelBuilder,
        count: Value,
        span: int,
        read: Callable[[Value], State],
        width: int = 1,
    ) -> State:
        """A vector for `fold_lanes`, from one or more runs of ``count >= span`` cells of ``width`` lanes.

        ``read`` gives ``span`` cells of each run, from the one with the given number.
        """
        vectors = (count - 1) // span
        # The last vector ends with the run, so its cells that the others cover are dropped.
        last = read(count - span)
        cells = b.vector(I32, [lane // width % span for lane in range(last.lanes)])
        last = last.where(cells >= (vectors * span + span - count).to(I32), self.identity(b, last.types))
        return self.loop(b, last, vectors, lambda i: read(i * span))


@dataclass(frozen=True)
class Wrapper(Reducer):
    """A reducer that leaves all that it does not override to another."""

    inner: Reducer
    results: Results = field(init=False)
    op: str = field(init=False)

    def __post_init__(self) -> None:
        vars(self).update(results=self.inner.results, op=self.inner.op)

    @property
    def name(self) -> str:
        return self.inner.name

    @property
    def subtracts(self) -> bool:
        return self.inner.subtracts

    @property
    def lifts_pairs(self) -> bool:
        return self.inner.lifts_pairs

    def types(self, cells: int) -> Types:
        return self.inner.types(cells)

    def identity(self, b: KernelBuilder, types: Types) -> State:
        return self.inner.identity(b, types)

    def padding(self, b: KernelBuilder, types: Types, cells: Index) -> State:
        return self.inner.padding(b, types, cells)

    def lift(self, b: KernelBuilder, cells: Cells, types: Types) -> State:
        return self.inner.lift(b, cells, types)

    def lift_pairs(self, b: KernelBuilder, cells: Cells, types: Types) -> State:
        return self.inner.lift_pairs(b, cells, types)

    def combine(self, b: KernelBuilder, x: State, y: State) -> State:
        return self.inner.combine(b, x, y)

    def finish(self, b: KernelBuilder, total: State, cells: Index, divisor: Index) -> list[Value]:
        return self.inner.finish(b, total, cells, divisor)

    def conclude(self, b: KernelBuilder) -> None:
        self.inner.conclude(b)


def hand_over(b: KernelBuilder, doubtful: Value) -> None:
    """Have the next plan redo the work, if that holds."""
    b.result.set(b.result | doubtful.to(I64) * IRREGULAR)
