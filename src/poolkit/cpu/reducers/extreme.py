"""Maxima and minima. Among floats, any NaN wins and -0 is under +0."""

from dataclasses import dataclass

from poolkit.core import dtypes
from poolkit.core.integers import floor_power_of_two
from poolkit.cpu.codegen import float_mode
from poolkit.cpu.codegen.builder import Index, KernelBuilder
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import I32, Type, Value, join
from poolkit.cpu.reducers.base import Cells, Reducer, hand_over
from poolkit.cpu.reducers.results import Results
from poolkit.cpu.reducers.state import State, Types


@dataclass(frozen=True)
class Extreme(Reducer):
    """Floats compare as integer keys.

    x86 has no instruction that propagates NaN and orders zeros, and emulating one takes three for each
    comparison. A key takes three or four for each load, and also does 16-bit floats at full width.
    """

    def types(self, cells: int) -> Types:
        return Types([self.element.stored])

    def identity(self, b: KernelBuilder, types: Types) -> State:
        stored = self.element.stored
        return State.of(b.constant(stored, stored.lowest if self.op == "max" else stored.highest))

    @property
    def _top(self) -> int:
        """As a float, this is the NaN that every device gives."""
        return self.element.stored.highest

    @property
    def worst(self) -> int:
        """The stored float that beats no other."""
        sign = self.element.stored.lowest if self.op == "max" else 0
        return sign + dtypes.infinity_bits(self.element.dtype)

    @property
    def _shift(self) -> int:
        """Added to ordered bits, this wraps the NaNs at the losing end around to the winning end."""
        nans = self._top - dtypes.infinity_bits(self.element.dtype)
        return -nans if self.op == "max" else nans

    def _order(self, bits: Value) -> Value:
        """Flip the magnitude of negative floats, so that they compare as integers. It is its own inverse."""
        return bits ^ (bits >> bits.type.bits - 1 & self._top)

    def lift(self, b: KernelBuilder, cells: Cells, types: Types) -> State:
        return State.of(self._order(cells.stored) + self._shift if self.element.is_float else cells.stored)

    def combine(self, b: KernelBuilder, x: State, y: State) -> State:
        if b.target.name == "thumb" and self.element.size == 1 and x.lanes % 4 == 0:
            return State.of(self._four_to_a_word(b, *x[0].align(y[0])))
        return x.each(Value.max if self.op == "max" else Value.min, y)

    def _four_to_a_word(self, b: KernelBuilder, x: Value, y: Value) -> Value:
        """A Cortex-M4 has no vectors, but it subtracts the unsigned bytes of a word with saturation."""
        signs = x.type.lowest % 256 * 0x01010101
        words = []
        for number in range(x.lanes // 4):
            first, second = (each.view(I32).lane(number) ^ signs for each in (x, y))
            excess = b.builtin("arm.uqsub8", I32, 1, first, second)
            words.append((second + excess if self.op == "max" else first - excess) ^ signs)
        return join(words).view(x.type)

    def finish(self, b: KernelBuilder, total: State, cells: Index, divisor: Index) -> list[Value]:
        return [self.results.of_stored(b, self._stored(b, total[0]))]

    def _stored(self, b: KernelBuilder, key: Value) -> Value:
        if not self.element.is_float:
            return key
        infinity = dtypes.infinity_bits(self.element.dtype)
        is_nan = key > infinity + self._shift if self.op == "max" else key < ~infinity + self._shift
        return is_nan.select(self._top, self._order(key - self._shift))

    def quick(self, target: Target) -> Reducer | None:
        is_quick = target.is_x86 and self.op == "max" and self.element.name == "f32"
        return QuickMaximum(self.results, self.op) if is_quick else None


@dataclass(frozen=True)
class NativeExtreme(Extreme):
    """Floats compare as they are. NEON's ``fmax`` and ``fmin`` pass a NaN on and order the zeros."""

    @property
    def name(self) -> str:
        return f"native_{super().name}"

    def identity(self, b: KernelBuilder, types: Types) -> State:
        return State.of(b.constant(self.element.stored, self.worst))

    def lift(self, b: KernelBuilder, cells: Cells, types: Types) -> State:
        return State.of(cells.stored)

    def combine(self, b: KernelBuilder, x: State, y: State) -> State:
        first, second = map(_as_float, x[0].align(y[0]))
        return State.of(self._better(b, first, second).view(self.element.stored))

    def _better(self, b: KernelBuilder, x: Value, y: Value) -> Value:
        return b.intrinsic("maximum" if self.op == "max" else "minimum", x, y)

    def _stored(self, b: KernelBuilder, key: Value) -> Value:
        value = _as_float(key)
        return value.eq(value).select(value, _as_float(b.constant(key.type, self._top))).view(key.type)


@dataclass(frozen=True)
class RangedExtreme(NativeExtreme):
    """AVX-512's range instruction orders the zeros, and a mask brings in the NaN.

    That is two instructions to a comparison, and none to a load. Every cell must be combined at least once.
    """

    def _better(self, b: KernelBuilder, x: Value, y: Value) -> Value:
        return float_mode.x86_extreme(b, x, y, self.op == "max")

    def _stored(self, b: KernelBuilder, key: Value) -> Value:
        return key


@dataclass(frozen=True)
class QuickMaximum(NativeExtreme):
    """The float32 maximum by x86's own instruction, at a quarter of the work of keys.

    After a NaN, or a result of -0, the kernel hands over. So it must combine every cell at least once, and
    is slowed by whatever else it combines.
    """

    @property
    def name(self) -> str:
        return f"quick_{self.op}_{self.element.name}"

    def _better(self, b: KernelBuilder, x: Value, y: Value) -> Value:
        return float_mode.x86_maximum(b, x, y)

    def _stored(self, b: KernelBuilder, key: Value) -> Value:
        # As an integer, -0 is the lowest of all.
        width = min(floor_power_of_two(key.lanes), b.target.vector_bytes // 4)
        lowest = b.running("lowest", b.constant(I32, 0, width))
        for first in range(0, key.lanes, width):
            lowest.set(lowest.min(key.pick([(first + i) % key.lanes for i in range(width)])))
        return key

    def conclude(self, b: KernelBuilder) -> None:
        hand_over(b, float_mode.saw_nan(b))
        for (name, _), lowest in b.totals.items():
            if name == "lowest":
                hand_over(b, lowest.eq(I32.lowest).any())
                lowest.set(0)


def _as_float(bits: Value) -> Value:
    return bits.view(Type("f", bits.type.bits))


def extreme(results: Results, op: str, target: Target, comparisons: float) -> Extreme:
    """The best exact one, where each cell that is loaded takes part in so many ``comparisons``."""
    element = results.element
    if element.is_float and target.name == "neon":
        has_halves = element.name == "f16" and "+fullfp16" in target.features
        return NativeExtreme(results, op) if element.size > 2 or has_halves else Extreme(results, op)
    # Keys cost at each load and not at each comparison, so they win where windows overlap much.
    if element.is_float and element.size > 2 and target.name == "avx512" and 0 < comparisons <= 9:
        return RangedExtreme(results, op)
    return Extreme(results, op)
