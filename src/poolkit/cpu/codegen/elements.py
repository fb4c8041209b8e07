"""Element types as generated code sees them."""

from dataclasses import dataclass

import numpy as np

from poolkit.core import dtypes
from poolkit.core.dtypes import DType
from poolkit.cpu.codegen.builder import Builder, Pointer, Step
from poolkit.cpu.codegen.values import F16, F32, F64, I16, I32, U16, U32, Type, Value


@dataclass(frozen=True)
class Element:
    """Floats are loaded and stored as signed integers; ``widen`` and ``narrow`` give them meaning."""

    dtype: DType

    @property
    def name(self) -> str:
        return dtypes.short_name(self.dtype)

    @property
    def size(self) -> int:
        return self.dtype.itemsize

    @property
    def is_float(self) -> bool:
        return dtypes.is_float(self.dtype)

    @property
    def stored(self) -> Type:
        return Type("u" if self.dtype.kind in "ub" else "i", 8 * self.size)

    @property
    def real(self) -> Type:
        """The float type to compute in."""
        return F64 if self.dtype == np.float64 else F32

    def load(self, at: Pointer, lanes: int = 1, step: Step = None, mask: Value | None = None) -> Value:
        """As `Pointer.load`."""
        return self.normalised(at.load(self.stored, lanes, step, mask))

    def normalised(self, stored: Value) -> Value:
        """A true bool may be any byte but zero, and becomes 1."""
        return stored.min(1) if self.dtype.kind == "b" else stored

    def widen(self, b: Builder, stored: Value) -> Value:
        if not self.is_float:
            return stored.to(self.real)
        if self.size > 2:
            return stored.view(self.real)
        if self.name == "bf16":
            return (stored.to(U16).to(U32) << 16).view(F32)
        if b.target.converts_half:
            return stored.view(F16).to(F32)
        magnitude = (stored & 0x7FFF).to(I32) << 13
        subnormal = (stored & 0x3FF).to(F32) * 2.0**-24
        bits = (magnitude < 0x400 << 13).select(subnormal.view(I32), magnitude + (112 << 23))
        bits = (magnitude >= 0x7C00 << 13).select(magnitude | 0x7F800000, bits)
        return (bits | (stored.to(I32) & I32.lowest)).view(F32)

    def narrow(self, b: Builder, real: Value) -> Value:
        """Round to the nearest stored float."""
        if self.size > 2:
            return real.view(self.stored)
        bits = real.view(I32)
        if self.name == "bf16":
            rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
            return real.ne(real).select(0x7FFF, rounded).to(I16)
        if b.target.converts_half:
            return real.to(F16).view(I16)
        magnitude = bits & I32.highest
        # Adding 0.5 leaves a subnormal half's bits, rounded, at the bottom of the mantissa.
        subnormal = (abs(real) + 0.5).view(I32) - (126 << 23)
        normal = ((magnitude - (112 << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13).min(0x7C00)
        half = real.ne(real).select(0x7E00, (magnitude < 113 << 23).select(subnormal, normal))
        return (half | (bits >> 16 & 0x8000)).to(I16)
