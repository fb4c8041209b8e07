"""The reducers that find the position of a float by taking the cells in order."""

from collections.abc import Callable
from dataclasses import dataclass

from poolkit.core import dtypes
from poolkit.cpu.codegen import float_mode
from poolkit.cpu.codegen.builder import Index, KernelBuilder
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import I32, Type, Value, join
from poolkit.cpu.pooling.reducers import Extreme, Finished, Reducer
from poolkit.cpu.runtime.status import IRREGULAR


@dataclass(frozen=True)
class OrderedExtreme(Extreme):
    """`FirstExtreme` of floats at half the work, for a schedule that takes cells in row-major order.

    A vector of accumulators holds all its values, and then all their positions. It has no identity.
    """

    @property
    def name(self) -> str:
        return f"ordered_arg{super().name}"

    @property
    def _half(self) -> Type:
        return Type("i", self.element.real.bits)

    def accumulator(self, cells: int) -> Type:
        return Type("i", 2 * self._half.bits)

    @property
    def worst(self) -> int:
        """The stored value that beats no other."""
        sign = self.element.stored.lowest if self.op == "max" else 0
        return sign + dtypes.infinity_bits(self.element.dtype)

    def moved(self, total: Value, offset: Value) -> Value:
        """With more added to its positions."""
        value, position = self._unpack(total)
        return self._pack(value, position + offset.to(self._half))

    def _pack(self, value: Value, position: Value) -> Value:
        return join([value.view(self._half), position.splat(value.lanes)]).view(self.accumulator(1))

    def _unpack(self, total: Value) -> tuple[Value, Value]:
        value, position = (total.view(self._half).pick(range(i, i + total.lanes)) for i in (0, total.lanes))
        return value.view(self.element.real), position

    def lift(self, b: KernelBuilder, stored: Value, type_: Type, position: Callable[[], Value]) -> Value:
        return self._pack(self.element.widen(b, stored), position().to(self._half))

    def combine(self, b: KernelBuilder, x: Value, y: Value) -> Value:
        (best, first), (value, position) = self._unpack(x), self._unpack(y)
        stays = (best >= value if self.op == "max" else best <= value) | best.ne(best)
        return self._pack(stays.select(best, value), stays.select(first, position))

    def finish(self, b: KernelBuilder, total: Value, cells: Index, divisor: Index) -> Finished:
        best, position = self._unpack(total)
        return Finished(best.ne(best).select(self._top, self.element.narrow(b, best)), position.to(I32))


@dataclass(frozen=True)
class QuickOrderedMaximum(OrderedExtreme):
    """As `QuickMaximum`, for positions too. The instruction keeps the first of two zeros, as it should."""

    @staticmethod
    def replaces(reducer: Reducer, target: Target) -> "QuickOrderedMaximum | None":
        if type(reducer) is OrderedExtreme and reducer.name.endswith("max_pool_f32") and target.is_x86:
            return QuickOrderedMaximum(**vars(reducer))
        return None

    @property
    def name(self) -> str:
        return f"quick_{super().name}"

    def combine(self, b: KernelBuilder, x: Value, y: Value) -> Value:
        (best, first), (value, position) = self._unpack(x), self._unpack(y)
        return self._pack(float_mode.x86_maximum(b, value, best), (value > best).select(position, first))

    def finish(self, b: KernelBuilder, total: Value, cells: Index, divisor: Index) -> Finished:
        best, position = self._unpack(total)
        return Finished(best.view(I32), position)

    def conclude(self, b: KernelBuilder) -> None:
        b.result.set(b.result | float_mode.saw_nan(b).select(b.word(IRREGULAR), 0))
