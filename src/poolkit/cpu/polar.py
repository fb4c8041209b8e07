"""Magnitude and phase on the CPU."""

import math
from dataclasses import dataclass

from poolkit.core.integers import floor_power_of_two
from poolkit.core.window import Window
from poolkit.cpu import polar_math, tiles
from poolkit.cpu.elements import Element
from poolkit.cpu.runtime.builder import Builder, KernelBuilder
from poolkit.cpu.runtime.job import Plan
from poolkit.cpu.runtime.target import Target
from poolkit.cpu.runtime.values import Value
from poolkit.ops.polar import MagnitudePhaseInfo, Polar

_RUN = 4096


def outputs(b: Builder, info: MagnitudePhaseInfo, element: Element, gx: Value, gy: Value) -> list[Value]:
    """The stored magnitude, phase or both of stored gradients."""
    results = []
    if element.is_float:
        gx, gy = element.widen(b, gx), element.widen(b, gy)
    if info.outputs != "phase":
        magnitude = polar_math.float_magnitude if element.is_float else polar_math.integer_magnitude
        results.append(magnitude(gx, gy, info.norm))
    if info.outputs != "magnitude":
        results.append(
            polar_math.float_phase(gx, gy, info.signed, element.dtype)
            if element.is_float
            else polar_math.integer_phase(b, gx, gy, info.signed)
        )
    return [element.narrow(b, result) for result in results] if element.is_float else results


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
        counts = [b[f"count{loop}"] for loop in range(1, self.outer_loops)]
        for *outer, part in b.items(*counts, b["run_parts"]):
            first, last = tiles.share(b, "run", part)
            rows = [b.arrays[i] + b[f"offset{i}"] for i in range(len(self.packed))]
            for loop, index in enumerate(outer[: self.outer_loops]):
                rows = [row + index * b[f"stride{loop}_{i}"] for i, row in enumerate(rows)]
            steps = [
                None if packed else b[f"stride{self.outer_loops}_{i}"] for i, packed in enumerate(self.packed)
            ]
            for offset in b.sweep(last - first, self.lanes):
                at, stored = first + offset, self.element.stored
                gx, gy = (
                    (row + at * (stored.size if step is None else step)).load(stored, self.lanes, step)
                    for row, step in zip(rows[:2], steps[:2], strict=True)
                )
                for row, step, result in zip(
                    rows[2:], steps[2:], outputs(b, self.info, self.element, gx, gy), strict=True
                ):
                    (row + at * (result.type.size if step is None else step)).store(result, step)


def plans(problem: Polar, window: Window, target: Target) -> list[Plan]:
    offsets, loops = problem.traverse(window)
    *outer, inner = loops
    element, tensors = Element(problem.src.dtype), problem.inputs + problem.outputs
    parts = max(inner.count // _RUN, 1)
    parameters = tiles.share_parameters("run", 0, inner.count, parts)
    parameters |= {f"offset{i}": offset for i, offset in enumerate(offsets)}
    for number, loop in enumerate(loops):
        parameters[f"count{number}"] = loop.count
        parameters |= {f"stride{number}_{i}": stride for i, stride in enumerate(loop.strides)}
    lanes = min(2 * target.vector_bytes // max(element.size, 4), floor_power_of_two(inner.count))
    packed = tuple(stride == t.dtype.itemsize for stride, t in zip(inner.strides, tensors, strict=True))
    rows = math.prod(loop.count for loop in outer)
    variant = Elementwise(problem.info, element, lanes, len(outer), packed)
    return [Plan(variant, parameters, rows * parts, 20 * rows * inner.count)]
