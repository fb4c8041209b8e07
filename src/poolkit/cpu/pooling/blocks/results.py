"""The two ends of every block reduction: which cells count, and how an exact result is stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from poolkit.cpu.codegen import rounding
from poolkit.cpu.codegen.builder import Index, KernelBuilder
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.values import BOOL, F32, F64, I32, U8, U64, Type, Value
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
    real: Type
    """What holds a sum of integers exactly, or as well as can be, on its way to a float."""

    @classmethod
    def of(cls, problem: Pooling) -> "Results":
        element, output = Element(problem.src.dtype), Element(problem.dst.dtype)
        ties = (
            problem.epilogue.ties if problem.reduction.op in ("avg", "median") and not output.is_float else ""
        )
        real = F32 if problem.reduction.narrow_sums and element.size <= 2 else F64
        return cls(element, output, ties, blocks.avoids_nodata(problem), real)

    def of_stored(self, b: KernelBuilder, stored: Value) -> Value:
        """For a result that is one of the input's values."""
        if self.output == self.element or not self.output.is_float:
            return stored.to(self.output.stored)
        return self.of_exact(b, (self.element.widen(b, stored) if self.element.is_float else stored).to(F64))

    def of_exact(self, b: KernelBuilder, real: Value) -> Value:
        """For a result that has the same bytes on every device, so its NaN must too."""
        return real.ne(real).select(self.output.stored.highest, self.of_real(b, real))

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
        return (
            self.of_real(b, _real(sums, self.real))
            if self.output.is_float
            else sums[0].to(self.output.stored)
        )

    def of_mean(self, b: KernelBuilder, sums: Fields, count: Index) -> Value:
        if self.output.is_float:
            real = _real(sums, self.real)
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

        def divided() -> Value:
            biased = unsigned(total - number * self.element.stored.lowest)
            return rounding.integer_mean(b, biased, count, self.element, self.ties)

        def shifted() -> Value:
            shift = b.intrinsic("cttz", number, b.constant(BOOL, 1))
            tie_goes_up = total >> shift & 1 if self.ties.startswith("even") else (total >= 0).to(total.type)
            return (total + ((number >> 1) - 1) + tie_goes_up >> shift).to(self.element.stored)

        if isinstance(count, int):
            return shifted() if count > 1 and count.bit_count() == 1 else divided()
        if count.lanes > 1 or total.lanes == 1:
            return divided()
        # Later levels of a pyramid learn only at run time that a shift will do.
        return either(
            b, (count & count - 1).eq(0) & (count > 1), shifted, divided, total.to(self.element.stored)
        )

    def or_empty(self, b: KernelBuilder, result: Value, count: Value) -> Value:
        return count.eq(0).select(b["empty"].to(result.type), result)


def either(
    b: KernelBuilder, condition: Value, first: Callable[[], Value], second: Callable[[], Value], model: Value
) -> Value:
    """One of two results with the type of ``model``. Only the chosen one is computed."""
    result = b.variable(model)
    for holds, compute in ((condition, first), (~condition, second)):
        with b.when(holds):
            result.set(compute())
    return result.get()


def _halves(sums: Fields) -> tuple[Value, Value]:
    """The sum of 64-bit integers as a multiple of 2**32, and what is left over."""
    wrapped, high = sums
    low = unsigned(wrapped - (high << 32))
    return high + (low >> 32).to(high.type), low & 0xFFFFFFFF


def _real(sums: Fields, real: Type) -> Value:
    if sums[0].type.kind == "f":
        return sums[0]
    if len(sums) == 1:
        return (sums[0].to(I32) if sums[0].type.bits < 32 else sums[0]).to(real)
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


def mark_parameters(problem: Pooling) -> dict[str, int]:
    return {"zero_in": 0, **blocks.Marks.of(problem).bits()}
