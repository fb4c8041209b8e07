"""Backward passes, and the ROI pooling that records what its own needs. They are not public."""

from typing import Any

import numpy as np

from poolkit.core.errors import BadValueError
from poolkit.functional.dispatch import Given, Operator, call
from poolkit.ops import backward, pool2d, roi, unpool2d
from poolkit.ops.pool2d import PoolingInfo
from poolkit.ops.problem import Problem
from poolkit.ops.roi import RoiAlignInfo, RoiPoolingInfo

Shape = tuple[int, ...]


def _resolve(given: Given, operator: str, shape: Shape, channels_last: bool, info: Any) -> Problem:
    inputs = tuple(given.input(i) for i in range(len(given.inputs)))
    if len(shape) != 4 or len(inputs[0].shape) != 4:
        raise BadValueError(f"a backward pass needs four axes, not grad {inputs[0].shape} and x {shape}")
    x = backward.dense(shape, inputs[0].dtype, channels_last)
    problem: backward.Backward
    if operator == "pool2d":
        pooling = pool2d.resolve(x, None, info)
        problem = backward.Pool2dBackward(inputs, (x,), pooling)
        models = [pooling.dst, pooling.dst, x] if info.op == "l2" else [*pooling.outputs]
    elif operator == "unpool2d":
        indices = backward.dense(shape, np.dtype(np.int64), channels_last)
        problem = backward.Unpool2dBackward(inputs, (x,), unpool2d.resolve(x, indices, inputs[0], info))
        models = [inputs[0], indices]
    else:
        aligns = isinstance(info, RoiAlignInfo)
        boxes = (
            roi.resolve_align(x, inputs[1], None, info)
            if aligns
            else roi.resolve_pool(x, inputs[1], None, info, True)
        )
        problem, models = (
            backward.RoiBackward(inputs, (x,), boxes),
            [boxes.dst, inputs[1], *boxes.outputs[1:]],
        )
    return backward.checked(problem, models, channels_last)


_BY_INPUTS = [Operator(("grad", "saved", "x")[:count], _resolve) for count in range(4)]
_INDEXED_ROI_POOL = Operator(
    ("x", "rois"), lambda given, info: roi.resolve_pool(given.input(0), given.input(1), None, info, True)
)


def gradient_of(
    operator: str,
    arrays: tuple[Any, ...],
    shape: Shape,
    channels_last: bool,
    info: PoolingInfo | RoiPoolingInfo,
    device: str | None = None,
) -> Any:
    """The gradient for an input of ``shape`` to ``"pool2d"``, ``"unpool2d"`` or ``"roi"``.

    `poolkit.ops.backward` says which arrays each takes.
    """
    return call(_BY_INPUTS[len(arrays)], arrays, device, None, False, operator, shape, channels_last, info)


def roi_pool_with_indices(
    x: Any, rois: Any, info: RoiPoolingInfo, check: bool = True, device: str | None = None
) -> Any:
    return call(_INDEXED_ROI_POOL, (x, rois), device, None, check, info)
