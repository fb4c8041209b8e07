"""Exact float extremes without keys, on AVX-512."""

from dataclasses import dataclass

from poolkit.cpu.codegen import float_mode
from poolkit.cpu.codegen.builder import Index, KernelBuilder
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import Value
from poolkit.cpu.pooling.neon import NativeExtreme
from poolkit.cpu.pooling.reducers import Extreme, Finished, Reducer


@dataclass(frozen=True)
class RangedExtreme(NativeExtreme):
    """Max or min of floats by AVX-512's range instruction, which orders zeros, and a mask for NaN.

    That is two instructions to a comparison, and none to a load. Every cell must be combined at least once.
    """

    @staticmethod
    def replaces(reducer: Reducer, target: Target) -> "RangedExtreme | None":
        element = reducer.element
        if type(reducer) is Extreme and element.is_float and element.size > 2 and target.name == "avx512":
            return RangedExtreme(**vars(reducer))
        return None

    def combine(self, b: KernelBuilder, x: Value, y: Value) -> Value:
        real = self.element.real
        return float_mode.x86_extreme(b, x.view(real), y.view(real), self.op == "max").view(x.type)

    def finish(self, b: KernelBuilder, total: Value, cells: Index, divisor: Index) -> Finished:
        return Finished(total)
