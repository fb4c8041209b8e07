"""Shuffles whose pattern is known only at run time."""

from poolkit.cpu.codegen.builder import Builder
from poolkit.cpu.codegen.values import I32, I64, U8, Value, join


def permute(b: Builder, values: Value, lanes: Value) -> Value:
    """Lane ``i`` is lane ``lanes[i]`` of ``values``, or anything if there is none. For 32 or 64 bits."""
    size, words = values.lanes * values.type.size, values.type.size // 4
    if size < 16 or b.target.name == "sse2" or b.target.is_32_bit:
        return join([values.lane(lanes.lane(i) & values.lanes - 1) for i in range(values.lanes)])
    if words == 2:
        lanes = (lanes.to(I64) * 0x2_0000_0002 + (1 << 32)).view(I32)
    if size > 16:
        name = "x86.avx2.permd" if size == 32 else "x86.avx512.permvar.si.512"
        return b.builtin(name, I32, size // 4, values.view(I32), lanes).view(values.type)
    name = "aarch64.neon.tbl1.v16i8" if b.target.name == "neon" else "x86.ssse3.pshuf.b.128"
    picks = (lanes * 0x04040404 + 0x03020100).view(U8)
    return b.builtin(name, U8, 16, values.view(U8), picks).view(values.type)
