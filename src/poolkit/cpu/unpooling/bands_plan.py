"""Plans the bands of ``bands.py``, over single planes or over a stack of small ones."""

import math
from functools import partial

from poolkit.core.integers import ceil_div
from poolkit.core.selection import Schedule, Terms
from poolkit.core.sizes import least, most, where
from poolkit.core.tensor import sizes_of, strides_of
from poolkit.cpu.codegen import tiles
from poolkit.cpu.runtime.job import Plan
from poolkit.cpu.runtime.status import INVALID, IRREGULAR
from poolkit.cpu.unpooling.bands import CHUNK, GROUP, HOMES, Bands
from poolkit.cpu.unpooling.task import Task
from poolkit.ops.backward import dense
from poolkit.ops.pooling.geometry import Axis

_BAND_BYTES = 32 << 10
#: About the most inputs in a band of stacked planes. Scratch has the home of each.
_STACK = 2 * CHUNK
#: Neighbouring bands read some inputs twice. A band has at least so many times more of its own.
_HALOS_IN_BAND = 8
#: From so many outputs to an input, it is quicker to pick cells of their gradient than to copy them all.
_SPARSE = 12


def _planes(task: Task) -> int:
    size = sizes_of(task.layer.dst)
    return size.n if task.channels_last else size.n * size.c


def _even_run(task: Task) -> tuple[int, list[int]]:
    """How many values and indices lie at even steps in the output's memory order; and the two steps."""
    inputs = task.layer.inputs
    run, steps = 1, [tensor.dtype.itemsize for tensor in inputs]
    for axis in task.plane_axes:
        if (size := getattr(sizes_of(inputs[0]), axis)) > 1:
            strides = [getattr(strides_of(tensor), axis) for tensor in inputs]
            steps = strides if run == 1 else steps
            if strides != [step * run for step in steps]:
                break
            run *= size
    return run, steps


def plan(task: Task, stacked: bool = False, whole_planes: bool = False) -> Plan:
    layer, count = task.layer, _planes(task)
    size = sizes_of(layer.dst)
    channels = size.c if task.channels_last else 1
    inputs = layer.src.size // count
    run, steps = _even_run(task)
    axis, *inner = (Axis(count, count, 1, 1), *layer.axes) if stacked else layer.axes
    pixels_in, pixels_out = math.prod(a.out for a in inner), math.prod(a.size for a in inner)

    # A halo may be taller than it must, so that it fills a vector.
    fewest = ceil_div(GROUP, pixels_in * channels)
    overlap = bool(axis.kernel > axis.stride)
    halo = most(ceil_div(axis.kernel, axis.stride) - 1, fewest) if overlap else 0
    fitting = _BAND_BYTES // (pixels_out * channels * layer.dst.dtype.itemsize * axis.stride)
    windows = most(least(fitting, _STACK // inputs) if stacked else fitting, _HALOS_IN_BAND * halo, fewest)
    parts = 1 if whole_planes else most(axis.out // windows, 1)
    # The last band is the longest.
    last = axis.out // parts * (parts - 1)
    rows = where(parts > 1, most(axis.span(axis.out - last + 1), axis.size - axis.start(last)), axis.size)
    homes = (axis.out - last) * inputs if stacked else channels + CHUNK + GROUP
    copy = HOMES + 8 * (homes + 2 * GROUP)

    parameters = task.parameters() | tiles.share_parameters("band", 0, axis.out, parts)
    parameters |= {f"band_{key}": getattr(axis, key) for key in ("size", "kernel", "stride", "before")}
    parameters.update(planes=1 if stacked else count // size.n, halo=where(parts > 1, halo, 0))
    parameters.update(pixels_in=pixels_in, pixels_out=pixels_out)
    parameters.update(run_pixels=run // channels, homes=homes, copy=copy)
    parameters["complaint"] = INVALID if whole_planes else INVALID | IRREGULAR
    for name, step in zip(("src", "idx"), steps, strict=True):
        parameters |= {f"{name}_step": step, f"{name}_pixel": step * channels}

    is_packed = steps == [tensor.dtype.itemsize for tensor in layer.inputs]
    lanes = GROUP if stacked or (is_packed and run >= GROUP) else 1
    rank = len(layer.axes) * (layer.space == "window")
    cell, index = task.types
    flat = bool(run == inputs)
    sparse = task.backward and bool(math.prod(a.stride for a in layer.axes) >= _SPARSE)
    order = task.channels_last, lanes, flat, overlap, stacked
    bands = Bands(cell, index, layer.space, rank, *order, task.backward, sparse)
    scratch = copy + task.backward * least(rows, axis.size) * pixels_out * channels * cell.size
    items = parts if stacked else count * parts
    return Plan(bands, parameters, items, task.cost, scratch)


def _can_stack(task: Task) -> bool:
    """Whether in every tensor each plane starts where the one before ends, and the planes are small."""
    layer = task.layer
    tensors = *layer.inputs, layer.dst
    if layer.space != "plane" or any(
        t.strides != dense(t, t.dtype, task.channels_last).strides for t in tensors
    ):
        return False
    return (layer.src.size >= GROUP) & (layer.src.size < _STACK * _planes(task))


def _terms(task: Task) -> Terms:
    layer = task.layer
    repeats = layer.src.size * any(axis.kernel > axis.stride for axis in layer.axes)
    return {"planes": _planes(task), "inputs": layer.src.size, "repeats": repeats, "outputs": layer.dst.size}


BANDS = Schedule("bands", lambda task: True, _terms, plan)
STACKED = Schedule("stacked", _can_stack, _terms, partial(plan, stacked=True))
