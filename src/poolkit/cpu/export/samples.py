"""The sizes at which a dynamic export is traced."""

import math
import random
from collections import Counter
from collections.abc import Callable
from functools import cache
from itertools import product
from typing import Any, TypeAlias

from poolkit.core.errors import BadValueError, PoolkitError
from poolkit.core.selection import Unsupported
from poolkit.core.tensor import sides_of
from poolkit.cpu.export import layers
from poolkit.cpu.export.arguments import Array
from poolkit.ops.pooling.canonical import stored_order
from poolkit.ops.problem import Problem
from poolkit.ops.roi.problem import RoiProblem
from poolkit.ops.unpooling.problem import Unpooling, described_output

#: The values to try, of which the first is the exported one. There is a dial for the number of boxes or
#: the sides of an unpooled output, the padding of rows, and each axis of the input. None means as exported.
Dials: TypeAlias = list[list[Any]]

_DRAWS = 60
_MOST_COMBINATIONS = 4096
_USUAL_SIZES = {"N": (1, 2, 8), "C": (8, 16, 24, 32, 64, 96, 128, 256, 1024, 2048)}
_USUAL_SIDES = (7, 14, 19, 28, 40, 56, 75, 112, 160, 224, 320, 480, 720, 1280, 1920)
_ROW_PADDING = 64
#: Up to here, an image's channels are a kind of pixel and not a size.
_FEW_CHANNELS = 4


def usual(problem: Problem) -> Dials:
    """What programs are likely to pass. Half of them keep the exported channels."""
    axes = []
    for name, size in zip(problem.src.layout or "?" * len(problem.src.shape), problem.src.shape, strict=True):
        others = () if name == "C" and size <= _FEW_CHANNELS else _USUAL_SIZES.get(name, _USUAL_SIDES)
        axes.append([size] * (1 + len(others) * (name == "C")) + [*others])
    boxes = (1, 10, 100, 1000) if isinstance(problem, RoiProblem) else ()
    return [[None, *boxes], [False, True], *axes]


def extreme(problem: Problem) -> Dials:
    """Sizes on both sides of every question that `resolve` asks."""
    marks = {1, 2, 4, 4096, getattr(problem, "planes_each", 1)}
    for axis in getattr(problem, "axes", ()):
        marks |= {axis.extent, axis.stride, axis.out, axis.extent + axis.stride}
        marks |= {*range(1, min(axis.dilation, 64))}  # A dilated window can miss a shorter axis.
    sizes = {mark * times + step for mark in marks for times in (1, 2) for step in (-1, 0, 1)}
    axes = [[size, *sorted(sizes - {0})] for size in problem.src.shape]
    opened: list[Any] = [2, 1, 0] if isinstance(problem, RoiProblem) else [None]
    if isinstance(problem, Unpooling):
        opened = [*product((2, 1), repeat=len(problem.axes))]
    return [opened, [False], *axes]


def explored(problem: Problem, classify: Callable[[list[Array]], Any], dials: Dials) -> Counter[Any]:
    """The classes that were found, that of the exported sizes first, and how often each was met.

    Most guards look at one dial. So each dial is turned alone, and then the settings that made a difference
    are tried in all combinations. Random draws find what that misses, and weigh the classes.
    """

    @cache
    def class_at(*settings: Any) -> Any:
        try:
            return classify(_arrays(problem, *settings))
        except (PoolkitError, Unsupported):
            return None

    rng = random.Random(0)
    dials = [[None, 1, 1.5] if problem.src.quant else [None], *dials]
    exported = [dial[0] for dial in dials]
    telling = []
    for number, dial in enumerate(dials):
        values = {class_at(*exported[:number], value, *exported[number + 1 :]): value for value in dial[::-1]}
        telling.append([value for found, value in values.items() if found is not None])
    if math.prod(map(len, telling)) > _MOST_COMBINATIONS:
        raise BadValueError(f"dynamic=True cannot cover so many axes as {problem.config_id} has; merge some")
    counts = Counter({class_at(*settings): 1 for settings in (exported, *product(*telling))})
    counts.update(class_at(*map(rng.choice, dials)) for _ in range(_DRAWS))
    return Counter({found: count for found, count in counts.items() if found is not None})


def _arrays(
    problem: Problem, rescaling: float | None, opened: Any, pads_rows: bool, *shape: int
) -> list[Array]:
    inputs = [Array.exported(tensor)._replace(shape=shape) for tensor in problem.inputs]
    if isinstance(problem, RoiProblem):
        count, columns = problem.rois.shape
        inputs[1] = inputs[1]._replace(shape=(count if opened is None else opened, columns))
    dense = [array.dense() for array in inputs]
    given = []
    if isinstance(problem, Unpooling):
        sides = zip(sides_of(dense[0]), problem.axes, strict=True)
        given = [described_output(dense[0], opened or [a.size + (n - a.out) * a.stride for n, a in sides])]
    pooled = layers.resolved(problem, dense, given).dst.shape
    outputs = [Array.exported(tensor)._replace(shape=pooled) for tensor in problem.outputs]
    if rescaling:
        scale, zero_point = inputs[0].quant
        outputs[0] = outputs[0]._replace(quant=(scale * rescaling, zero_point))
    return [_laid_out(array, pads_rows) for array in inputs + outputs]


def _laid_out(array: Array, pads_rows: bool) -> Array:
    """With the gaps that the exported array has, and perhaps one after each row."""
    strides = [0] * len(array.shape)
    innermost, *others = reversed(stored_order(array.model))
    strides[innermost] = array.strides[innermost]
    for axis in others:
        if array.strides[axis] or (pads_rows and (array.model.layout or "").find("H") == axis):
            packed = array._replace(strides=strides).true_strides()[axis]
            strides[axis] = (packed + _ROW_PADDING) * (-1 if array.strides[axis] < 0 else 1)
    return array._replace(strides=strides)
