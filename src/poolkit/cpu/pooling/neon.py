"""What NEON does in one instruction, and x86 does not."""

from collections.abc import Callable
from dataclasses import dataclass

from poolkit.core import dtypes
from poolkit.cpu.codegen.builder import Index, KernelBuilder
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import Type, Value
from poolkit.cpu.pooling.reducers import Extreme, Finished, Reducer


@dataclass(frozen=True)
class NativeExtreme(Extreme):
    """``fmax`` and ``fmin`` pass a NaN on and order the zeros, so floats need no keys."""

    @staticmethod
    def replaces(reducer: Reducer, target: Target) -> "NativeExtreme | None":
        types = ("f32", "f64", "f16") if "+fullfp16" in target.features else ("f32", "f64")
        if target.name == "neon" and type(reducer) is Extreme and reducer.element.name in types:
            return NativeExtreme(**vars(reducer))
        return None

    @property
    def name(self) -> str:
        return f"native_{super().name}"

    def identity(self, b: KernelBuilder, type_: Type) -> Value:
        sign = type_.lowest if self.op == "max" else 0
        return b.constant(type_, sign + dtypes.infinity_bits(self.element.dtype))

    def lift(self, b: KernelBuilder, stored: Value, type_: Type, position: Callable[[], Value]) -> Value:
        return stored

    def combine(self, b: KernelBuilder, x: Value, y: Value) -> Value:
        operands = (_as_float(operand) for operand in x.align(y))
        return b.intrinsic("maximum" if self.op == "max" else "minimum", *operands).view(x.type)

    def finish(self, b: KernelBuilder, total: Value, cells: Index, divisor: Index) -> Finished:
        """Every device gives the same NaN."""
        value, nan = _as_float(total), _as_float(b.constant(total.type, self._top))
        return Finished(value.eq(value).select(value, nan).view(total.type))


def _as_float(bits: Value) -> Value:
    return bits.view(Type("f", bits.type.bits))
