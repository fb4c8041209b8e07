"""2-D pooling on the CPU: the choice of schedule."""

from poolkit.core.tensor import sizes_of, strides_of
from poolkit.core.window import Window, image_box
from poolkit.cpu.pooling import pixels, planes, separable
from poolkit.cpu.runtime.job import Plan
from poolkit.cpu.runtime.target import Target
from poolkit.ops.pool2d import Pool2d


def plans(problem: Pool2d, window: Window, target: Target) -> list[Plan]:
    """The schedule follows from the whole problem, so every window adds its floats in the same order."""
    corner, box = image_box(window, problem.dst)
    rows, columns, size = problem.rows, problem.columns, problem.src.dtype.itemsize
    read = min(rows.kernel, rows.stride + 2) * min(columns.kernel, columns.stride + 1) * size
    cost = box.n * box.c * box.h * box.w * (read + sum(t.dtype.itemsize for t in problem.outputs))

    if planes.applies(problem):
        return [planes.plan(problem, corner, box, target, cost)]
    fills_vectors = strides_of(problem.src).c == size and sizes_of(problem.src).c * size >= 16
    overlaps = rows.kernel > rows.stride + problem.uneven or columns.kernel > columns.stride + problem.uneven
    if fills_vectors and (problem.taps <= 9 or not overlaps or problem.is_global):
        return [pixels.plan(problem, corner, box, target, problem.taps <= 16 and not problem.uneven, cost)]
    if separable.applies(problem):
        return [separable.plan(problem, corner, box, target, cost)]
    return [pixels.plan(problem, corner, box, target, False, cost)]
