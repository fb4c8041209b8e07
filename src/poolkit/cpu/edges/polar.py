"""Magnitude and phase on the CPU."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from poolkit.core.sizes import most, where
from poolkit.core.window import Window
from poolkit.cpu.codegen import tiles
from poolkit.cpu.codegen.builder import Builder, KernelBuilder, Pointer
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.codegen.values import I16, U16, Value
from poolkit.cpu.edges import polar_floats, polar_integers
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.edges.angles import SMALL_GRADIENT
from poolkit.ops.edges.polar import MagnitudePhaseInfo, Polar, wraps_at_180

_RUN = 4096
_PREFETCH_BYTES = 2048
_LINE = 64


def outputs(
    b: Builder, info: MagnitudePhaseInfo, element: Element, gx: Value, gy: Value, largest: int | None = None
) -> Iterator[Value]:
    """The stored magnitude, phase or both of stored gradients, whose size may have a known bound.

    Storing each as it comes frees its registers.
    """
    if element.is_float:
        gx, gy = element.widen(b, gx), element.widen(b, gy)
        if info.outputs != "phase":
            yield element.narrow(b, polar_floats.magnitude(gx, gy, info.norm))
        if info.outputs != "magnitude":
            yield element.narrow(b, polar_floats.phase(b, gx, gy, info.signed, element.dtype))
        return
    gradients = polar_integers.Gradients(b, gx, gy, largest or -gx.type.lowest)
    if info.outputs != "phase":
        yield gradients.magnitude(info.norm)
    if info.outputs != "magnitude":
        phase = gradients.phase(info.signed)
        yield phase.eq(180).select(0, phase) if wraps_at_180(info) else phase


def prefetch(pointer: Pointer, size: int, distance: int = _PREFETCH_BYTES) -> None:
    """Ask for every cache line of an access of ``size`` bytes that is to come ``distance`` further on."""
    for offset in range(0, size, _LINE):
        (pointer + (distance + offset)).prefetch()


def lanes_for(element: Element, target: Target, count: int) -> int:
    """Two vectors at once overlap their divisions. int32 counts as int16, to which its phase is narrowed."""
    widest = 1 if target.general else 2 * target.vector_bytes // (4 if element.is_float else 2)
    # Short runs share a few widths, and so a few kernels.
    return most(1, *(where(count >= widest // part, widest // part, 1) for part in (1, 2, 8)))


@dataclass(frozen=True)
class Elementwise:
    info: MagnitudePhaseInfo
    element: Element
    lanes: int
    outer_loops: int
    packed: tuple[bool, ...]

    @property
    def name(self) -> str:
        return f"{self.info.name}_{self.element.name}"

    def build(self, b: KernelBuilder) -> None:
        names = ("gx", "gy", "first", "second")[: len(self.packed)]
        b.name_operands(*names)
        counts = [b[f"count{loop}"] for loop in range(1, self.outer_loops)]
        for *outer, part in b.items(*counts, b["run_parts"]):
            rows = [b.operand(name) + b[f"offset{i}"] for i, name in enumerate(names)]
            for loop, index in enumerate(outer[: self.outer_loops]):
                rows = [row + index * b[f"stride{loop}_{i}"] for i, row in enumerate(rows)]
            self._run(b, rows, *tiles.share(b, "run", part))

    def _run(self, b: KernelBuilder, rows: list[Pointer], first: Value, last: Value) -> None:
        steps = [
            None if packed else b[f"stride{self.outer_loops}_{i}"] for i, packed in enumerate(self.packed)
        ]

        def element(array: int, at: Value, size: int) -> Pointer:
            step = steps[array]
            pointer = rows[array] + (first + at) * (size if step is None else step)
            prefetch(pointer, size * self.lanes if step is None else size)
            return pointer

        for at in b.sweep(last - first, self.lanes):
            gx, gy = (
                element(i, at, self.element.size).load(self.element.stored, self.lanes, steps[i])
                for i in (0, 1)
            )
            for largest in self._bounds(b, gx, gy):
                for array, result in enumerate(outputs(b, self.info, self.element, gx, gy, largest), start=2):
                    element(array, at, result.type.size).store(result, steps[array])

    def _bounds(self, b: KernelBuilder, gx: Value, gy: Value) -> Iterator[int | None]:
        """A branch for each bound. The gradients of 8-bit images are mostly small, and need less work."""
        if gx.type != I16 or self.element.is_float or self.info.norm == "l1" or self.info.outputs == "phase":
            yield None
            return
        large = (abs(gx).to(U16).max(abs(gy).to(U16)) > SMALL_GRADIENT).any()
        with b.when(~large):
            yield SMALL_GRADIENT
        with b.when(large):
            yield None


def plans(problem: Polar, region: Window, target: Target) -> list[Plan]:
    offsets, loops = problem.traverse(region, in_place=target.general)
    *outer, inner = loops
    element, tensors = Element(problem.src.dtype), problem.inputs + problem.outputs
    parts = most(inner.count // _RUN, 1)
    parameters = tiles.share_parameters("run", 0, inner.count, parts)
    parameters |= {f"offset{i}": offset for i, offset in enumerate(offsets)}
    for number, loop in enumerate(loops):
        parameters[f"count{number}"] = loop.count
        parameters |= {f"stride{number}_{i}": stride for i, stride in enumerate(loop.strides)}
    lanes = lanes_for(element, target, inner.count)
    steps = zip(inner.strides, tensors, strict=True)
    packed = tuple(not target.general and stride == t.dtype.itemsize for stride, t in steps)
    rows = math.prod(loop.count for loop in outer)
    variant = Elementwise(problem.info, element, lanes, len(outer), packed)
    return [Plan(variant, parameters, rows * parts, 20 * rows * inner.count)]
