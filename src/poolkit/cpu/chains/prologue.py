"""The norm and the activation of a chain: their arithmetic, and a reducer that has them for a prologue."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from poolkit.cpu.codegen.builder import KernelBuilder
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.exponentials import exp2, polynomial
from poolkit.cpu.codegen.values import F64, Value
from poolkit.cpu.reducers.base import Cells, Wrapper
from poolkit.cpu.reducers.state import State, Types
from poolkit.ops.chains.activations import TANH_CUBIC, TANH_LINEAR, tail_series
from poolkit.ops.chains.problem import TABLE

#: The rows of the table that a cell needs.
NORM = TABLE[:3]
#: Past this, a power of two is zero or infinite in any type.
_HUGE_EXPONENT = 1100


def _exp(x: Value, factor: float) -> Value:
    """Of ``factor * x``. It is of no matter what NaN gives, since the callers multiply by their argument."""
    return exp2((x * (factor / math.log(2))).clamp(-_HUGE_EXPONENT, _HUGE_EXPONENT))


def activated(
    b: KernelBuilder, name: str, element: Element, norm: Mapping[str, Value], x: Value, grad: Value
) -> tuple[Value, Value]:
    """The activation, and ``grad`` times its slope. What a kernel does not use is never compiled."""
    z = (x - norm["mean"]).mul_add(norm["scale"], norm["shift"]) if norm else x
    one = b.constant(z.type, 1)
    leak = b["leak"].view(F64).to(z.type)
    match name:
        case "identity":
            return z, grad
        case "relu":
            return (z < 0).select(0, z), (z <= 0).select(0, grad)
        case "relu6":
            return (z < 0).select(0, (z > 6).select(6, z)), ((z <= 0) | (z >= 6)).select(0, grad)
        case "leaky_relu":
            return (z > 0).select(z, z * leak), (z > 0).select(grad, grad * leak)
        case "hardswish":
            sloped = (z < 3).select(grad * z.mul_add(1 / 3, 0.5), grad)
            return z * (z + 3).clamp(0, 6) * (1 / 6), (z <= -3).select(0, sloped)
        case "gelu":
            bell = _exp(z * z, -0.5)
            inverse = one / (abs(z) + 4)
            tail = bell * inverse * polynomial(inverse.mul_add(8, -1), tail_series(element.size))
            gate = (z < 0).select(tail, 1 - tail)
            return z * gate, grad * (z * bell).mul_add(1 / math.sqrt(2 * math.pi), gate)
    inner = z if name == "silu" else z * (z * z).mul_add(TANH_CUBIC, TANH_LINEAR)
    rise = z if name == "silu" else z * (z * z).mul_add(3 * TANH_CUBIC, TANH_LINEAR)
    denominator = _exp(inner, -1) + 1
    gate = one / denominator
    return z / denominator, grad * gate * rise.mul_add(1 - gate, 1)


@dataclass(frozen=True)
class Prologue(Wrapper):
    """For the schedules that give their cells' channel."""

    activation: str
    table: int | None
    """The place of the norm's table among the kernel's arrays."""
    channels_last: bool

    @property
    def name(self) -> str:
        return f"{self.activation}_{self.inner.name}"

    @property
    def needs_order(self) -> bool:
        return self.inner.needs_order

    def lift(self, b: KernelBuilder, cells: Cells, types: Types) -> State:
        assert cells.channel
        first, mask = cells.channel
        element = self.element
        real = element.real
        channel, lanes = (first, cells.stored.lanes) if self.channels_last else (first % b["table_width"], 1)
        norm = (
            {
                name: (b.arrays[self.table] + (b["table_width"] * row + channel) * real.size).load(
                    real, lanes, mask=mask
                )
                for row, name in enumerate(NORM)
            }
            if self.table
            else {}
        )
        x = element.widen(b, cells.stored)
        stored = element.narrow(b, activated(b, self.activation, element, norm, x, x)[0])
        return self.inner.lift(b, cells._replace(stored=stored), types)
