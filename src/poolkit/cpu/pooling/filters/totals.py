"""The totals of the last so many terms of a stream. No total keeps a trace of an older term."""

from collections.abc import Iterator
from itertools import accumulate, count
from typing import NamedTuple

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer
from poolkit.cpu.codegen.values import Value
from poolkit.cpu.reducers.base import Reducer
from poolkit.cpu.reducers.state import Buffer, State, Types


class Kept(NamedTuple):
    """States in scratch, with the fields of each vector side by side. Places count elements."""

    start: Pointer
    types: Types
    lanes: int

    def at(self, *places: Index) -> Buffer:
        start = self.start.plus(*(place * self.types.size for place in places))
        offsets = accumulate((type_.size * self.lanes for type_ in self.types[:-1]), initial=0)
        return Buffer(tuple(start + offset for offset in offsets), self.types)

    def get(self, place: Index) -> State:
        return self.at(place).load(self.lanes)

    def put(self, place: Index, state: State) -> None:
        self.at(place).store(state)


class Recent:
    """The last so many elements of a stream of vectors, in registers. Those with one name are the same."""

    def __init__(self, b: KernelBuilder, name: str, types: Types, lanes: int, elements: int) -> None:
        self._vectors = [
            [b.running(f"{name}.{age}.{i}", b.constant(type_, 0, lanes)) for i, type_ in enumerate(types)]
            for age in range(ceil_div(elements, lanes))
        ]

    def get(self, _: Index) -> State:
        """The oldest vector."""
        return State(field.get() for field in self._vectors[0])

    def put(self, _: Index, state: State) -> None:
        for vector, newer in zip(self._vectors, [*self._vectors[1:], state], strict=True):
            for field, value in zip(vector, newer, strict=True):
                field.set(value)


class Doubling:
    """The totals of the last few columns of a row, from those of 2, 4, 8 and so on, all in registers."""

    def __init__(self, b: KernelBuilder, reducer: Reducer, term: State, channels: int) -> None:
        self._b = b
        self._reducer = reducer
        self._channels = channels
        self._totals = {1: term}
        self._names = count()

    def delayed(self, state: State, columns: int) -> State:
        """What this state was so many columns ago."""
        elements = columns * self._channels
        recent = Recent(self._b, f"delay{next(self._names)}", state.types, state.lanes, elements)
        oldest = recent.get(0)
        recent.put(0, state)
        surplus = -elements % state.lanes
        return oldest.pick(range(surplus, surplus + state.lanes), recent.get(0))

    def total(self, side: int) -> State:
        if side not in self._totals:
            most = floor_power_of_two(side - 1)
            rest = (most, side - most) if self._reducer.idempotent else (side - most, most)
            earlier = self.delayed(self.total(rest[0]), rest[1])
            self._totals[side] = self._reducer.combine(self._b, self.total(most), earlier)
        return self._totals[side]


class Latest:
    """For a short side: a ring holds the last terms, each ``width`` elements wide, and all are combined."""

    def __init__(self, b: KernelBuilder, reducer: Reducer, ring: Kept, side: int, width: Value) -> None:
        self._b = b
        self._reducer = reducer
        self._ring = ring
        self._slots = [b.variable(width * age) for age in range(side - 1)]

    def push(self, place: Index, term: State) -> State:
        """The total of the window that ends with a vector, which lies so many elements into its term."""
        terms = [self._ring.at(slot.get(), place).load(term.lanes) for slot in self._slots] + [term]
        self._ring.at(self._slots[0].get(), place).store(term)
        while len(terms) > 1:
            terms = [*terms[2:], self._reducer.combine(self._b, *terms[:2])]
        return terms[0]

    def advance(self, _: Index) -> None:
        oldest, *others = (slot.get() for slot in self._slots)
        for slot, newer in zip(self._slots, [*others, oldest], strict=True):
            slot.set(newer)


class Groups:
    """Van Herk's method, which takes three combinations for a term whatever the side.

    Terms are ``width`` elements wide, and come in groups of ``side - 1``. So a window is a tail of the last
    group and the head of the new one. The ring holds each tail, until a new term takes its place.

    Where a reducer subtracts exactly, the head is simply the whole window, and the ring holds its terms.
    """

    def __init__(
        self, b: KernelBuilder, reducer: Reducer, ring: Kept, head: Kept | Recent, side: Value, width: Index
    ) -> None:
        self._b = b
        self._reducer = reducer
        self._ring = ring
        self._head = head
        self._width = width
        self._end = (side - int(not reducer.subtracts)) * width
        self._cursor = b.variable(0)
        self._clear_head()
        if reducer.subtracts:
            for place in b.range(0, self._end, ring.lanes):
                ring.put(place, reducer.empty(b, ring.types, ring.lanes))

    def _vectors(self) -> Iterator[Index]:
        if isinstance(self._width, int):
            return iter(range(0, self._width, self._ring.lanes))
        return self._b.range(0, self._width, self._ring.lanes)

    def _clear_head(self) -> None:
        for place in self._vectors():
            self._head.put(place, self._reducer.empty(self._b, self._ring.types, self._ring.lanes))

    def _extended(self, place: Index, term: State) -> State:
        total = self._reducer.combine(self._b, self._head.get(place), term)
        self._head.put(place, total)
        return total

    def push(self, place: Index, term: State) -> State:
        """The total of the window that ends with a vector, which lies so many elements past the cursor."""
        slot = self._ring.at(self._cursor.get(), place)
        tail = slot.load(term.lanes)
        slot.store(term)
        if self._reducer.subtracts:
            return self._extended(place, term.each(Value.__sub__, tail))
        return self._reducer.combine(self._b, self._extended(place, term), tail)

    def advance(self, elements: Index) -> None:
        """Move the cursor. At the end of a group, its terms become its tails."""
        b = self._b
        self._cursor.set(self._cursor + elements)
        if self._reducer.subtracts:
            self._cursor.set(self._cursor.eq(self._end).select(0, self._cursor))
            return
        with b.when(self._cursor.eq(self._end)):
            if isinstance(self._head, Kept):  # One flat loop stores the least.
                last = self._end - self._width - self._ring.lanes
                for back in b.range(0, self._end - self._width, self._ring.lanes):
                    terms = self._ring.get(last - back + self._width), self._ring.get(last - back)
                    self._ring.put(last - back, self._reducer.combine(b, *terms))
            else:
                self._clear_head()
                for back in b.range(self._width, self._end + 1, self._width):
                    for place in self._vectors():
                        slot = self._ring.at(self._end - back, place)
                        slot.store(self._extended(place, slot.load(self._ring.lanes)))
            self._cursor.set(0)
            self._clear_head()
