"""Changing the width of integer lanes without moving them between the 16-byte blocks of a register.

x86 widens and narrows within such blocks, and putting the lanes back in order costs a slow shuffle. Code that
keeps wide lanes in x86's own order needs none. With 16-byte registers that order is the natural one.
"""

from poolkit.cpu.codegen.builder import Builder
from poolkit.cpu.codegen.values import I8, I16, I32, U8, U16, Type, Value, join

_BLOCK = 16
_X86_DOTS = {16: "sse2.pmadd.wd", 32: "avx2.pmadd.wd", 64: "avx512.pmaddw.d.512"}
_X86_BYTE_DOTS = {16: "ssse3.pmadd.ub.sw.128", 32: "avx2.pmadd.ub.sw", 64: "avx512.pmaddubs.w.512"}
_X86_PACKS = {
    I8: {16: "sse2.packsswb.128", 32: "avx2.packsswb", 64: "avx512.packsswb.512"},
    I16: {16: "sse2.packssdw.128", 32: "avx2.packssdw", 64: "avx512.packssdw.512"},
}


def _order(b: Builder, narrow: Value) -> list[int]:
    """For each narrow lane, the wide lane that x86 would pack into it."""
    half = min(_BLOCK // narrow.type.size // 2, narrow.lanes)
    register = max(min(b.target.vector_bytes // narrow.type.size, narrow.lanes) // 2, half)
    blocks = [
        first + within + side
        for first in range(0, narrow.lanes, 2 * register)
        for within in range(0, register, half)
        for side in (0, register)
    ]
    return [start + lane for start in blocks for lane in range(half)][: narrow.lanes]


def _registers(b: Builder, value: Value, most_bytes: int) -> list[Value]:
    """A value as x86 registers of up to so many bytes; none on another processor, or if it is too short."""
    size = min(b.target.vector_bytes, most_bytes)
    if not b.target.is_x86 or size < _BLOCK:
        return []
    lanes = size // value.type.size
    return [value.pick(range(first, first + lanes)) for first in range(0, value.lanes, lanes)]


def pack(b: Builder, wide: Value) -> Value:
    """Saturate int32 to int16, or int16 to int8, in x86's order."""
    type_ = Type("i", wide.type.bits // 2)
    if parts := _registers(b, wide, wide.lanes * type_.size):
        name, lanes = f"x86.{_X86_PACKS[type_][parts[0].lanes * wide.type.size]}", 2 * parts[0].lanes
        return join([b.builtin(name, type_, lanes, *parts[i : i + 2]) for i in range(0, len(parts), 2)])
    return wide.clamp(type_.lowest, type_.highest).to(type_)


def truncate(b: Builder, wide: Value) -> Value:
    """The low 16 bits of each int32, in the order of `pack`."""
    parts = [part.view(U16) for part in _registers(b, wide, 2 * wide.lanes)]
    if not parts:
        return wide.to(U16)
    lanes = [2 * lane for lane in _order(b, parts[0])]
    return join([first.pick(lanes, second) for first, second in zip(parts[::2], parts[1::2], strict=True)])


def unshuffle(b: Builder, narrow: Value) -> Value:
    """Undo the order of `pack`, before it or after it."""
    order = _order(b, narrow)
    return narrow.pick(sorted(range(narrow.lanes), key=order.__getitem__))


def pairs(b: Builder, x: Value, y: Value) -> Value:
    """Lanes of ``x`` and ``y`` side by side, in the order that `pack` makes natural."""
    x, y = unshuffle(b, x), unshuffle(b, y)
    return x.pick([lane + side for lane in range(x.lanes) for side in (0, x.lanes)], y)


def dot(b: Builder, x: Value, y: Value) -> Value:
    """The int32 dot product of each two adjacent int16 lanes."""
    if parts := [*zip(_registers(b, x, 2 * x.lanes), _registers(b, y, 2 * y.lanes), strict=True)]:
        lanes = parts[0][0].lanes // 2
        return join([b.builtin(f"x86.{_X86_DOTS[4 * lanes]}", I32, lanes, *part) for part in parts])
    even, odd = (
        x.pick(range(side, x.lanes, 2)).to(I32) * y.pick(range(side, y.lanes, 2)).to(I32) for side in (0, 1)
    )
    return even + odd


def pair_sums(b: Builder, values: Value) -> Value:
    """The totals of neighbouring integer lanes, in lanes twice as wide, without a shuffle."""
    bits = values.type.bits
    lanes = min(values.lanes, b.target.vector_bytes)
    if bits == 8 and lanes >= 16 and b.target.is_x86 and b.target.name != "sse2":
        ones = b.constant(U8, 1, lanes)
        parts = [values.pick(range(i, i + lanes)) for i in range(0, values.lanes, lanes)]
        # It multiplies unsigned bytes by signed ones.
        operands = [(ones, part) if values.type.kind == "i" else (part, ones) for part in parts]
        return join([b.builtin(f"x86.{_X86_BYTE_DOTS[lanes]}", I16, lanes // 2, *pair) for pair in operands])
    pairs = values.view(Type(values.type.kind, 2 * bits))
    return (pairs << bits >> bits) + (pairs >> bits)
