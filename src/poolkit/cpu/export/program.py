"""What an export does: its kernels, and the sizes that each of them takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from poolkit.core.errors import BadValueError
from poolkit.core.sizes import most, where
from poolkit.core.tensor import MAX_BYTES, TensorInfo, byte_span
from poolkit.core.window import whole
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.export.formulas import Formula
from poolkit.cpu.export.layers import array_names
from poolkit.cpu.operators import OPERATORS
from poolkit.cpu.runtime.entry import SCRATCH_ALIGNMENT
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.problem import Problem

#: A kernel may count a little past the end of an array, and that must still be a signed 32-bit number.
_MAX_BYTES_IN_32_BITS = 2**30


class Route(NamedTuple):
    """The plans for the sizes that meet a condition. In a dynamic export their numbers are formulas."""

    condition: Formula
    plans: Sequence[Plan]
    workspace_bytes: Formula
    is_fast: bool = True


@dataclass(frozen=True)
class Program:
    problem: Problem
    target: Target
    routes: Sequence[Route]
    """The first whose condition holds is taken. If none does, the sizes are bad."""
    shapes: "Shapes | None" = None
    """Only a dynamic export has them."""


class Shapes(NamedTuple):
    """The shapes of the outputs, for the inputs that meet a condition."""

    condition: Formula
    outputs: Sequence[Sequence[Formula]]


def most_bytes(target: Target) -> int:
    """Of one array, and of the workspace."""
    return _MAX_BYTES_IN_32_BITS if target.is_32_bit else MAX_BYTES


def reach(tensor: TensorInfo) -> int:
    """The bytes from a tensor's lowest address to its highest, or those of its elements if they are more."""
    low, high = byte_span(tensor)
    return most(high - low, tensor.nbytes)


def plans_of(problem: Problem, target: Target) -> list[Plan]:
    return OPERATORS[type(problem)](problem, whole(problem.dst), target)


def addressable_workspace(plans: Sequence[Plan], target: Target) -> int:
    """Its size in bytes, with room to align it."""
    scratch = most(0, 0, *(plan.scratch_bytes for plan in plans))
    size = where(scratch > 0, scratch + SCRATCH_ALIGNMENT, 0)
    _require_addressable("the workspace", size, target)
    return size


def fixed(problem: Problem, target: Target) -> Program:
    if not problem.dst.size:
        raise BadValueError(f"the output has shape {problem.dst.shape}; an export needs something to compute")
    for name, tensor in zip(array_names(problem), problem.inputs + problem.outputs, strict=True):
        _require_addressable(f"{name}, of shape {tensor.shape},", reach(tensor), target)
    plans = plans_of(problem, target)
    return Program(problem, target, [Route(True, plans, addressable_workspace(plans, target))])


def _require_addressable(subject: str, size: int, target: Target) -> None:
    if size > (limit := most_bytes(target)):
        rule = f"on {target.triple} it must span at most 2**{limit.bit_length() - 1}"
        raise BadValueError(f"{subject} spans {size} bytes; {rule}")
