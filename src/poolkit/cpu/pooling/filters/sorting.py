"""Sorting the keys of a tile, each with its place."""

from dataclasses import dataclass

from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer
from poolkit.cpu.codegen.values import BOOL, I32, I64, U8, U64, Type, Value
from poolkit.cpu.reducers.results import unsigned

BYTE_VALUES = 256
#: So many of the highest bits that differ nearly always tell the keys apart.
_TELLING_BITS = 32


@dataclass(frozen=True)
class Words:
    """An array in scratch."""

    start: Pointer
    type: Type

    @classmethod
    def at(cls, b: KernelBuilder, name: str, type_: Type, first: Index = 0) -> "Words":
        return cls(b.scratch + b[name] + first * type_.size, type_)

    def __getitem__(self, index: Index) -> Value:
        return (self.start + index * self.type.size).load(self.type)

    def __setitem__(self, index: Index, value: Value) -> None:
        (self.start + index * self.type.size).store(value.to(self.type))

    def clear(self, count: Value) -> None:
        self.start.fill(count.code.constant(U8, 0), count * self.type.size)


def from_zero(key: Value) -> Value:
    """In the same order, with the lowest key of its type as 0."""
    return unsigned(key ^ key.type.lowest).to(U64)


class Entries:
    """The lists have room for ``missing`` entries twice over, and a radix sort goes between the halves."""

    def __init__(self, b: KernelBuilder, type_: Type) -> None:
        self._b = b
        self._type = type_
        self._half = b.variable(0)
        self.count = b.variable(0)

    def lists(self) -> tuple[Words, Words]:
        """The keys and the places."""
        half = self._half.get()
        return Words.at(self._b, "keys", self._type, half), Words.at(self._b, "places", I32, half)

    def sort(self) -> None:
        """Long keys go by their telling bits and then by insertion, and only if that is slow by all bits."""
        b = self._b
        keys, _ = self.lists()
        differing = b.variable(b.constant(U64, 0))
        for index in b.range(0, self.count):
            differing.set(differing | unsigned(keys[index] ^ keys[0]).to(U64))
        top = 64 - b.intrinsic("ctlz", differing.get(), b.constant(BOOL, 0)).to(I64)
        lowest = b.variable((top - _TELLING_BITS).max(0))
        with b.loop() as end:
            for shift in b.range(lowest.get(), top, 8):
                self._by_byte(shift.to(U64))
            b.leave(end, lowest.eq(0))
            b.leave(end, self._by_insertion())
            lowest.set(0)

    def _by_byte(self, shift: Value) -> None:
        b, count = self._b, self.count.get()
        keys, places = self.lists()
        starts = Words.at(b, "starts", I32)
        starts.clear(b.word(BYTE_VALUES))
        for index in b.range(0, count):
            starts[(from_zero(keys[index]) >> shift & 255).to(I64)] += 1
        total = b.variable(b.constant(I32, 0))
        for byte in b.range(0, BYTE_VALUES):
            own = starts[byte]
            starts[byte] = total.get()
            total.set(total + own)
        self._half.set(b["missing"] - self._half)
        new_keys, new_places = self.lists()
        for index in b.range(0, count):
            key = keys[index]
            byte = (from_zero(key) >> shift & 255).to(I64)
            target = starts[byte].to(I64)
            starts[byte] = target + 1
            new_keys[target] = key
            new_places[target] = places[index]

    def _by_insertion(self) -> Value:
        """Whether it came to an end within one move for each entry."""
        b = self._b
        keys, places = self.lists()
        moves = b.variable(self.count.get())
        for index in b.range(1, self.count):
            at = b.variable(index)
            with b.when((keys[index - 1] > keys[index]) & (moves > 0), rare=True), b.loop() as end:
                for words in (keys, places):
                    words[at - 1], words[at] = words[at], words[at - 1]
                at.set(at - 1)
                moves.set(moves - 1)
                b.leave(end, at.eq(0))
                b.leave(end, keys[at - 1] <= keys[at])
        return moves > 0
