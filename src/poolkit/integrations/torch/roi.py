"""The ROI operators. Boxes have no gradient, as in torchvision."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

import poolkit as pk
from poolkit.functional.backward import roi_pool_with_indices
from poolkit.functional.dispatch import Like
from poolkit.integrations.torch import common, eager

_pool_layer = lru_cache(maxsize=64)(pk.RoiPoolingInfo)
_align_layer = lru_cache(maxsize=64)(pk.RoiAlignInfo)


def run_pool(x: Tensor, rois: Tensor, size: Sequence[int], scale: float, indexed: bool, check: bool) -> Any:
    waits = common.waits(x, check)
    if indexed and rois.numel() and x.numel():
        return roi_pool_with_indices(x, rois, _pool_layer(tuple(size), scale), waits)
    values = pk.roi_pool(x, rois, tuple(size), scale, check=waits)
    return (values, torch.empty_like(values, dtype=torch.int32)) if indexed else values


def _roi_pool(
    x: Tensor, rois: Tensor, size: Sequence[int], scale: float, indexed: bool, check: bool
) -> tuple[Tensor, Tensor]:
    return common.with_indices(x, run_pool(x, rois, size, scale, indexed, check), torch.int32)


def _fake_pool(x: Tensor, rois: Tensor, size: Sequence[int], scale: float, indexed: bool, _: bool) -> Any:
    return common.fake_with_indices(x, (rois.shape[0], x.shape[1], *size), indexed, torch.int32)


def _roi_pool_backward(
    grad: Tensor, shape: Sequence[int], channels_last: bool, rois: Tensor, indices: Tensor, scale: float
) -> Tensor:
    return common.gradient(
        "roi", [grad, rois, indices], shape, channels_last, _pool_layer(grad.shape[2:], scale)
    )


def _pool_setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, rois, _, scale, indexed, _ = inputs
    common.remember(ctx, x, (scale, indexed), rois, output[1] if indexed else x)
    ctx.set_materialize_grads(False)


def _pool_gradient(ctx: Any, grad: Tensor | None, _: Any) -> Any:
    (rois, saved), (scale, indexed) = ctx.saved_tensors, ctx.options
    if grad is not None:
        indices = saved if indexed else roi_pool(saved.detach(), rois, grad.shape[2:], scale, True, False)[1]
        grad = roi_pool_backward(grad, *ctx.input, rois, indices, scale)
    return common.only_first(ctx, grad)


def record_pool(x: Like, rois: Like, size: tuple[int, int], scale: float, waits: bool) -> eager.Recording:
    given, layer = common.description(x.array), _pool_layer(size, scale)
    return eager.Recording(
        roi_pool_with_indices(x, rois, layer, waits),
        (1, 3),
        lambda grad, rois, indices: roi_pool_backward(grad, *given, rois, indices, scale),
        ("roi", *given, layer),
    )


def run_align(
    x: Any, rois: Any, size: Sequence[int], scale: float, ratio: int, aligned: bool, waits: bool
) -> Any:
    return pk.roi_align(x, rois, tuple(size), scale, sampling_ratio=ratio, aligned=aligned, check=waits)


def record_align(
    x: Like, rois: Like, size: tuple[int, int], scale: float, ratio: int, aligned: bool, waits: bool
) -> eager.Recording:
    given = common.description(x.array)
    return eager.Recording(
        run_align(x, rois, size, scale, ratio, aligned, waits),
        (1,),
        lambda grad, rois: roi_align_backward(grad, *given, rois, scale, ratio, aligned),
        ("roi", *given, _align_layer(size, scale, sampling_ratio=ratio, aligned=aligned)),
    )


def _roi_align(
    x: Tensor, rois: Tensor, size: Sequence[int], scale: float, ratio: int, aligned: bool, check: bool
) -> Tensor:
    result = run_align(x, rois, size, scale, ratio, aligned, common.waits(x, check))
    return common.dense(result, common.is_channels_last(x))


def _fake_align(x: Tensor, rois: Tensor, size: Sequence[int], *_: Any) -> Tensor:
    return common.empty(x, (rois.shape[0], x.shape[1], *size), common.is_channels_last(x))


def _roi_align_backward(
    grad: Tensor,
    shape: Sequence[int],
    channels_last: bool,
    rois: Tensor,
    scale: float,
    ratio: int,
    aligned: bool,
) -> Tensor:
    layer = _align_layer(grad.shape[2:], scale, sampling_ratio=ratio, aligned=aligned)
    return common.gradient("roi", [grad, rois], shape, channels_last, layer)


def _align_setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    common.remember(ctx, inputs[0], inputs[3:6], inputs[1])


def _align_gradient(ctx: Any, grad: Tensor) -> Any:
    return common.only_first(ctx, roi_align_backward(grad, *ctx.input, *ctx.saved_tensors, *ctx.options))


roi_pool = common.register(_roi_pool, _fake_pool, _pool_setup, _pool_gradient)
roi_pool_backward = common.register(_roi_pool_backward, common.fake_gradient)
roi_align = common.register(_roi_align, _fake_align, _align_setup, _align_gradient)
roi_align_backward = common.register(_roi_align_backward, common.fake_gradient)
