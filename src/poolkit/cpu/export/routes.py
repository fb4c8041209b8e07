"""An export's kernels, and the sizes that each of them takes.

For a dynamic export, `resolve` and the planners are traced at many sizes. Sizes near the exported ones get
the planners' usual kernels, and all others their general one. Sizes that fit no trace are refused, so the
choice of samples can never make a call unsafe.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from poolkit.core import selection
from poolkit.core.errors import BadValueError
from poolkit.core.sizes import most, where
from poolkit.core.tensor import MAX_BYTES, byte_span
from poolkit.core.tracing.record import Traced
from poolkit.core.tracing.replay import mapped
from poolkit.core.window import whole
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.export import arguments, layers, samples
from poolkit.cpu.export.arguments import Array
from poolkit.cpu.export.formulas import Formula, Formulas, SizeClass, Trace
from poolkit.cpu.operators import OPERATORS
from poolkit.cpu.runtime.entry import SCRATCH_ALIGNMENT
from poolkit.cpu.runtime.job import Plan
from poolkit.ops.problem import Problem

#: Each one adds to the size of the code.
_MOST_FAST_ROUTES = 4


class Route(NamedTuple):
    """The plans for the sizes that meet a condition. In a dynamic export their numbers are formulas."""

    condition: Formula
    plans: Sequence[Plan]
    workspace_bytes: Formula
    is_fast: bool = True


def most_bytes(target: Target) -> int:
    """Of one array or workspace. In 32 bits, twice as much would not be a ``ptrdiff_t``."""
    return 2**30 if target.is_32_bit else MAX_BYTES


def _require_addressable(subject: str, size: int, target: Target) -> None:
    if size > (limit := most_bytes(target)):
        rule = f"on {target.triple} it must span at most 2**{limit.bit_length() - 1}"
        raise BadValueError(f"{subject} spans {size} bytes; {rule}")


def _route(problem: Problem, target: Target) -> Route:
    plans = OPERATORS[type(problem)](problem, whole(problem.dst), target)
    scratch = most(0, *(plan.scratch_bytes for plan in plans))
    workspace = where(scratch > 0, scratch + SCRATCH_ALIGNMENT, 0)
    _require_addressable("the workspace", workspace, target)
    return Route(True, plans, workspace)


def fixed(problem: Problem, target: Target) -> Route:
    if not problem.dst.size:
        raise BadValueError(f"the output has shape {problem.dst.shape}; an export needs something to compute")
    for name, tensor in layers.tensors(problem).items():
        low, high = byte_span(tensor)
        _require_addressable(f"{name}, of shape {tensor.shape},", max(high - low, tensor.nbytes), target)
    return _route(problem, target)


def for_any_sizes(problem: Problem, formulas: Formulas) -> list[Route]:
    """The first whose condition holds is to be taken."""
    target = formulas.b.target
    with selection.observed() as choices:
        _route(problem, target)
    # The exported sizes choose the schedule, so no costs are added up at run time.
    with selection.observed(force=choices[0].schedule if choices else None):
        routes = _routes(problem, target, formulas, samples.usual(problem))[:_MOST_FAST_ROUTES]
    routes += _routes(problem, replace(target, general=True), formulas, samples.extreme(problem))
    is_sound = _are_sound(problem, formulas, len(layers.tensors(problem)))
    return [route._replace(condition=formulas.where(is_sound, route.condition, False)) for route in routes]


def output_shapes(problem: Problem, formulas: Formulas) -> tuple[Formula, list[Formula]]:
    """Whether the inputs' sizes are valid, and then the outputs'."""

    def shaped(sample: Sequence[Array]) -> SizeClass:
        trace = Trace()
        inputs = [array.dense() for array in _traced(problem, trace, sample)[: len(problem.inputs)]]
        outputs = layers.resolved(problem, inputs).outputs
        return formulas.of(trace, [size for tensor in outputs for size in tensor.shape])

    condition, sizes = formulas.merged([*samples.explored(problem, shaped, samples.extreme(problem))])
    return formulas.where(_are_sound(problem, formulas, len(problem.inputs)), condition, False), sizes


def _are_sound(problem: Problem, formulas: Formulas, count: int) -> Formula:
    """Whether the first so many arrays are such that the traces' arithmetic holds for them."""
    trace = Trace()
    arrays = arguments.split(problem, map(trace.input, arguments.joined(arguments.exported(problem))))
    are_sound = True
    for number, array in enumerate(arrays[:count]):
        are_sound &= array.is_sound(most_bytes(formulas.b.target), number >= len(problem.inputs))
        for axis, size in enumerate(array.shape):
            are_sound &= size >= arguments.least_size(problem, number, axis)
    return formulas.of(trace, [are_sound]).results[0]


def _traced(problem: Problem, trace: Trace, sample: Sequence[Array]) -> list[Array]:
    arrays = arguments.split(problem, map(trace.input, arguments.joined(sample)))
    for number, array in enumerate(arrays):
        for axis, size in enumerate(array.shape):
            size.bounds = arguments.least_size(problem, number, axis), MAX_BYTES  # See `_are_sound`.
    return arrays


def _planned(problem: Problem, target: Target, formulas: Formulas, sample: Sequence[Array]) -> Any:
    """Each plan's variant with the names of its parameters, and the class of sizes that gets those."""
    trace = Trace()
    count = len(problem.inputs)
    arrays = _traced(problem, trace, sample)
    dense = [array.dense() for array in arrays]
    layer = layers.resolved(problem, dense[:count], dense[count:])
    tensors = tuple(map(Array.strided, arrays, layer.inputs + layer.outputs))
    layer = replace(layer, inputs=tensors[:count], outputs=tensors[count:])
    route = _route(layer, target) if layer.dst.shape[0] else Route(True, [], 0)
    kernels = tuple((mapped(plan.variant, Traced.pin), tuple(plan.parameters)) for plan in route.plans)
    numbers = [number for plan in route.plans for number in (plan.items, *plan.parameters.values())]
    return kernels, formulas.of(trace, [route.workspace_bytes, *numbers])


def _routes(problem: Problem, target: Target, formulas: Formulas, dials: samples.Dials) -> list[Route]:
    """One for each list of kernels: first that of the exported sizes, and then the commonest."""
    found = samples.explored(problem, partial(_planned, problem, target, formulas), dials)
    counts = Counter(kernels for kernels, _ in found.elements())
    routes = []
    for kernels in dict.fromkeys([next(iter(found))[0], *(kernels for kernels, _ in counts.most_common())]):
        condition, (workspace, *numbers) = formulas.merged([each for own, each in found if own == kernels])
        rest = iter(numbers)
        plans = [
            Plan(variant, items=next(rest), parameters={name: next(rest) for name in names}, cost=0)
            for variant, names in kernels
        ]
        routes.append(Route(condition, plans, workspace, is_fast=not (target.general and plans)))
    return routes
