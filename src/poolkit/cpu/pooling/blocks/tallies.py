"""The arithmetic of the sums, means, maxima and minima of blocks.

An accumulator here is a list of vectors, its fields, since a count and the two halves of a 64-bit sum
do not fit one lane.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from poolkit.cpu.codegen.builder import Index, KernelBuilder
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import F32, F64, I16, I32, U8, Type, Value, join
from poolkit.cpu.pooling.blocks.results import Cells, Fields, Results, either, unsigned
from poolkit.cpu.pooling.neon import NativeExtreme
from poolkit.cpu.pooling.ranged import RangedExtreme
from poolkit.cpu.pooling.reducers import Extreme
from poolkit.ops.pooling.problem import Pooling

_X86_BYTE_DOTS = {16: "ssse3.pmadd.ub.sw.128", 32: "avx2.pmadd.ub.sw", 64: "avx512.pmaddubs.w.512"}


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

    extreme: Extreme

    def identity(self, b: KernelBuilder) -> Fields:
        return [self.extreme.identity(b, self.types[0]), *(b.constant(t, 0) for t in self.types[1:])]

    def lift(self, b: KernelBuilder, loaded: Fields, pairs: bool = False) -> Fields:
        stored, valid = self.cells.read(b, loaded)
        key = self.extreme.lift(b, stored, stored.type, lambda: b.word(0))
        return [key] if valid is None else [valid.select(key, self.identity(b)[0]), valid.to(stored.type)]

    def combine(self, b: KernelBuilder, x: Fields, y: Fields) -> Fields:
        return [self.extreme.combine(b, x[0], y[0]), *(p | q for p, q in zip(x[1:], y[1:], strict=True))]

    def finish(self, b: KernelBuilder, total: Fields, cells: Index) -> Fields:
        result = self.results.of_stored(b, self.extreme.finish(b, total[0], cells, cells).value)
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
            (_pair_sums(b, term) if pairs else term).to(t) for term, t in zip(terms, self.types, strict=True)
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
        is_full = ~count.ne(b.word(cells).to(count.type)).any()
        return [
            either(
                b,
                is_full,
                lambda: results.of_mean(b, sums, cells),
                mean_of_the_valid,
                count.to(output.stored),
            )
        ]


def summands(b: KernelBuilder, element: Element, stored: Value) -> list[Value]:
    """What a value adds to each field of a sum."""
    if element.is_float:
        return [element.widen(b, stored)]
    return [stored, stored >> 32] if element.size == 8 else [stored]


def _pair_sums(b: KernelBuilder, values: Value) -> Value:
    """The totals of neighbouring integer lanes, without a shuffle."""
    bits, lanes = values.type.bits, min(values.lanes, b.target.vector_bytes)
    if bits == 8 and lanes >= 16 and b.target.is_x86 and b.target.name != "sse2":
        ones = b.constant(U8, 1, lanes)
        parts = [values.pick(range(i, i + lanes)) for i in range(0, values.lanes, lanes)]
        # It multiplies unsigned bytes by signed ones.
        operands = [(ones, part) if values.type.kind == "i" else (part, ones) for part in parts]
        return join([b.builtin(f"x86.{_X86_BYTE_DOTS[lanes]}", I16, lanes // 2, *pair) for pair in operands])
    pairs = values.view(Type(values.type.kind, 2 * bits))
    return (pairs << bits >> bits) + (pairs >> bits)


def make_tally(problem: Pooling, target: Target) -> Tally:
    cells, results, op = Cells.of(problem), Results.of(problem), problem.reduction.op
    if problem.reduction.is_extreme:
        keyed = Extreme(cells.element, op, "", False)
        extreme = NativeExtreme.replaces(keyed, target) or RangedExtreme.replaces(keyed, target) or keyed
        return Best(cells, results, op, (cells.element.stored,) * (1 + cells.skips), extreme)
    return Total(
        cells, results, op, Total.fields(cells, problem.taps, F32 if problem.reduction.narrow_sums else F64)
    )
