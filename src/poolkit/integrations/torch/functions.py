"""PyTorch's pooling and unpooling functions, under their own signatures. Each is written once for all ranks.

``padding`` may also be the cells before and after each axis, ``"valid"``, ``"same"`` or ``"same_lower"``.
``border`` says what the padding holds, as for `poolkit.max_pool2d`.
"""

import inspect
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeAlias

import torch
from torch import Tensor

from poolkit.core import checks
from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.core.executable import Check
from poolkit.core.tensor import SPATIAL
from poolkit.integrations.torch import borders, pooling
from poolkit.integrations.torch.differentiable import Operator, Options, as_list, per_axis, stride_of
from poolkit.integrations.torch.eager import constant
from poolkit.integrations.torch.tracing import is_eager, needs_gradient

Size: TypeAlias = int | Sequence[int]
AdaptiveSize: TypeAlias = int | Sequence[int | None]
Padding: TypeAlias = int | Sequence[int] | str
P = ParamSpec("P")


def _in_ranks(general: Callable[Concatenate[int, P], Any]) -> list[Callable[P, Any]]:
    signature = inspect.signature(general)

    def in_rank(rank: int) -> Callable[P, Any]:
        def function(*arguments: P.args, **options: P.kwargs) -> Any:
            return general(rank, *arguments, **options)

        name = function.__name__ = function.__qualname__ = f"{general.__name__[1:]}{rank}d"
        function.__doc__ = f"As ``torch.nn.functional.{name}``. {general.__doc__ or ''}".strip()
        vars(function)["__signature__"] = signature.replace(parameters=[*signature.parameters.values()][1:])
        return function

    return [*map(in_rank, SPATIAL)]


def _sides(x: Tensor, rank: int) -> Sequence[int]:
    if not isinstance(x, Tensor):
        raise BadTypeError(f"input must be a tensor, not {type(x).__name__}")
    if not rank <= x.ndim <= rank + 2:
        sides = ", ".join(SPATIAL[rank])
        raise BadValueError(f"input has shape {tuple(x.shape)}; it must be (C, {sides}) or (N, C, {sides})")
    return x.shape[-rank:]


def _run(
    operator: Operator, tensors: tuple[Tensor, ...], options: Options, indexed: bool = False,
    check: Check = False,
) -> Any:  # fmt: skip
    """On inputs with or without a batch. The first option is the rank."""
    x, rank = tensors[0], options[0]
    if isinstance(x, Tensor) and x.ndim == rank + 2:
        return operator(tensors, options, indexed, check)
    _sides(x, rank)
    results = _run(operator, tuple([t.unsqueeze(0) for t in tensors]), options, indexed, check)
    return (results[0].squeeze(0), results[1].squeeze(0)) if indexed else results.squeeze(0)


def _window(rank: int, kernel_size: Size, stride: Size | None, padding: Padding) -> Options:
    stride = stride_of(kernel_size, stride)
    if isinstance(padding, str):
        return rank, kernel_size, stride, 0, padding
    return rank, kernel_size, stride, padding, None


def _max_pool(
    rank: int, input: Tensor, kernel_size: Size, stride: Size | None = None, padding: Padding = 0,
    dilation: Size = 1, ceil_mode: bool = False, return_indices: bool = False, *, border: str | None = None,
) -> Any:  # fmt: skip
    options = *_window(rank, kernel_size, stride, padding), dilation, ceil_mode, True
    if border is not None:
        return _bordered("max", input, options, border, return_indices)
    by_taps = not return_indices and isinstance(input, Tensor) and input.is_cuda and input.requires_grad
    return _run(pooling.MAX_BY_TAPS if by_taps else pooling.MAX, (input,), options, return_indices)


def _avg_pool(
    rank: int, input: Tensor, kernel_size: Size, stride: Size | None = None, padding: Padding = 0,
    ceil_mode: bool = False, count_include_pad: bool | None = None, divisor_override: int | None = None,
    *, border: str | None = None,
) -> Any:  # fmt: skip
    """Padding counts unless ``count_include_pad`` says otherwise, or it is given by a word."""
    window = _window(rank, kernel_size, stride, padding)
    if count_include_pad is None:
        count_include_pad = border is not None or not isinstance(padding, str)
    if border is not None:
        return _bordered(
            "avg", input, (*window, 1, ceil_mode, count_include_pad), border, divisor=divisor_override
        )
    if divisor_override is None:
        return _run(pooling.AVERAGE, (input,), (*window, 1, ceil_mode, count_include_pad))
    return _run(pooling.SUM, (input,), (*window, 1, ceil_mode, True, divisor_override))


def _bordered(
    op: str, x: Tensor, options: Options, border: str, indexed: bool = False, divisor: int | None = None
) -> Any:
    rank, kernel_size, stride, _, same, dilation, ceil_mode, counts_padding = options
    _sides(x, rank)
    if indexed or not counts_padding:
        raise BadValueError(
            f"border={border!r} gives the padding values, which count and have no index; "
            "it cannot go with return_indices=True or count_include_pad=False"
        )
    if x.ndim < rank + 2:
        return _bordered(op, x[None], options, border, divisor=divisor)[0]
    if is_eager(x) and not needs_gradient(x) and divisor is None:
        return pooling.BORDERED((x,), False, None, (op, border, *options))
    ceil_mode = ceil_mode and same is None

    def pool(padded: Tensor) -> Any:
        if op == "max":
            return _max_pool(rank, padded, kernel_size, stride, 0, dilation, ceil_mode)
        return _avg_pool(rank, padded, kernel_size, stride, 0, ceil_mode, True, divisor)

    return borders.pool_padded(pool, x, pooling.axes(x, options[:5], dilation, ceil_mode), border)


def _lp_pool(
    rank: int, input: Tensor, norm_type: float, kernel_size: Size, stride: Size | None = None,
    ceil_mode: bool = False,
) -> Any:  # fmt: skip
    """``norm_type`` is positive. As there, the powers keep their signs."""
    _sides(input, rank)
    if not isinstance(norm_type, numbers.Real) or not float(norm_type) > 0:
        raise BadValueError(f"norm_type={norm_type!r} must be a positive number")
    if norm_type == math.inf:
        return _max_pool(rank, input.abs(), kernel_size, stride, ceil_mode=ceil_mode)
    window = _window(rank, kernel_size, stride, 0)
    y = _run(pooling.LP, (input,), (*window, 1, ceil_mode, True, norm_type))
    # PyTorch scales a clipped window up to the whole one.
    for i, axis in enumerate(pooling.axes(input, window, 1, True) if ceil_mode else []):
        cells = (axis.size - axis.stride * torch.arange(axis.out, device=y.device)).clamp(max=axis.kernel)
        scales = (axis.kernel / cells.double()) ** (1 / norm_type)
        y = y * scales.to(y.dtype).view(-1, *[1] * (rank - 1 - i))
    return y


def _adaptive(rank: int, x: Tensor, output_size: AdaptiveSize) -> Options:
    if not isinstance(output_size, (tuple, list)) or all(size is not None for size in output_size):
        return rank, output_size
    wanted = zip(_sides(x, rank), per_axis("output_size", output_size, rank), strict=True)
    return rank, tuple([side if size is None else size for side, size in wanted])


def _adaptive_avg_pool(rank: int, input: Tensor, output_size: AdaptiveSize) -> Any:
    return _run(pooling.ADAPTIVE_AVERAGE, (input,), _adaptive(rank, input, output_size))


def _adaptive_max_pool(
    rank: int, input: Tensor, output_size: AdaptiveSize, return_indices: bool = False
) -> Any:
    return _run(pooling.ADAPTIVE_MAX, (input,), _adaptive(rank, input, output_size), return_indices)


def _max_unpool(
    rank: int, input: Tensor, indices: Tensor, kernel_size: Size, stride: Size | None = None,
    padding: Padding = 0, output_size: Sequence[int] | None = None, *, check: Check = None,
) -> Any:  # fmt: skip
    """Of repeated indices only the last counts. ``check`` is as for `roi_align`."""
    if not isinstance(indices, Tensor):
        raise BadTypeError(f"indices must be a tensor, not {type(indices).__name__}")
    size = () if output_size is None else per_axis("output_size", as_list(output_size)[-rank:], rank)
    if indices.dtype == torch.uint32 and needs_gradient(input):
        indices = indices.long()
    options = *_window(rank, kernel_size, stride, padding), size, False
    return _run(pooling.UNPOOL, (input, indices), options, False, check)


def gem(x: Tensor, p: float | Tensor = 3.0, eps: float = 1e-6) -> Any:
    """The generalised mean of each plane, ``x.clamp(min=eps).pow(p).mean(sides, keepdim=True).pow(1 / p)``.

    ``x`` is (N, C, *sides), with one to three sides. ``p`` is positive, and as a tensor may be learnt.
    """
    if not 3 <= checks.instance("x", x, Tensor).ndim <= 5:
        raise BadValueError(f"x has shape {tuple(x.shape)}; it must be (N, C) and one to three sides")
    real = torch.promote_types(x.dtype, torch.float32)
    if isinstance(p, Tensor):
        if p.numel() != 1:
            raise BadValueError(f"p has shape {tuple(p.shape)}; it must hold one number")
        power = p.reshape(()).to(x.device, real)
    elif not isinstance(p, numbers.Real) or not 0 < float(p) < math.inf:
        raise BadValueError(f"p={p!r} must be a positive, finite number, or a tensor that holds one")
    else:
        power = constant(float(p), real, x)
    is_dense = x.is_contiguous() or x.movedim(1, -1).is_contiguous()
    return pooling.GEM((x if is_dense else x.contiguous(), power), (eps, isinstance(p, Tensor)))


max_pool1d, max_pool2d, max_pool3d = _in_ranks(_max_pool)
avg_pool1d, avg_pool2d, avg_pool3d = _in_ranks(_avg_pool)
lp_pool1d, lp_pool2d, lp_pool3d = _in_ranks(_lp_pool)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = _in_ranks(_adaptive_avg_pool)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = _in_ranks(_adaptive_max_pool)
max_unpool1d, max_unpool2d, max_unpool3d = _in_ranks(_max_unpool)
