"""Thousands of terms can pile up on one cell of a gradient, and a float32 sum of so many would drift.

So each vector of sums counts its terms. After `_TERMS` of them it **spills**: its sums move on to a float64
twin of the canvas, and start again from zero. Most cells never spill, so the twin is cleared and read only in
the patches that do. Sums are named by their offsets in a canvas that has no gaps.
"""

from collections.abc import Iterable

from poolkit.core.integers import ceil_div
from poolkit.cpu.codegen.builder import Index, KernelBuilder, Pointer
from poolkit.cpu.codegen.values import F32, F64, I32, I64, U8, Type, Value
from poolkit.cpu.roi.boxes import Parameters

#: The bytes of float32 sums in a patch.
PATCH_BYTES = 256
_TERMS = 32
#: The marks of used patches that are tested at once.
_MARK_LANES = 32


def reserve(parameters: Parameters, canvas_bytes: int, grains: Iterable[int]) -> None:
    """A **grain** is how many neighbouring sums share a count. Each grain has its own counts."""
    patches = ceil_div(canvas_bytes, PATCH_BYTES)
    parameters.reserve("marks", patches + _MARK_LANES)
    for grain in grains:
        parameters.reserve(f"counts{grain}", ceil_div(canvas_bytes, grain * F32.size) * _counter(grain).size)
    parameters.reserve("twin", 2 * patches * PATCH_BYTES)


def clear(b: KernelBuilder) -> None:
    (b.scratch + b["marks"]).fill(b.constant(U8, 0), b["twin"] - b["marks"])


def count(b: KernelBuilder, sums: Pointer, offset: Value, length: Index, lanes: int, grain: int) -> None:
    """Note that ``length >= lanes`` sums have each taken a term. No other run may start in that grain."""
    type_ = _counter(grain)
    counter = b.scratch + b[f"counts{grain}"] + offset // (grain * F32.size) * type_.size
    terms = counter.load(type_) + (1 << type_.bits) // _TERMS
    counter.store(terms)
    with b.when(terms.eq(0), rare=True):
        last = (offset + (length - 1) * F32.size) // PATCH_BYTES
        for patch in b.range(offset // PATCH_BYTES, last + 1):
            mark = b.scratch + b["marks"] + patch
            with b.when(mark.load(U8).eq(0), rare=True):
                mark.store(b.constant(U8, 1))
                _twin(b, patch * PATCH_BYTES).store(b.constant(I64, 0, PATCH_BYTES // F32.size))
        for at in b.sweep(length, lanes):
            own = sums + at * F32.size
            _twin(b, offset + at * F32.size).accumulate(own.load(F32, lanes).to(F64))
            own.store(b.constant(F32, 0, lanes))


def restore(b: KernelBuilder, sums: Pointer, offset: Value, length: Value) -> None:
    """Give a run of sums, which starts at a patch, back what it has spilled."""
    patch = PATCH_BYTES // F32.size
    patches = (length + (patch - 1)) // patch
    for first in b.range(0, patches, _MARK_LANES):
        is_used = (b.scratch + b["marks"] + offset // PATCH_BYTES + first).load(U8, _MARK_LANES).ne(0)
        is_used &= b.iota(_MARK_LANES) < (patches - first).min(_MARK_LANES).to(I32)
        with b.when(is_used.any()):
            for lane in b.lanes_of(is_used):
                start = (first + lane) * patch
                for at, lanes in b.cover((length - start).min(patch), 16):
                    place = (start + at) * F32.size
                    spilled = _twin(b, offset + place).load(F64, lanes)
                    (sums + place).store((spilled + (sums + place).load(F32, lanes).to(F64)).to(F32))


def _counter(grain: int) -> Type:
    """It wraps round to 0. A processor may have each byte of a word wait for the others."""
    return U8 if grain < 4 else I32


def _twin(b: KernelBuilder, offset: Value) -> Pointer:
    return b.scratch + b["twin"] + offset * 2
