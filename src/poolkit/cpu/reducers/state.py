"""What a reducer holds of the cells that it has taken: in registers, through loops, and in memory."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from poolkit.cpu.codegen.builder import Builder, Index, Pointer
from poolkit.cpu.codegen.values import Type, Value, join


class Types(tuple[Type, ...]):
    """The type of each field of a state."""

    @property
    def size(self) -> int:
        """The bytes of one lane of all the fields."""
        return sum(type_.size for type_ in self)

    @property
    def widest(self) -> int:
        """The bytes of one lane of the widest field."""
        return max(type_.size for type_ in self)


class State(tuple[Value, ...]):
    """A vector for each field, such as a sum and a count. The methods treat all the fields alike."""

    @classmethod
    def of(cls, *fields: Value) -> "State":
        return cls(fields)

    @classmethod
    def joined(cls, parts: Sequence["State"]) -> "State":
        return cls(join(field) for field in zip(*parts, strict=True))

    @property
    def lanes(self) -> int:
        return self[0].lanes

    @property
    def types(self) -> Types:
        return Types(field.type for field in self)

    def each(self, operation: Callable[[Value, Value], Value], other: "State") -> "State":
        return State(operation(x, y) for x, y in zip(self, other, strict=True))

    def splat(self, lanes: int) -> "State":
        return State(field.splat(lanes) for field in self)

    def to(self, types: Types) -> "State":
        return State(field.to(type_) for field, type_ in zip(self, types, strict=True))

    def pick(self, lanes: Sequence[int], other: "State | None" = None) -> "State":
        """As `Value.pick`."""
        if other is None:
            return State(field.pick(lanes) for field in self)
        return self.each(lambda x, y: x.pick(lanes, y), other)

    def every(self, step: int, first: int, width: int = 1) -> "State":
        """Every ``step``-th cell from ``first``, of cells that are ``width`` lanes wide."""
        return self.pick([lane for lane in range(self.lanes) if lane // width % step == first])

    def where(self, condition: Value, otherwise: "State") -> "State":
        return self.each(condition.select, otherwise)


class Running:
    """A state that changes in a loop."""

    def __init__(self, b: Builder, initial: State) -> None:
        self._fields = [b.variable(field) for field in initial]

    @classmethod
    def unset(cls, b: Builder, types: Types, lanes: int) -> "Running":
        """One that costs nothing until it is first set, for what only a long loop needs."""
        return cls(b, State(Value(b, "undef", type_, lanes) for type_ in types))

    def get(self) -> State:
        return State(field.get() for field in self._fields)

    def set(self, state: State) -> None:
        for field, value in zip(self._fields, state, strict=True):
            field.set(value)


class Buffer(NamedTuple):
    """States in memory, with an array for each field. Offsets count lanes."""

    starts: tuple[Pointer, ...]
    types: Types

    @classmethod
    def at(cls, start: Pointer, field_bytes: Index, types: Types) -> "Buffer":
        """The arrays of the fields lie ``field_bytes`` apart."""
        later = (start + field_bytes * number for number in range(1, len(types)))
        return cls((start, *later), types)

    def plus(self, *offsets: Index) -> "Buffer":
        """As `Pointer.plus`."""
        fields = zip(self.starts, self.types, strict=True)
        starts = (start.plus(*(offset * type_.size for offset in offsets)) for start, type_ in fields)
        return Buffer(tuple(starts), self.types)

    def load(self, lanes: int, mask: Value | None = None) -> State:
        fields = zip(self.starts, self.types, strict=True)
        return State(start.load(type_, lanes, mask=mask) for start, type_ in fields)

    def store(self, state: State, mask: Value | None = None) -> None:
        for start, field in zip(self.starts, state, strict=True):
            start.store(field, mask=mask)
