"""The pooling and unpooling functions. The manual's API page describes the keywords that they share."""

from typing import Any

from poolkit.core.convention import Convention
from poolkit.core.errors import BadTypeError
from poolkit.core.quantization import Quantization
from poolkit.functional.dispatch import Given, Operator, call
from poolkit.ops import pool2d, unpool2d
from poolkit.ops.pool2d import AdaptiveSize, PoolingInfo, Size
from poolkit.ops.problem import Problem, match_output


def _resolve(given: Given, layout: Any, quant: Any, info: PoolingInfo) -> Problem:
    indices = given.output(1, layout) if info.return_indices else None
    return pool2d.resolve(given.input(0, layout, quant), given.output(0, layout), info, indices)


def _resolve_sliding(
    given: Given, layout: Any, quant: Any, out_quant: Any, convention: Any, *options: Any
) -> Problem:
    op, kernel_size, stride, padding, dilation, ceil_mode, count_include_pad, return_indices = options
    if kernel_size is None:
        raise BadTypeError(
            "kernel_size=None must be an integer or a pair; the adaptive functions pool globally"
        )
    info = PoolingInfo(
        op,
        kernel_size,
        stride,
        padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
        count_include_pad=count_include_pad,
        return_indices=return_indices,
        out_quant=out_quant,
        convention=convention,
    )
    return _resolve(given, layout, quant, info)


def _resolve_adaptive(
    given: Given, layout: Any, quant: Any, out_quant: Any, convention: Any, *options: Any
) -> Problem:
    op, output_size, return_indices = options
    if output_size is None:
        raise BadTypeError("output_size=None must be an integer or a (height, width) pair")
    info = PoolingInfo(
        op, output_size=output_size, return_indices=return_indices, out_quant=out_quant, convention=convention
    )
    return _resolve(given, layout, quant, info)


def _resolve_unpool(
    given: Given, layout: Any, quant: Any, out_quant: Any, convention: Any, *options: Any
) -> Problem:
    kernel_size, stride, padding, output_size = options
    src, dst = given.input(0, layout, quant), given.output(0, layout)
    if output_size is not None:
        dst = match_output("out", dst, unpool2d.described_output(src, output_size))
    info = PoolingInfo("max", kernel_size, stride, padding, out_quant=out_quant, convention=convention)
    same_rank = len(given.inputs[1].shape) == len(src.shape)
    indices = given.input(1, layout if same_rank else None)
    if dst is not None and output_size is None:
        match_output("out", dst, unpool2d.resolve(src, indices, None, info).dst)
    return unpool2d.resolve(src, indices, dst, info)


_POOL = Operator(("x",), _resolve_sliding)
_ADAPTIVE = Operator(("x",), _resolve_adaptive)
_UNPOOL = Operator(("x", "indices"), _resolve_unpool)


def max_pool2d(
    x: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size | str = 0,
    *,
    dilation: Size = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    layout: str | None = None,
    quant: Quantization | None = None,
    out_quant: Quantization | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
) -> Any:
    """The maximum of each window and, with ``return_indices``, where the first one is.

    >>> max_pool2d(np.array([[3.0, 1, 4, 1, 5, 9]]), (1, 2), return_indices=True)
    (array([[3., 4., 9.]]), array([[0, 2, 5]]))
    """
    return call(
        _POOL, (x,), device, out, True, layout, quant, out_quant, convention,
        "max", kernel_size, stride, padding, dilation, ceil_mode, True, return_indices,
    )  # fmt: skip


def min_pool2d(
    x: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size | str = 0,
    *,
    dilation: Size = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    layout: str | None = None,
    quant: Quantization | None = None,
    out_quant: Quantization | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
) -> Any:
    """The minimum of each window and, with ``return_indices``, where the first one is.

    >>> min_pool2d(np.array([[3.0, 1, 4, 1, 5, 9]]), (1, 2))
    array([[1., 1., 5.]])
    """
    return call(
        _POOL, (x,), device, out, True, layout, quant, out_quant, convention,
        "min", kernel_size, stride, padding, dilation, ceil_mode, True, return_indices,
    )  # fmt: skip


def avg_pool2d(
    x: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size | str = 0,
    *,
    dilation: Size = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: str | None = None,
    quant: Quantization | None = None,
    out_quant: Quantization | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
) -> Any:
    """The mean of each window. Integer means are exactly rounded, with the convention's ties.

    >>> avg_pool2d(np.array([[1, 2, 2, 3]], np.uint8), (1, 2))
    array([[2, 2]], dtype=uint8)
    """
    return call(
        _POOL, (x,), device, out, True, layout, quant, out_quant, convention,
        "avg", kernel_size, stride, padding, dilation, ceil_mode, count_include_pad, False,
    )  # fmt: skip


def l2_pool2d(
    x: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size | str = 0,
    *,
    dilation: Size = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: str | None = None,
    quant: Quantization | None = None,
    out_quant: Quantization | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
) -> Any:
    """The root of each window's sum of squares, or of their mean if the convention says so. Floats only.

    >>> l2_pool2d(np.array([[3.0, 4.0]]), (1, 2))
    array([[5.]])
    """
    return call(
        _POOL, (x,), device, out, True, layout, quant, out_quant, convention,
        "l2", kernel_size, stride, padding, dilation, ceil_mode, count_include_pad, False,
    )  # fmt: skip


def adaptive_avg_pool2d(
    x: Any,
    output_size: AdaptiveSize,
    *,
    layout: str | None = None,
    quant: Quantization | None = None,
    out_quant: Quantization | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
) -> Any:
    """The mean of each of ``output_size`` windows that cover the image. A size of 1 pools globally.

    >>> adaptive_avg_pool2d(np.array([[1.0, 2], [3, 6]]), 1)
    array([[3.]])
    """
    return call(
        _ADAPTIVE, (x,), device, out, True, layout, quant, out_quant, convention, "avg", output_size, False
    )


def adaptive_max_pool2d(
    x: Any,
    output_size: AdaptiveSize,
    *,
    return_indices: bool = False,
    layout: str | None = None,
    quant: Quantization | None = None,
    out_quant: Quantization | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
) -> Any:
    """The maximum of each of ``output_size`` windows that cover the image. A size of 1 pools globally.

    >>> adaptive_max_pool2d(np.array([[1.0, 2, 9, 4, 5]]), (1, 2))
    array([[9., 9.]])
    """
    return call(
        _ADAPTIVE, (x,), device, out, True, layout, quant, out_quant, convention,
        "max", output_size, return_indices,
    )  # fmt: skip


def max_unpool2d(
    x: Any,
    indices: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size | str = 0,
    *,
    output_size: Size | None = None,
    layout: str | None = None,
    quant: Quantization | None = None,
    out_quant: Quantization | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
    check: bool = True,
) -> Any:
    """Put each value where its index says, and real zero elsewhere. Of repeated indices the last wins.

    >>> max_unpool2d(np.array([[3.0, 9.0]]), np.array([[0, 3]]), (1, 2))
    array([[3., 0., 0., 9.]])
    """
    return call(
        _UNPOOL, (x, indices), device, out, check, layout, quant, out_quant, convention,
        kernel_size, stride, padding, output_size,
    )  # fmt: skip
