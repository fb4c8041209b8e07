"""Exact integer means, and requantisation."""

from contextlib import nullcontext

from poolkit.core.quantization import Rescale
from poolkit.cpu.codegen.builder import Index, KernelBuilder
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.values import F32, F64, I32, U16, U32, Type, Value

# Adding this to a float32 under 2**22 leaves the nearest integer at the bottom of its mantissa.
_ROUNDER = 1.5 * 2**23
_ROUNDER_BITS = 0x4B400000


def rescale_parameters(rescale: Rescale) -> dict[str, float]:
    return {"zero_in": rescale.zero_in, "zero_out": rescale.zero_out, "ratio": rescale.ratio}


def round_small(value: Value) -> Value:
    """The nearest int32, halves to even, of a float32 under 2**22."""
    return (value + _ROUNDER).view(I32) - _ROUNDER_BITS


def _tie_goes_down(up: Value, origin: Value, ties: str) -> Value:
    """Whether a tie that was rounded up to ``up`` belongs one lower. ``origin`` is the rule's zero."""
    return ((up ^ origin) & 1).ne(0) if ties.startswith("even") else up <= origin


def store_steps(b: KernelBuilder, steps: Value, element: Element, ties: str) -> Value:
    """Round a real value, given in output steps, add the zero point and saturate."""
    limit = 4 << min(element.stored.bits, 16)  # Past any zero point, and small enough to round.
    steps, zero = steps.clamp(-limit, limit), b["zero_out"].to(I32)
    nearest = round_small(steps)
    stored = nearest + zero
    if ties != "even":
        excess = steps - nearest.to(F32)
        up = stored + excess.eq(0.5).to(I32)
        origin = b.constant(I32, 0) if ties.endswith("_stored") else zero
        stored = up - (abs(excess).eq(0.5) & _tie_goes_down(up, origin, ties)).to(I32)
    return stored.clamp(element.stored.lowest, element.stored.highest).to(element.stored)


def requantise(b: KernelBuilder, total: Value, divisor: Index, element: Element, ties: str) -> Value:
    """The stored form of ``total / divisor``, where ``total`` sums stored values less their zero point."""
    count = divisor.to(F32) if isinstance(divisor, Value) else divisor
    return store_steps(b, total.to(F32) * b.float32("ratio") / count, element, ties)


def integer_mean(b: KernelBuilder, total: Value, divisor: Index, element: Element, ties: str) -> Value:
    """The exactly rounded mean of values that were summed less their type's lowest value.

    ``total`` has room for half the divisor more, and in 32 bits its top bit is clear.
    """
    type_, bias = total.type, -element.stored.lowest
    count = divisor.to(type_) if isinstance(divisor, Value) else b.constant(type_, divisor)
    numerator = total + (count >> 1)
    origin = b.constant(type_, bias) if ties.endswith("_stored") else (b["zero_in"] + bias).to(type_)
    if isinstance(divisor, int) and type_ == U16:
        mean = numerator // divisor
    elif isinstance(divisor, int) and divisor << element.stored.bits <= 2**21:
        # The true quotient of numerator + 1/2 is further from any integer than float32 can err.
        mean = numerator.to(I32).to(F32).mul_add(1 / divisor, 0.5 / divisor).to(I32).to(type_)
    else:
        mean = _divide(numerator, count, element)
    if not (isinstance(divisor, int) and divisor % 2):
        is_even = (count & 1).eq(0)
        mean = b.variable(mean)
        with b.when(is_even) if count.lanes == 1 and isinstance(divisor, Value) else nullcontext():
            tie = (mean * count).eq(numerator) & is_even
            mean.set(mean - (tie & _tie_goes_down(mean.get(), origin, ties)).to(type_))
    # The bound always holds; stating it lets LLVM pack with one saturating instruction.
    signed = mean.to(Type("i", type_.bits))
    return (signed - bias).clamp(element.stored.lowest, element.stored.highest).to(element.stored)


def _divide(numerator: Value, count: Value, element: Element) -> Value:
    """Floor division, which no processor does on vectors: estimate from below, then correct by one."""
    if numerator.type == U16:
        reciprocal = (count.code.constant(F32, 65535) / count.to(F32)).to(I32).to(U16)
        wide = numerator.to(U32) * reciprocal.splat(numerator.lanes).to(U32)
        estimate = (wide >> 16).to(U16)
    else:
        real = F32 if numerator.type == U32 and element.size <= 2 else F64
        signed = Type("i", numerator.type.bits)
        shortfall = count.code.constant(real, 1 - 2.0 ** (-20 if real == F32 else -48))
        reciprocal = shortfall / count.to(signed).to(real)
        estimate = (numerator.to(signed).to(real) * reciprocal).to(signed).to(numerator.type)
    return estimate + (numerator - estimate * count >= count).to(numerator.type)
