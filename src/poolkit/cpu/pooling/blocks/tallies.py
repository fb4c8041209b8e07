"""The arithmetic of block reduction: which cells count, how they add up, and how a result is stored.

An accumulator here is a list of vectors, its fields, since a count and the two halves of a 64-bit sum
do not fit one lane.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from poolkit.cpu.codegen import rounding
from poolkit.cpu.codegen.builder import Index, KernelBuilder
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.values import BOOL, F32, F64, I32, U8, U64, Type, Value
from poolkit.cpu.pooling.reducers import Extreme
from poolkit.ops.pooling import blocks
from poolkit.ops.pooling.problem import Pooling

Fields: TypeAlias = Sequence[Value]


def signed(value: Value) -> Value:
    return value.to(Type("i", value.type.bits))


def unsigned(value: Value) -> Value:
    return value.to(Type("u", value.type.bits))


@dataclass(frozen=True)
class Cells:
    """The input's type, and which of its cells are skipped."""

    element: Element
    nodata: str
    """``"value"``, ``"nan"`` or nothing."""
    masked: bool

    @classmethod
    def of(cls, problem: Pooling) -> "Cells":
        nodata = "nan" if problem.reduction.skips_nan else "" if problem.reduction.nodata is None else "value"
        return cls(Element(problem.src.dtype), nodata, len(problem.inputs) > 1)

    @property
    def skips(self) -> bool:
        return bool(self.nodata or self.masked)

    @property
    def types(self) -> tuple[Type, ...]:
        return (self.element.stored, U8) if self.masked else (self.element.stored,)

    def read(self, b: KernelBuilder, loaded: Fields) -> tuple[Value, Value | None]:
        """The stored values, and which are valid unless all are. A mask covers the no-data cells too."""
        element = self.element
        stored = loaded[0].min(1) if element.dtype.kind == "b" else loaded[0]
        if self.masked:
            return stored, loaded[1].eq(0)
        if not self.nodata:
            return stored, None
        nodata = b["nodata"].to(element.stored)
        if not element.is_float:
            return stored, stored.ne(nodata)
        value = element.widen(b, stored)
        return stored, value.eq(value) if self.nodata == "nan" else value.ne(element.widen(b, nodata))


@dataclass(frozen=True)
class Results:
    """The way from exact results to stored ones."""

    element: Element
    output: Element
    ties: str
    avoids_nodata: bool

    @classmethod
    def of(cls, problem: Pooling) -> "Results":
        element, output = Element(problem.src.dtype), Element(problem.dst.dtype)
        ties = (
            problem.epilogue.ties if problem.reduction.op in ("avg", "median") and not output.is_float else ""
        )
        return cls(element, output, ties, blocks.avoids_nodata(problem))

    def of_stored(self, b: KernelBuilder, stored: Value) -> Value:
        """For a result that is one of the input's values."""
        if self.output == self.element or not self.output.is_float:
            return stored.to(self.output.stored)
        return self.of_real(b, (self.element.widen(b, stored) if self.element.is_float else stored).to(F64))

    def of_real(self, b: KernelBuilder, real: Value) -> Value:
        output = self.output
        result = output.narrow(b, real.to(output.real))
        if not self.avoids_nodata:
            return result
        empty = output.widen(b, b["empty"].to(output.stored))
        return self._moved(b, result, output.widen(b, result).eq(empty), real < empty.to(real.type))

    def _moved(self, b: KernelBuilder, result: Value, hits: Value, is_under: Value) -> Value:
        return hits.select(is_under.select(b["below"].to(result.type), b["above"].to(result.type)), result)

    def of_sum(self, b: KernelBuilder, sums: Fields) -> Value:
        return self.of_real(b, _real(sums)) if self.output.is_float else sums[0].to(self.output.stored)

    def of_mean(self, b: KernelBuilder, sums: Fields, count: Index) -> Value:
        if self.output.is_float:
            real = _real(sums)
            divisor = count if isinstance(count, int) else signed(count).to(real.type)
            return self.of_real(b, real / divisor)
        total = sums[0]
        number = count.to(total.type) if isinstance(count, Value) else b.constant(total.type, count)
        mean = _wide_mean(sums, number.to(U64), self.ties) if sums[1:] else self._mean(b, total, count)
        if not self.avoids_nodata:
            return mean.to(self.output.stored)
        # Where the mean is the no-data value this difference is small, even if the total has wrapped.
        excess = signed(total - mean.to(total.type) * number)
        return self._moved(b, mean.to(self.output.stored), mean.eq(b["nodata"].to(mean.type)), excess < 0)

    def _mean(self, b: KernelBuilder, total: Value, count: Index) -> Value:
        number = count.to(total.type) if isinstance(count, Value) else b.constant(total.type, count)
        biased = unsigned(total - number * self.element.stored.lowest)
        if isinstance(count, int) or count.lanes > 1 or total.lanes == 1:
            return rounding.integer_mean(b, biased, count, self.element, self.ties)
        # Later levels of a pyramid learn only at run time that a shift will do.
        mean, shifts = b.variable(total.to(self.element.stored)), (count & count - 1).eq(0) & (count > 1)
        with b.when(shifts):
            shift = b.intrinsic("cttz", number, b.constant(BOOL, 1))
            tie_goes_up = total >> shift & 1 if self.ties.startswith("even") else (total >= 0).to(total.type)
            mean.set((total + ((number >> 1) - 1) + tie_goes_up >> shift).to(mean.type))
        with b.when(~shifts):
            mean.set(rounding.integer_mean(b, biased, count, self.element, self.ties))
        return mean.get()

    def or_empty(self, b: KernelBuilder, result: Value, count: Value) -> Value:
        return count.eq(0).select(b["empty"].to(result.type), result)


def _halves(sums: Fields) -> tuple[Value, Value]:
    """The sum of 64-bit integers as a multiple of 2**32, and what is left over."""
    wrapped, high = sums
    low = unsigned(wrapped - (high << 32))
    return high + (low >> 32).to(high.type), low & 0xFFFFFFFF


def _real(sums: Fields) -> Value:
    if sums[0].type.kind == "f":
        return sums[0]
    if len(sums) == 1:
        return (sums[0].to(I32) if sums[0].type.bits < 32 else sums[0]).to(F64)
    high, low = _halves(sums)
    return high.to(F64) * 2.0**32 + low.to(F64)


def _wide_mean(sums: Fields, count: Value, ties: str) -> Value:
    """Long division, in two digits of 32 bits, of a sum that is first made positive."""
    high, low = _halves(sums)
    lowest = high.type.lowest
    high = unsigned(high) + count * (-lowest >> 32)
    rest = (high % count) << 32 | low
    floor = (((high // count) << 32 | rest // count) ^ lowest).to(sums[0].type)
    tie_goes_up = (floor & 1).ne(0) if ties.startswith("even") else floor >= 0
    return floor + ((rest % count) * 2 + tie_goes_up.to(U64) > count).to(floor.type)


@dataclass(frozen=True)
class Tally(ABC):
    """A reduction that folds cells one by one. If it skips cells, its last field counts the others."""

    cells: Cells
    results: Results
    op: str
    types: tuple[Type, ...]

    @property
    def name(self) -> str:
        return f"block_{self.op}_{self.cells.element.name}{'_nodata' * self.cells.skips}"

    @property
    def size(self) -> int:
        return sum(type_.size for type_ in self.types)

    @property
    def order_matters(self) -> bool:
        return self.types[0].kind == "f"

    @property
    def lifts_pairs(self) -> bool:
        return False

    @abstractmethod
    def identity(self, b: KernelBuilder) -> Fields: ...

    @abstractmethod
    def lift(self, b: KernelBuilder, loaded: Fields, pairs: bool = False) -> Fields:
        """With ``pairs``, each two neighbouring lanes are combined at once."""

    @abstractmethod
    def combine(self, b: KernelBuilder, x: Fields, y: Fields) -> Fields: ...

    @abstractmethod
    def finish(self, b: KernelBuilder, total: Fields, cells: Index) -> Fields:
        """A vector for each output array. ``cells`` counts the skipped ones too."""


class Running:
    """An accumulator that lasts through loops."""

    def __init__(self, b: KernelBuilder, tally: Tally, initial: Fields) -> None:
        self._b, self._tally, self._fields = b, tally, [b.variable(field) for field in initial]

    @classmethod
    def empty(cls, b: KernelBuilder, tally: Tally, lanes: int) -> "Running":
        return cls(b, tally, [field.splat(lanes) for field in tally.identity(b)])

    def get(self) -> Fields:
        return [field.get() for field in self._fields]

    def add(self, term: Fields) -> None:
        for field, value in zip(self._fields, self._tally.combine(self._b, self.get(), term), strict=True):
            field.set(value)


@dataclass(frozen=True)
class Best(Tally):
    """Max or min. Its count is only 0 or 1."""

    @property
    def _extreme(self) -> Extreme:
        return Extreme(self.cells.element, self.op, "", False)

    def identity(self, b: KernelBuilder) -> Fields:
        return [self._extreme.identity(b, self.types[0]), *(b.constant(t, 0) for t in self.types[1:])]

    def lift(self, b: KernelBuilder, loaded: Fields, pairs: bool = False) -> Fields:
        stored, valid = self.cells.read(b, loaded)
        key = self._extreme.lift(b, stored, stored.type, lambda: b.word(0))
        return [key] if valid is None else [valid.select(key, self.identity(b)[0]), valid.to(stored.type)]

    def combine(self, b: KernelBuilder, x: Fields, y: Fields) -> Fields:
        return [self._extreme.combine(b, x[0], y[0]), *(p | q for p, q in zip(x[1:], y[1:], strict=True))]

    def finish(self, b: KernelBuilder, total: Fields, cells: Index) -> Fields:
        result = self.results.of_stored(b, self._extreme.finish(b, total[0], cells, cells).value)
        return [self.results.or_empty(b, result, total[1]) if self.cells.skips else result]


@dataclass(frozen=True)
class Total(Tally):
    """A sum or a mean. 64-bit integers wrap but sum their top halves too."""

    @staticmethod
    def fields(cells: Cells, taps: int, real: Type = F64) -> tuple[Type, ...]:
        stored = cells.element.stored
        if cells.element.is_float:
            return (real, I32) if cells.skips else (real,)
        largest = taps << stored.bits
        bits = 16 if largest <= 1 << 16 and stored.bits == 8 else 32 if largest <= 1 << 31 else 64
        return (Type(stored.kind, bits),) * (1 + (stored.bits == 64) + cells.skips)

    @property
    def lifts_pairs(self) -> bool:
        return not self.cells.element.is_float and self.cells.element.size < 8

    def identity(self, b: KernelBuilder) -> Fields:
        return [b.constant(type_, -0.0) for type_ in self.types]

    def lift(self, b: KernelBuilder, loaded: Fields, pairs: bool = False) -> Fields:
        element, (stored, valid) = self.cells.element, self.cells.read(b, loaded)
        terms = summands(b, element, stored if valid is None else valid.select(stored, 0))
        if valid is not None:
            terms.append(valid.to(stored.type))
        return [
            (_pair_sums(term) if pairs else term).to(t) for term, t in zip(terms, self.types, strict=True)
        ]

    def combine(self, b: KernelBuilder, x: Fields, y: Fields) -> Fields:
        return [p + q for p, q in zip(x, y, strict=True)]

    def finish(self, b: KernelBuilder, total: Fields, cells: Index) -> Fields:
        results, output = self.results, self.results.output
        if not self.cells.skips:
            return [results.of_sum(b, total) if self.op == "sum" else results.of_mean(b, total, cells)]
        *sums, count = total
        if self.op == "sum":
            return [results.or_empty(b, results.of_sum(b, sums), count)]

        def mean_of_the_valid() -> Value:
            return results.or_empty(b, results.of_mean(b, sums, unsigned(count).max(1)), count)

        if output.is_float or count.lanes == 1:
            return [mean_of_the_valid()]
        # Dividing integers lane by lane is slow, and the holes of real rasters lie together.
        mean, has_holes = b.variable(count.to(output.stored)), count.ne(b.word(cells).to(count.type)).any()
        with b.when(has_holes):
            mean.set(mean_of_the_valid())
        with b.when(~has_holes):
            mean.set(results.of_mean(b, sums, cells))
        return [mean.get()]


def summands(b: KernelBuilder, element: Element, stored: Value) -> list[Value]:
    """What a value adds to each field of a sum."""
    if element.is_float:
        return [element.widen(b, stored)]
    return [stored, stored >> 32] if element.size == 8 else [stored]


def _pair_sums(values: Value) -> Value:
    """The totals of neighbouring integer lanes, without a shuffle."""
    bits = values.type.bits
    pairs = values.view(Type(values.type.kind, 2 * bits))
    return (pairs << bits >> bits) + (pairs >> bits)


def make_tally(problem: Pooling) -> Tally:
    cells, results, op = Cells.of(problem), Results.of(problem), problem.reduction.op
    if problem.reduction.is_extreme:
        return Best(cells, results, op, (cells.element.stored,) * (1 + cells.skips))
    return Total(
        cells, results, op, Total.fields(cells, problem.taps, F32 if problem.reduction.narrow_sums else F64)
    )


def parameters(problem: Pooling) -> dict[str, int]:
    return {"zero_in": 0, **blocks.Marks.of(problem).bits()}
