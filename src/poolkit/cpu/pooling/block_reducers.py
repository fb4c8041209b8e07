"""The reducers that only block reduction needs: sums, and those that skip a no-data value."""

from collections.abc import Callable
from dataclasses import dataclass

from poolkit.core import dtypes
from poolkit.cpu.codegen import rounding
from poolkit.cpu.codegen.builder import Index, KernelBuilder
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.values import I32, I64, U32, U64, Type, Value
from poolkit.cpu.pooling.reducers import Extreme, Finished, Reducer
from poolkit.ops.pooling.problem import Pooling


def _is_data(b: KernelBuilder, element: Element, stored: Value, skips_nan: bool) -> Value:
    nodata = b["nodata"].to(element.stored)
    if not element.is_float:
        return stored.ne(nodata)
    if skips_nan:
        return stored & element.stored.highest <= dtypes.infinity_bits(element.dtype)
    return element.widen(b, stored).ne(element.widen(b, nodata))


@dataclass(frozen=True)
class SkippingExtreme(Extreme):
    """No-data becomes the worst key. Keys worse than its own move up by one, into the gap that it leaves."""

    skips_nan: bool

    @property
    def name(self) -> str:
        return f"{super().name}_nodata"

    def _gap(self, b: KernelBuilder) -> Value:
        if self.skips_nan:  # The key next to the best infinity.
            sign = 0 if self.op == "max" else self.element.stored.lowest
            return self._key(
                b, b.constant(self.element.stored, dtypes.infinity_bits(self.element.dtype) + 1 + sign)
            )
        return self._key(b, b["nodata"].to(self.element.stored))

    def _key(self, b: KernelBuilder, stored: Value) -> Value:
        return super().lift(b, stored, stored.type, lambda: b.word(0))

    def lift(self, b: KernelBuilder, stored: Value, type_: Type, position: Callable[[], Value]) -> Value:
        key, gap = self._key(b, stored), self._gap(b)
        moved = key + (key < gap).to(type_) if self.op == "max" else key - (key > gap).to(type_)
        return _is_data(b, self.element, stored, self.skips_nan).select(moved, self.identity(b, type_))

    def finish(self, b: KernelBuilder, total: Value, cells: Index, divisor: Index) -> Finished:
        gap, type_ = self._gap(b), total.type
        key = total - (total <= gap).to(type_) if self.op == "max" else total + (total >= gap).to(type_)
        found = super().finish(b, key, cells, divisor).value
        return Finished(total.eq(self.identity(b, type_)).select(b["nodata"].to(type_), found))


@dataclass(frozen=True)
class Total(Reducer):
    """A sum or a mean. To skip cells, an accumulator is two lanes: the sum and the count of its terms."""

    output: Element
    lane: Type
    skips: bool
    skips_nan: bool

    @property
    def name(self) -> str:
        return super().name + "_nodata" * self.skips

    def accumulator(self, cells: int) -> Type:
        return Type("i", 2 * self.lane.bits) if self.skips else self.lane

    def identity(self, b: KernelBuilder, type_: Type) -> Value:
        return b.constant(type_, 0)

    def lift(self, b: KernelBuilder, stored: Value, type_: Type, position: Callable[[], Value]) -> Value:
        value = self.element.widen(b, stored) if self.element.is_float else stored.to(self.lane)
        if not self.skips:
            return value
        valid = _is_data(b, self.element, stored, self.skips_nan)
        terms, ones = valid.select(value, 0), valid.select(b.constant(self.lane, 1), 0)
        return terms.pick([i // 2 + i % 2 * terms.lanes for i in range(2 * terms.lanes)], ones).view(type_)

    def combine(self, b: KernelBuilder, x: Value, y: Value) -> Value:
        return (x.view(self.lane) + y.view(self.lane)).view(x.type)

    def finish(self, b: KernelBuilder, total: Value, cells: Index, divisor: Index) -> Finished:
        if not self.skips:
            return Finished(self._stored(b, total))
        total, count = (total.view(self.lane).pick(range(first, 2 * total.lanes, 2)) for first in (0, 1))
        if self.op == "sum":
            result = self._stored(b, total)
        elif self.element.is_float:
            result = self._stored(b, total / count.max(1))
        else:
            unsigned = U32 if self.lane == I32 else U64
            biased = (total - count * self.element.stored.lowest).to(unsigned)
            result = rounding.integer_mean(b, biased, count.max(1), self.element, self.ties)
        return Finished(count.eq(0).select(b["empty"].to(result.type), result))

    def _stored(self, b: KernelBuilder, total: Value) -> Value:
        return self.output.narrow(b, total) if self.element.is_float else total.to(self.output.stored)


def make_reducer(problem: Pooling) -> Reducer:
    element = Element(problem.src.dtype)
    common = (element, problem.reduction.op, problem.epilogue.ties, False)
    if problem.reduction.op in ("max", "min"):
        return SkippingExtreme(*common, problem.reduction.skips_nan)
    lane = element.real if element.is_float else I32 if problem.taps << element.stored.bits < 2**31 else I64
    return Total(
        *common,
        Element(problem.dst.dtype),
        lane,
        problem.reduction.nodata is not None,
        problem.reduction.skips_nan,
    )


def parameters(problem: Pooling) -> dict[str, float]:
    return {
        "nodata": problem.reduction.nodata_bits(problem.src.dtype),
        "empty": problem.reduction.nodata_bits(problem.dst.dtype),
    }
