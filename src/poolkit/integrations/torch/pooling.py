"""The operators of pooling and unpooling, in any rank.

``same`` is one of the words for padding, which then takes the place of the numbers.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from poolkit.api.ranks import Ranked
from poolkit.api.requests.pooling import Adaptive, Gem, Sliding
from poolkit.api.requests.unpooling import Unpool
from poolkit.integrations.torch.differentiable import Operator, Saved, as_list, per_axis
from poolkit.integrations.torch.eager import Pass
from poolkit.ops.pooling.gem import NOTES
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


def sliding(
    op: str, indexed: bool, rank: int, kernel_size: Any, stride: Any, padding: Any, same: str | None,
    dilation: Any, ceil_mode: bool, count_include_pad: bool,
) -> Sliding:  # fmt: skip
    window = kernel_size, stride, padding if same is None else same, dilation
    return Sliding(op, *window, ceil_mode, count_include_pad, indexed, Ranked(rank))


def _slid_shape(x: Tensor, *options: Any) -> Sequence[int]:
    return *x.shape[:2], *[axis.out for axis in axes(x, options[:5], *options[5:7])]


def _sum(indexed: bool, *options: Any) -> Sliding:
    return sliding("avg", indexed, *options[:-1])._replace(divisor=options[-1])


def _lp(indexed: bool, *options: Any) -> Sliding:
    return sliding("lp", indexed, *options[:-1])._replace(norm_type=options[-1], signed=True)


def _lp_in_steps(x: Tensor, *options: Any) -> Tensor:
    *window, norm_type = options
    total = SUM((x**norm_type,), (*window, 1))
    return torch.where(total == 0, 0, torch.where(total == 0, 1, total) ** (1 / norm_type))


def _gem_notes(y: Tensor, *_: Any) -> Tensor:
    return y.new_empty((*y.shape, len(NOTES)), dtype=torch.promote_types(y.dtype, torch.float32))


def _power_gradient(grad: Tensor, notes: Tensor, _: Tensor, __: float, learns: bool) -> Tensor | None:
    return (grad * notes[..., NOTES.index("slope")]).sum() if learns else None


def _adaptive(op: str, indexed: bool, rank: int, output_size: Any) -> Adaptive:
    return Adaptive(op, output_size, indexed, Ranked(rank))


def _adapted_shape(x: Tensor, rank: int, output_size: Sequence[int]) -> Sequence[int]:
    return *x.shape[:2], *per_axis("output_size", output_size, rank)


def _unpool(
    _: bool, rank: int, kernel_size: Any, stride: Any, padding: Any, same: str | None, output_size: Any,
    __: bool,
) -> Unpool:  # fmt: skip
    """An empty size is the default one. The last option has no effect, but exported programs pass it."""
    padding = padding if same is None else same
    return Unpool(kernel_size, stride, padding, output_size or None, Ranked(rank))


def _unpooled_shape(
    x: Tensor, _: Tensor, rank: int, kernel_size: Any, stride: Any, padding: Any, same: str | None,
    output_size: Sequence[int], __: bool,
) -> Sequence[int]:  # fmt: skip
    """By default the least that pools to the input's sides, or under ``same`` the most."""
    kernel, step = per_axis("kernel_size", kernel_size, rank), per_axis("stride", stride, rank)
    ends, sides = pads(padding, rank), [side * step[i] for i, side in enumerate(x.shape[2:])]
    if same in (None, "valid"):
        sides = [n - step[i] + kernel[i] - ends[2 * i] - ends[2 * i + 1] for i, n in enumerate(sides)]
    return *x.shape[:2], *(output_size or sides)


def _gather(grad: Tensor, saved: Saved, *_: Any) -> Tensor:
    indices = saved["indices"]
    return grad.flatten(2).gather(2, indices.flatten(2)).view(indices.shape)


def _max_by_taps(indexed: bool, *options: Any) -> Sliding:
    return sliding("max", indexed, *options)._replace(narrow_indices=indexed)


def empty_taps(y: Tensor, rank: int, kernel_size: Sequence[int], *_: Any) -> Tensor:
    narrowest = np.min_scalar_type(int(math.prod(per_axis("kernel_size", kernel_size, rank))) - 1)
    return y.new_empty_strided(y.shape, y.stride(), dtype=getattr(torch, narrowest.name))


def _gather_taps(grad: Tensor, saved: Saved, *options: Any) -> Tensor:
    taps, step = saved["indices"].long(), 1
    cells = torch.zeros_like(taps)
    for inner, axis in enumerate(reversed(axes(grad, options[:5], *options[5:7]))):
        starts = torch.arange(axis.out, device=grad.device).view(-1, *[1] * inner) * axis.stride - axis.before
        cells += (starts + taps % axis.kernel * axis.dilation) * step
        taps, step = taps // axis.kernel, step * axis.size
    return _gather(grad, {"indices": cells})


#: Padding that has values, where nothing traces and no gradient follows.
BORDERED = Pass(
    (), lambda op, border, *rest: sliding(op, False, *rest)._replace(border=border), is_dense=False
)
_X = ("x",)
MAX = Operator("max_pool", _X, _SLIDING, partial(sliding, "max"), _slid_shape, torch.int64, transpose=_gather)
#: For CUDA, where indices that nobody sees count within the window: a byte each, not eight, as a rule.
MAX_BY_TAPS = Operator(
    "max_pool_by_taps", _X, _SLIDING, _max_by_taps, _slid_shape, empty_taps, transpose=_gather_taps
)
AVERAGE = Operator("avg_pool", _X, _SLIDING, partial(sliding, "avg"), _slid_shape)
SUM = Operator("sum_pool", _X, f"{_SLIDING}, SymInt divisor", _sum, _slid_shape)
LP = Operator("lp_pool", _X, f"{_SLIDING}, float norm_type", _lp, _slid_shape, formula=_lp_in_steps)
ADAPTIVE_MAX = Operator(
    "adaptive_max_pool",
    _X,
    _ADAPTIVE,
    partial(_adaptive, "max"),
    _adapted_shape,
    torch.int64,
    transpose=_gather,
)
ADAPTIVE_AVERAGE = Operator("adaptive_avg_pool", _X, _ADAPTIVE, partial(_adaptive, "avg"), _adapted_shape)
UNPOOL = Operator(
    "max_unpool", ("x", "indices"), f"{_WINDOW}, SymInt[] output_size, bool trains", _unpool, _unpooled_shape
)
GEM = Operator(
    "gem",
    ("x", "p"),
    "float eps, bool learns",
    lambda trains, eps, learns: Gem(eps, trains, learns),
    lambda x, *_: (*x.shape[:2], *[1] * (x.ndim - 2)),
    _gem_notes,
    other=_power_gradient,
)
