"""The parameters of a pooling layer, as users give them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from poolkit.core import checks
from poolkit.core.convention import Convention, as_convention
from poolkit.core.errors import BadValueError
from poolkit.core.quantization import Quantization
from poolkit.ops.pooling.geometry import Padding, as_padding

Size: TypeAlias = int | Sequence[int]
AdaptiveSize: TypeAlias = int | Sequence[int | None]


@dataclass(frozen=True, init=False)
class PoolingInfo:
    """The parameters of a pooling layer, as for `max_pool2d` and its siblings.

    >>> PoolingInfo("avg", kernel_size=3, stride=2, padding=1).padding
    (1, 1, 1, 1)

    Attributes:
        op: ``"max"``, ``"min"``, ``"avg"`` or ``"l2"``.
        kernel_size: None pools adaptively to ``output_size``, which defaults to 1: global pooling.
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

    def __init__(
        self,
        op: str,
        kernel_size: Size | None = None,
        stride: Size | None = None,
        padding: Size | str = 0,
        *,
        dilation: Size = 1,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        return_indices: bool = False,
        output_size: AdaptiveSize | None = None,
        out_quant: Quantization | None = None,
        convention: Convention | str = "torch",
    ) -> None:
        kernel = None if kernel_size is None else checks.per_axis("kernel_size", kernel_size, 1)
        checks.normalise(
            self,
            op=checks.choice("op", op, ("max", "min", "avg", "l2")),
            kernel_size=kernel,
            stride=kernel if stride is None else checks.per_axis("stride", stride, 1),
            padding=as_padding(padding),
            dilation=checks.per_axis("dilation", dilation, 1),
            ceil_mode=checks.flag("ceil_mode", ceil_mode),
            count_include_pad=checks.flag("count_include_pad", count_include_pad),
            return_indices=checks.flag("return_indices", return_indices),
            output_size=None if kernel else _adaptive_size(output_size),
            out_quant=None if out_quant is None else checks.instance("out_quant", out_quant, Quantization),
            convention=as_convention(convention),
        )
        if kernel and output_size is not None:
            raise BadValueError(f"output_size={output_size!r} needs kernel_size=None, not {kernel_size!r}")
        if not kernel and (self.padding != (0, 0, 0, 0) or self.dilation != (1, 1)):
            raise BadValueError(
                f"adaptive pooling (kernel_size=None) takes no padding={padding!r} or dilation={dilation!r}"
            )
        if self.return_indices and op not in ("max", "min"):
            raise BadValueError(f"return_indices=True needs op 'max' or 'min', not {op!r}")


def _adaptive_size(value: Any) -> tuple[int | None, ...]:
    """As in PyTorch, None in a pair keeps that axis."""
    items = checks.sequence(value)
    if items is None or None not in items:
        return checks.per_axis("output_size", 1 if value is None else value, 1)
    height, width = checks.per_axis("output_size", [1 if item is None else item for item in items], 1)
    return None if items[0] is None else height, None if items[-1] is None else width
