"""The operators of ONNX's reference evaluator, which finds each by the name of its class."""

import math
from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun

from poolkit.api.call import call
from poolkit.api.functions.roi import roi_align, roi_pool
from poolkit.api.prepare import Given
from poolkit.api.ranks import Ranked
from poolkit.api.requests.pooling import Adaptive, Sliding
from poolkit.api.requests.unpooling import Unpool
from poolkit.core import checks
from poolkit.core.arrays import NUMPY, describe
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import BadValueError

_AUTO_PADS = {"NOTSET": None, "VALID": "valid", "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}
_MOST_AXES = 3


def _paired(pads: Any, rank: int) -> tuple[int, ...]:
    """ONNX lists all the beginnings, and then all the ends."""
    pads = pads or [0] * 2 * rank
    if len(pads) != 2 * rank:
        raise BadValueError(f"pads={pads} must have {2 * rank} entries, two for each spatial axis")
    return tuple(pads[axis + end] for axis in range(rank) for end in (0, rank))


def _sliding(op: str, x: NDArray, attributes: dict[str, Any], **options: Any) -> Sliding:
    rank = checks.integer("the spatial axes of X", x.ndim - 2, 1, _MOST_AXES)
    automatic = _AUTO_PADS[checks.choice("auto_pad", attributes.get("auto_pad") or "NOTSET", _AUTO_PADS)]
    return Sliding(
        op,
        attributes["kernel_shape"],
        attributes.get("strides") or 1,
        automatic or _paired(attributes.get("pads"), rank),
        attributes.get("dilations") or 1,
        ceil_mode=bool(attributes.get("ceil_mode")) and not automatic,
        layout=Ranked(rank),
        convention="onnx",
        **options,
    )


def _with_overhang_as_padding(request: Sliding, x: NDArray) -> Sliding:
    axes = request.resolve(Given([describe("X", NUMPY, x)])).axes
    return request._replace(padding=tuple(n for a in axes for n in (a.before, a.overhang)), ceil_mode=False)


def _folded(shape: tuple[int, ...]) -> tuple[int, ...]:
    """With its outer spatial axes as one, if there are too many. That changes no flat index."""
    outer = max(len(shape) - _MOST_AXES + 1, 3)
    return (*shape[:2], math.prod(shape[2:outer]), *shape[outer:])


def _global(op: str, x: NDArray, p: int | None = None) -> tuple[NDArray]:
    planes = x.reshape(_folded(x.shape))
    options: dict[str, Any] = {"layout": Ranked(planes.ndim - 2), "convention": "onnx"}
    request = (
        Adaptive(op, 1, **options) if p is None else Sliding(op, planes.shape[2:], norm_type=p, **options)
    )
    return (call(request, (planes,)).reshape(*x.shape[:2], *[1] * (x.ndim - 2)),)


class MaxPool(OpRun):
    def _run(self, x: NDArray, **attributes: Any) -> tuple[NDArray, ...]:
        if not any(self.onnx_node.output[1:]):
            return (call(_sliding("max", x, attributes), (x,)),)
        y, indices = call(_sliding("max", x, attributes, return_indices=True), (x,))
        if attributes.get("storage_order"):
            cell = indices % math.prod(x.shape[2:])
            indices += (
                np.ravel_multi_index(np.unravel_index(cell, x.shape[2:]), x.shape[2:], order="F") - cell
            )
        return y, indices


class AveragePool(OpRun):
    def _run(self, x: NDArray, **attributes: Any) -> tuple[NDArray]:
        request = _sliding("avg", x, attributes, count_include_pad=bool(attributes.get("count_include_pad")))
        if request.ceil_mode and request.count_include_pad:  # ONNX's node tests count the overhang too.
            request = _with_overhang_as_padding(request, x)
        return (call(request, (x,)),)


class LpPool(OpRun):
    def _run(self, x: NDArray, p: int = 2, **attributes: Any) -> tuple[NDArray]:
        return (call(_sliding("lp", x, attributes, norm_type=p), (x,)),)


class GlobalMaxPool(OpRun):
    def _run(self, x: NDArray) -> tuple[NDArray]:
        return _global("max", x)


class GlobalAveragePool(OpRun):
    def _run(self, x: NDArray) -> tuple[NDArray]:
        return _global("avg", x)


class GlobalLpPool(OpRun):
    def _run(self, x: NDArray, p: int = 2) -> tuple[NDArray]:
        return _global("lp", x, p)


class MaxUnpool(OpRun):
    def _run(
        self, x: NDArray, indices: NDArray, output_shape: Any = None, **attributes: Any
    ) -> tuple[NDArray]:
        rank, kernel = x.ndim - 2, tuple(attributes["kernel_shape"])
        stride, pads = tuple(attributes.get("strides") or [1] * rank), _paired(attributes.get("pads"), rank)
        if output_shape is None:
            along = zip(x.shape[2:], kernel, stride, pads[::2], pads[1::2], strict=True)
            output_shape = [
                *x.shape[:2],
                *((n - 1) * s + k - before - after for n, k, s, before, after in along),
            ]
        shape, kept = tuple(map(int, output_shape)), min(rank, _MOST_AXES)
        # The window is only a hint of where the indices point.
        request = Unpool(
            kernel[-kept:], stride[-kept:], pads[-2 * kept :], _folded(shape), Ranked(kept), convention="onnx"
        )
        inputs = x.reshape(_folded(x.shape)), indices.reshape(_folded(indices.shape))
        return (call(request, inputs).reshape(shape),)


class MaxRoiPool(OpRun):
    def _run(
        self, x: NDArray, rois: NDArray, pooled_shape: Any, spatial_scale: float = 1.0
    ) -> tuple[NDArray]:
        return (roi_pool(x, rois, pooled_shape, spatial_scale, layout="NCHW", convention="onnx"),)


class RoiAlign(OpRun):
    def _run(self, x: NDArray, rois: NDArray, batch_indices: NDArray, **attributes: Any) -> tuple[NDArray]:
        # The evaluator fills in the latest default, but before opset 16 there was no half-pixel shift.
        shifts = self.run_params["opsets"].get("", 16) >= 16
        y = roi_align(
            x,
            np.column_stack([batch_indices, rois.astype(np.float64)]),
            (attributes["output_height"], attributes["output_width"]),
            attributes["spatial_scale"],
            sampling_ratio=attributes["sampling_ratio"],
            aligned=shifts and attributes["coordinate_transformation_mode"] == "half_pixel",
            mode=attributes["mode"],
            layout="NCHW",
            convention="onnx",
        )
        return (y,)


OPS: list[type[OpRun]] = [
    MaxPool,
    AveragePool,
    LpPool,
    GlobalMaxPool,
    GlobalAveragePool,
    GlobalLpPool,
    MaxUnpool,
    MaxRoiPool,
    RoiAlign,
]
