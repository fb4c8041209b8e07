"""The parameters of a pooling layer, as users give them."""

import math
import numbers
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, TypeAlias

from poolkit.core import checks
from poolkit.core.convention import Convention, as_convention
from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.core.quantization import Quantization
from poolkit.ops.pooling.clamping import as_clamp
from poolkit.ops.pooling.geometry import Padding, as_border, as_padding

Size: TypeAlias = int | Sequence[int]
AdaptiveSize: TypeAlias = int | Sequence[int | None]
Clamp: TypeAlias = Sequence[float | None] | None


@dataclass(frozen=True, init=False)
class PoolingInfo:
    """The parameters of a pooling layer, as for `max_pool2d` and its siblings.

    >>> PoolingInfo("avg", kernel_size=3, stride=2, padding=1).padding
    (1, 1, 1, 1)

    Attributes:
        op: ``"max"``, ``"min"``, ``"avg"``, ``"l2"``, or ``"lp"`` with a ``norm_type``.
        kernel_size: None pools adaptively to ``output_size``, which defaults to 1: global pooling.
        clamp: Real bounds on the result, such as ``(0, 6)`` or ``(0, None)``.
        rank: The number of spatial axes. The default follows the lengths of the tuples, and is else 2.
            A layer that is the same along every axis fits a tensor of any rank.
    """

    op: str
    kernel_size: tuple[int, ...] | None
    stride: tuple[int, ...] | None
    padding: Padding
    dilation: tuple[int, ...]
    ceil_mode: bool
    count_include_pad: bool
    return_indices: bool
    output_size: tuple[int | None, ...] | None
    out_quant: Quantization | None
    convention: Convention
    # A field with a default here may be missing from a pickle.
    border: str | None = None
    norm_type: float | None = None
    clamp: tuple[float, float] | None = None

    def __init__(
        self,
        op: str,
        kernel_size: Size | None = None,
        stride: Size | None = None,
        padding: Size | str = 0,
        *,
        dilation: Size = 1,
        ceil_mode: bool = False,
        count_include_pad: bool | None = None,
        return_indices: bool = False,
        output_size: AdaptiveSize | None = None,
        out_quant: Quantization | None = None,
        convention: Convention | str = "torch",
        border: str | None = None,
        norm_type: float | None = None,
        clamp: Clamp = None,
        rank: int | None = None,
    ) -> None:
        if rank is None:
            rank = _implied_rank((kernel_size, stride, dilation, output_size), padding)
        rank = checks.integer("rank", rank, 1, 3)
        rules = as_convention(convention)
        pads = as_padding(padding, rank)
        kernel = None if kernel_size is None else checks.per_axis("kernel_size", kernel_size, 1, rank)
        counts = count_include_pad
        if counts is None:
            # The libraries that have the word "same" never count the cells that it adds.
            counts = border is not None or (rules.count_include_pad and not isinstance(pads, str))
        checks.normalise(
            self,
            op=checks.choice("op", op, ("max", "min", "avg", "l2", "lp")),
            kernel_size=kernel,
            stride=kernel if stride is None else checks.per_axis("stride", stride, 1, rank),
            padding=pads,
            dilation=checks.per_axis("dilation", dilation, 1, rank),
            ceil_mode=checks.flag("ceil_mode", ceil_mode),
            count_include_pad=checks.flag("count_include_pad", counts),
            return_indices=checks.flag("return_indices", return_indices),
            output_size=None if kernel else _adaptive_size(output_size, rank),
            out_quant=None if out_quant is None else checks.instance("out_quant", out_quant, Quantization),
            convention=rules,
            border=as_border(border),
            norm_type=_norm_type(norm_type) if op == "lp" else None,
            clamp=as_clamp(clamp),
        )
        if kernel and output_size is not None:
            raise BadValueError(f"output_size={output_size!r} needs kernel_size=None, not {kernel_size!r}")
        if not kernel and (any(self.padding) or max(self.dilation) > 1):
            raise BadValueError(
                f"adaptive pooling (kernel_size=None) takes no padding={padding!r} or dilation={dilation!r}"
            )
        if self.return_indices and op not in ("max", "min"):
            raise BadValueError(f"return_indices=True needs op 'max' or 'min', not {op!r}")
        if norm_type is not None and op != "lp":
            raise BadValueError(f"norm_type={norm_type!r} needs op 'lp', not {op!r}")
        if border and op not in ("max", "min", "avg"):
            raise BadValueError(f"border={border!r} needs op 'max', 'min' or 'avg', not {op!r}")
        if border and (self.return_indices or not self.count_include_pad):
            raise BadValueError(
                f"border={border!r} gives the padding values, which count and have no index; "
                "it cannot go with return_indices=True or count_include_pad=False"
            )


def in_rank(info: PoolingInfo, rank: int) -> PoolingInfo:
    """The layer for a tensor with so many spatial axes."""
    own = len(checks.instance("info", info, PoolingInfo).dilation)
    if own == rank:
        return info
    adapted = copy(info)
    for name in ("kernel_size", "stride", "padding", "dilation", "output_size"):
        if isinstance(values := getattr(info, name), tuple):
            each = values[: len(values) // own]
            if values != each * own:
                raise BadValueError(f"{name}={values} is for {own} spatial axes, but x has {rank}")
            checks.normalise(adapted, **{name: each * rank})
    return adapted


def _implied_rank(sizes: Sequence[Any], padding: Any) -> int:
    """The longest tuple decides. Padding may have one entry for each axis or two."""
    longest = max(len(checks.sequence(size) or ()) for size in sizes)
    pads = len(checks.sequence(padding) or ())
    if longest == 3 or pads in (3, 6):
        return 3
    return 1 if longest == 1 and pads <= 2 else 2


def _norm_type(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise BadTypeError(f"norm_type={value!r} must be a number")
    if value < 2.0**-126 or value != value:
        raise BadValueError(f"norm_type={value!r} must be positive, or inf")
    return math.inf if not value < 2**1000 else float(value)


def _adaptive_size(value: Any, rank: int) -> tuple[int | None, ...]:
    """As in PyTorch, None in a tuple keeps that axis."""
    items = checks.sequence(value)
    if items is None:
        return checks.per_axis("output_size", 1 if value is None else value, 1, rank)
    sizes = checks.per_axis("output_size", tuple(1 if item is None else item for item in items), 1, rank)
    return tuple(None if items[axis % len(items)] is None else size for axis, size in enumerate(sizes))
