"""The activations of a chain and their slopes, in vectors."""

import math

from poolkit.cpu.codegen.exponentials import exp2, polynomial
from poolkit.cpu.codegen.values import Value
from poolkit.ops.chains.activations import TANH_CUBIC, TANH_LINEAR, tail_series

#: Past this, a power of two is zero or infinite in any type.
_HUGE_EXPONENT = 1100


def _exp(x: Value, factor: float) -> Value:
    """Of ``factor * x``. It is of no matter what NaN gives, since the callers multiply by their argument."""
    return exp2((x * (factor / math.log(2))).clamp(-_HUGE_EXPONENT, _HUGE_EXPONENT))


def activated(name: str, z: Value, grad: Value, leak: Value, itemsize: int) -> tuple[Value, Value]:
    """The activation, and ``grad`` times its slope. What a kernel does not use is never compiled."""
    one = z.code.constant(z.type, 1)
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
            tail = bell * inverse * polynomial(inverse.mul_add(8, -1), tail_series(itemsize))
            gate = (z < 0).select(tail, 1 - tail)
            return z * gate, grad * (z * bell).mul_add(1 / math.sqrt(2 * math.pi), gate)
    inner = z if name == "silu" else z * (z * z).mul_add(TANH_CUBIC, TANH_LINEAR)
    rise = z if name == "silu" else z * (z * z).mul_add(3 * TANH_CUBIC, TANH_LINEAR)
    denominator = _exp(inner, -1) + 1
    gate = one / denominator
    return z / denominator, grad * gate * rise.mul_add(1 - gate, 1)
