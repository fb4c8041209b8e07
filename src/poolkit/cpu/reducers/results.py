"""The last step of every reducer: from an exact result to a stored one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from poolkit.cpu.codegen import rounding
from poolkit.cpu.codegen.builder import Index, KernelBuilder
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.values import BOOL, F32, F64, I32, I64, U64, Type, Value
from poolkit.cpu.runtime.status import INVALID
from poolkit.ops.pooling import blocks
from poolkit.ops.pooling.problem import Pooling


def signed(value: Value) -> Value:
    return value.to(Type("i", value.type.bits))


def unsigned(value: Value) -> Value:
    return value.to(Type("u", value.type.bits))


def refuse(b: KernelBuilder, is_wrong: Value) -> None:
    """Have the call raise its problem's `failure`, if that holds in any lane."""
    b.result.set(b.result | is_wrong.any().to(I64) * INVALID)


def result_parameters(problem: Pooling) -> dict[str, float]:
    """What a reducer reads at run time."""
    parameters = rounding.rescale_parameters(problem.epilogue.rescale)
    reduction = problem.reduction
    if problem.placement.blocks:
        parameters |= {"too_few": reduction.min_count - 1, "ddof": reduction.ddof}
    if blocks.skips(problem) or reduction.mark is not None:
        parameters |= blocks.Marks.of(problem).bits()
    if problem.epilogue.bounds:
        parameters |= problem.epilogue.bounds._asdict()
    return parameters


@dataclass(frozen=True)
class Results:
    element: Element
    output: Element
    ties: str = ""
    """The rule for rounding to an integer, where there is any rounding."""
    requantises: bool = False
    has_zero_point: bool = True
    """Blocks have none, so their ties need not wait for it."""
    avoids_mark: bool = False
    """Whether a result that rounds to the mark of a hole must be moved off it."""
    may_overflow: bool = False
    real: Type = F64
    """What holds a sum of integers exactly, or as well as can be, on its way to a float."""
    clamps: bool = False
    needs_several: bool = False
    """Whether one valid cell is too few for a result."""

    @classmethod
    def of(cls, problem: Pooling) -> "Results":
        element = Element(problem.src.dtype)
        output = Element(problem.dst.dtype)
        requantises = bool(problem.epilogue.rescale.changes)
        rounds = not output.is_float and (requantises or problem.reduction.op in ("avg", "median"))
        return cls(
            element,
            output,
            problem.epilogue.ties if rounds else "",
            requantises,
            has_zero_point=not problem.placement.blocks,
            avoids_mark=blocks.avoids_nodata(problem),
            may_overflow=problem.may_overflow,
            real=F32 if problem.reduction.narrow_sums and element.size <= 2 else F64,
            clamps=problem.epilogue.bounds is not None,
            needs_several=problem.reduction.min_count > 1,
        )

    def bounded(self, b: KernelBuilder, result: Value) -> Value:
        """A finished result within the layer's bounds. NaN stays."""
        if not self.clamps:
            return result
        output = self.output
        lowest, highest = (b[name].to(output.stored) for name in ("lowest", "highest"))
        if not output.is_float:
            return result.to(output.stored).clamp(lowest, highest)
        real = output.widen(b, result)
        below = real < output.widen(b, lowest)
        return below.select(lowest, (real > output.widen(b, highest)).select(highest, result))

    def of_stored(self, b: KernelBuilder, stored: Value) -> Value:
        """For a result that is one of the input's values."""
        if self.requantises:
            return rounding.requantise(b, stored.to(I32) - b["zero_in"].to(I32), 1, self.element, self.ties)
        if self.output == self.element or not self.output.is_float:
            return stored.to(self.output.stored)
        return self.of_exact(b, (self.element.widen(b, stored) if self.element.is_float else stored).to(F64))

    def of_exact(self, b: KernelBuilder, real: Value) -> Value:
        """For a result that has the same bytes on every device, so its NaN must too."""
        return real.ne(real).select(self.output.stored.highest, self.of_real(b, real))

    def of_real(self, b: KernelBuilder, real: Value) -> Value:
        output = self.output
        result = output.narrow(b, real.to(output.real))
        if not self.avoids_mark:
            return result
        mark = output.widen(b, b["empty"].to(output.stored))
        return _moved(b, result, output.widen(b, result).eq(mark), real < mark.to(real.type))

    def of_sum(self, b: KernelBuilder, sums: Sequence[Value]) -> Value:
        """Of integers. Those of 64 bits come as a sum that has wrapped, and the sum of their top halves."""
        if self.output.is_float:
            return self.of_real(b, self._real(sums))
        if self.may_overflow:
            high, _ = _halves(sums)
            refuse(b, high.ne(sums[0] >> 32))
        return sums[0].to(self.output.stored)

    def of_mean(self, b: KernelBuilder, sums: Sequence[Value], count: Index) -> Value:
        """Of the same sums."""
        if self.output.is_float:
            return self.of_real(b, self._real(sums) / signed(b.word(count)).to(self._real(sums).type))
        total = sums[0]
        number = b.word(count).to(total.type)
        mean = _wide_mean(sums, number.to(U64), self.ties) if sums[1:] else self._mean(b, total, count)
        result = mean.to(self.output.stored)
        if not self.avoids_mark:
            return result
        # Where the mean is the mark this difference is small, even if the total has wrapped.
        excess = signed(total - mean.to(total.type) * number)
        return _moved(b, result, result.eq(b["empty"].to(result.type)), excess < 0)

    def is_missing(self, b: KernelBuilder, count: Value) -> Value:
        if not self.needs_several:
            return count.eq(0)
        return count <= b["too_few"].min(min(count.type.highest, I64.highest)).to(count.type)

    def or_mark(self, b: KernelBuilder, result: Value, count: Value) -> Value:
        return self.is_missing(b, count).select(b["empty"].to(result.type), result)

    def _real(self, sums: Sequence[Value]) -> Value:
        if len(sums) == 1:
            return (sums[0].to(I32) if sums[0].type.bits < 32 else sums[0]).to(self.real)
        high, low = _halves(sums)
        return high.to(F64) * 2.0**32 + low.to(F64)

    def _mean(self, b: KernelBuilder, total: Value, count: Index) -> Value:
        stored = self.element.stored
        number = b.word(count).to(total.type)
        rounds_from_zero_point = self.has_zero_point and not self.ties.endswith("_stored")
        origin = (b["zero_in"] if rounds_from_zero_point else b.word(0)).to(total.type)

        def divided() -> Value:
            biased = unsigned(total - number * stored.lowest)
            return rounding.integer_mean(b, biased, count, self.element, self.ties)

        def shifted() -> Value:
            shift = b.intrinsic("cttz", number, b.constant(BOOL, 1))
            floor = total >> shift
            tie_goes_up = (floor ^ origin) & 1 if self.ties.startswith("even") else floor >= origin
            mean = (total + ((number >> 1) - 1) + tie_goes_up.to(total.type)) >> shift
            # The bound always holds; stating it lets LLVM pack with one saturating instruction.
            return signed(mean).clamp(stored.lowest, stored.highest).to(stored)

        if isinstance(count, int):
            return shifted() if count > 1 and count.bit_count() == 1 else divided()
        if count.lanes > 1 or total.lanes == 1 or total.lanes.bit_count() > 1:
            return divided()
        # Large blocks, and the later levels of a pyramid, learn only at run time that a shift will do.
        is_power_of_two = (count & count - 1).eq(0) & (count > 1)
        return either(b, is_power_of_two, shifted, divided, total.to(stored))


def either(
    b: KernelBuilder, condition: Value, first: Callable[[], Value], second: Callable[[], Value], model: Value
) -> Value:
    """One of two results with the type of ``model``. Only the chosen one is computed."""
    result = b.variable(model)
    with b.when(condition):
        result.set(first())
    with b.when(~condition):
        result.set(second())
    return result.get()


def _moved(b: KernelBuilder, result: Value, hits: Value, is_under: Value) -> Value:
    return hits.select(is_under.select(b["below"].to(result.type), b["above"].to(result.type)), result)


def _halves(sums: Sequence[Value]) -> tuple[Value, Value]:
    """The sum of 64-bit integers as a multiple of 2**32, and what is left over."""
    wrapped, high = sums
    low = unsigned(wrapped - (high << 32))
    return high + (low >> 32).to(high.type), low & 0xFFFFFFFF


def _wide_mean(sums: Sequence[Value], count: Value, ties: str) -> Value:
    """Long division, in two digits of 32 bits, of a sum that is first made positive."""
    high, low = _halves(sums)
    lowest = high.type.lowest
    high = unsigned(high) + count * (-lowest >> 32)
    rest = (high % count) << 32 | low
    floor = (((high // count) << 32 | rest // count) ^ lowest).to(sums[0].type)
    tie_goes_up = (floor & 1).ne(0) if ties.startswith("even") else floor >= 0
    return floor + ((rest % count) * 2 + tie_goes_up.to(U64) > count).to(floor.type)
