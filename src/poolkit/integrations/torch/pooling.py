"""The operators of pooling and unpooling, in any rank.

``same`` is one of the words for padding, which then takes the place of the numbers.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from poolkit.api.ranks import Ranked
from poolkit.api.requests.pooling import Adaptive, Sliding
from poolkit.api.requests.unpooling import Unpool
from poolkit.integrations.torch.differentiable import Operator, Saved, as_list, per_axis
from poolkit.ops.pooling.geometry import Axis, as_padding, axis_padding, sliding_axis

_WINDOW = "int rank, SymInt[] kernel_size, SymInt[] stride, SymInt[] padding, str? same"
_SLIDING = f"{_WINDOW}, SymInt[] dilation, bool ceil_mode, bool count_include_pad"
_ADAPTIVE = "int rank, SymInt[] output_size"


def pads(padding: Any, rank: int) -> list[Any]:
    """Before and after each axis in turn."""
    items = as_list(padding)
    return items if len(items) == 2 * rank else [p for p in per_axis("padding", padding, rank) for _ in "ab"]


def axes(x: Tensor, window: Sequence[Any], dilation: Any, ceil_mode: bool) -> list[Axis]:
    rank, kernel_size, stride, padding, same = window
    named = ("kernel_size", kernel_size), ("stride", stride), ("dilation", dilation)
    sizes = [per_axis(name, value, rank) for name, value in named]
    given, found = as_padding(same, rank) if same else tuple(pads(padding, rank)), []
    for i, (side, kernel, step, spread) in enumerate(zip(x.shape[-rank:], *sizes, strict=True)):
        ends = axis_padding(given, i, side, (kernel - 1) * spread + 1, step)
        found.append(sliding_axis(side, kernel, step, spread, ends, ceil_mode and not isinstance(given, str)))
    return found


def _sliding(
    op: str, indexed: bool, rank: int, kernel_size: Any, stride: Any, padding: Any, same: str | None,
    dilation: Any, ceil_mode: bool, count_include_pad: bool,
) -> Sliding:  # fmt: skip
    window = kernel_size, stride, padding if same is None else same, dilation
    return Sliding(op, *window, ceil_mode, count_include_pad, indexed, Ranked(rank))


def _slid_shape(x: Tensor, *options: Any) -> Sequence[int]:
    return *x.shape[:2], *[axis.out for axis in axes(x, options[:5], *options[5:7])]


def _adaptive(op: str, indexed: bool, rank: int, output_size: Any) -> Adaptive:
    return Adaptive(op, output_size, indexed, Ranked(rank))


def _adapted_shape(x: Tensor, rank: int, output_size: Sequence[int]) -> Sequence[int]:
    return *x.shape[:2], *per_axis("output_size", output_size, rank)


def _unpool(
    _: bool, rank: int, kernel_size: Any, stride: Any, padding: Any, same: str | None, output_size: Any,
    trains: bool,
) -> Unpool:  # fmt: skip
    padding = padding if same is None else same
    return Unpool(kernel_size, stride, padding, output_size, Ranked(rank), trains=trains)


def unpooled_sides(
    sides: Sequence[int], rank: int, kernel_size: Any, stride: Any, padding: Any, same: str | None
) -> tuple[int, ...]:
    """The least that pools to these sides, or under ``same`` the most."""
    kernel, step = per_axis("kernel_size", kernel_size, rank), per_axis("stride", stride, rank)
    if same not in (None, "valid"):
        return tuple([side * step[i] for i, side in enumerate(sides)])
    ends = pads(padding, rank)
    return tuple([(n - 1) * step[i] + kernel[i] - ends[2 * i] - ends[2 * i + 1] for i, n in enumerate(sides)])


def _unpooled_shape(x: Tensor, _: Tensor, *options: Any) -> Sequence[int]:
    return *x.shape[:2], *options[-2]


def _gather(grad: Tensor, saved: Saved) -> Tensor:
    indices = saved["indices"]
    return grad.flatten(2).gather(2, indices.flatten(2)).view(indices.shape)


_X = ("x",)
MAX = Operator("max_pool", _X, _SLIDING, partial(_sliding, "max"), _slid_shape, torch.int64, _gather)
AVERAGE = Operator("avg_pool", _X, _SLIDING, partial(_sliding, "avg"), _slid_shape)
L2 = Operator("l2_pool", _X, _SLIDING, partial(_sliding, "l2"), _slid_shape)
ADAPTIVE_MAX = Operator(
    "adaptive_max_pool", _X, _ADAPTIVE, partial(_adaptive, "max"), _adapted_shape, torch.int64, _gather
)
ADAPTIVE_AVERAGE = Operator("adaptive_avg_pool", _X, _ADAPTIVE, partial(_adaptive, "avg"), _adapted_shape)
UNPOOL = Operator(
    "max_unpool", ("x", "indices"), f"{_WINDOW}, SymInt[] output_size, bool trains", _unpool, _unpooled_shape
)
