"""The totals of the last so many terms of a stream. Nothing is subtracted, so none sees an older term."""

from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import NamedTuple

from poolkit.core.integers import ceil_div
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
        self._surplus = -elements % lanes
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

    def delayed(self, state: State) -> State:
        oldest = self.get(0)
        self.put(0, state)
        return oldest.pick(range(self._surplus, self._surplus + state.lanes), self.get(0))


def doubled(
    b: KernelBuilder, reducer: Reducer, term: State, sides: list[int], delayed: Callable[[State, int], State]
) -> list[State]:
    """The total for each of these sides, from those of 2, 4, 8 and so on terms.

    ``delayed`` takes a state, and gives the one that it took so many terms ago.
    """
    powers = {1: term}
    while 2 * (side := max(powers)) <= max(sides):
        powers[2 * side] = reducer.combine(b, powers[side], delayed(powers[side], side))

    def total(side: int) -> State:
        most = max(power for power in powers if power <= side)
        if most == side:
            return powers[side]
        rest = delayed(powers[most], side - most) if reducer.idempotent else delayed(total(side - most), most)
        return reducer.combine(b, powers[most], rest)

    return [*map(total, sides)]


class Groups:
    """Van Herk's method, which takes three combinations for a term whatever the side.

    Terms are ``width`` elements wide, and come in groups of ``side - 1``. So a window is a tail of the last
    group and the head of the new one. The ring holds each tail, until a new term takes its place.
    """

    def __init__(
        self, b: KernelBuilder, reducer: Reducer, ring: Kept, head: Kept | Recent, side: Value, width: Index
    ) -> None:
        self._b = b
        self._reducer = reducer
        self._ring = ring
        self._head = head
        self._width = width
        self._end = (side - 1) * width
        self._cursor = b.variable(0)
        self._clear_head()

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
        return self._reducer.combine(self._b, self._extended(place, term), tail)

    def advance(self, elements: Index) -> None:
        """Move the cursor. At the end of a group, its terms become its tails."""
        b = self._b
        self._cursor.set(self._cursor + elements)
        with b.when(self._cursor.eq(self._end)):
            self._clear_head()
            with b.loop() as end:
                self._cursor.set(self._cursor - self._width)
                cursor = self._cursor.get()
                for place in self._vectors():
                    slot = self._ring.at(cursor, place)
                    slot.store(self._extended(place, slot.load(self._ring.lanes)))
                b.leave(end, cursor.eq(0))
            self._clear_head()
