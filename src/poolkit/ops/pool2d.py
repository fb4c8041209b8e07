"""2-D pooling: parameters, validation and output shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from poolkit.core import checks, dtypes
from poolkit.core.convention import Convention, as_convention
from poolkit.core.errors import BadValueError
from poolkit.core.quantization import Quantization, Rescale
from poolkit.core.tensor import TensorInfo, image_like, require_image, sizes_of
from poolkit.ops.geometry import Axis, Padding, adaptive_axis, as_padding, axis_padding, sliding_axis
from poolkit.ops.indices import INDEX_TYPES, Numbering, index_dtype
from poolkit.ops.problem import Problem, match_output, output_quantization

Size: TypeAlias = int | Sequence[int]
AdaptiveSize: TypeAlias = int | Sequence[int | None]

FEATURE_TYPES = (*dtypes.FLOATS, *dtypes.QUANTISED)
POOLING_TYPES = (*FEATURE_TYPES, "uint16", "int16", "int32", "bool")
MAX_TAPS = 2**31 - 1
#: Kernels keep an argmax as a 31-bit offset from the first row of its window.
MAX_INDEXED_CELLS = 2**30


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
    kernel_size: tuple[int, int] | None
    stride: tuple[int, int] | None
    padding: Padding
    dilation: tuple[int, int]
    ceil_mode: bool
    count_include_pad: bool
    return_indices: bool
    output_size: tuple[int | None, int | None] | None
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
        kernel = None if kernel_size is None else checks.pair("kernel_size", kernel_size, 1)
        checks.normalise(
            self,
            op=checks.choice("op", op, ("max", "min", "avg", "l2")),
            kernel_size=kernel,
            stride=kernel if stride is None else checks.pair("stride", stride, 1),
            padding=as_padding(padding),
            dilation=checks.pair("dilation", dilation, 1),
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


def _adaptive_size(value: Any) -> tuple[int | None, int | None]:
    """As in PyTorch, None in a pair keeps that axis."""
    items = checks.sequence(value)
    if items is None or None not in items:
        return checks.pair("output_size", 1 if value is None else value, 1)
    height, width = checks.pair("output_size", [1 if item is None else item for item in items], 1)
    return None if items[0] is None else height, None if items[-1] is None else width


@dataclass(frozen=True)
class Pool2d(Problem):
    """The outputs are the pooled values and, if asked for, their indices."""

    info: PoolingInfo
    rows: Axis
    columns: Axis
    rescale: Rescale

    operator = "pool2d"

    @property
    def border(self) -> tuple[int, int, int, int]:
        return self.rows.before, self.rows.overhang, self.columns.before, self.columns.overhang

    @property
    def settings(self) -> str:
        return f"{'arg' * self.info.return_indices}{self.info.op}_{self.rows}_{self.columns}"

    @property
    def taps(self) -> int:
        return self.rows.kernel * self.columns.kernel

    @property
    def is_plain(self) -> bool:
        """Whether ``info`` says all there is to the arithmetic. Block reductions may need more."""
        return True

    @property
    def uneven(self) -> bool:
        return self.rows.uneven or self.columns.uneven

    @property
    def is_global(self) -> bool:
        return all(a.out == 1 and a.kernel == a.size for a in (self.rows, self.columns)) and not any(
            self.border
        )

    @property
    def has_fixed_window(self) -> bool:
        """Adaptive windows follow the image size, so only the few small ones are worth compiling in."""
        small = max(self.rows.kernel, self.columns.kernel) <= 4 and not self.uneven
        return self.info.kernel_size is not None or small

    @property
    def divides(self) -> bool:
        return self.info.op == "avg" or (self.info.op == "l2" and self.info.convention.l2 == "mean")

    @property
    def may_leave_input(self) -> bool:
        """Whether windows can reach past the input. It holds for the layer, whatever the image size."""
        return self.info.kernel_size is not None and (self.info.ceil_mode or self.info.padding != (0,) * 4)

    @property
    def divisor_varies(self) -> bool:
        """Whether a divisor can differ from ``taps``. It holds for the layer, whatever the image size."""
        clipped = self.may_leave_input and (self.info.ceil_mode or not self.info.count_include_pad)
        return self.divides and (clipped or self.uneven)

    def counted(self, axis: Axis) -> tuple[int, int]:
        """The half-open range of cells that count towards a divisor."""
        return (-axis.before, axis.size + axis.after) if self.info.count_include_pad else (0, axis.size)

    @property
    def numbering(self) -> Numbering:
        return Numbering.of(self.info.convention.indices, self.src.layout, sizes_of(self.src), self.taps)


def resolve(
    src: TensorInfo, dst: TensorInfo | None, info: PoolingInfo, indices: TensorInfo | None = None
) -> Pool2d:
    require_image("x", src)
    checks.instance("info", info, PoolingInfo)
    dtypes.require("x", src.dtype, dtypes.FLOATS if info.op == "l2" else POOLING_TYPES)
    size = sizes_of(src)
    rows, columns = _axis(info, 0, size.h), _axis(info, 1, size.w)
    if rows.kernel * columns.kernel > MAX_TAPS:
        raise BadValueError(f"kernel_size={(rows.kernel, columns.kernel)} must cover under 2**31 cells")
    pooled = size._replace(h=rows.out, w=columns.out)
    quant = output_quantization(src, dst, info.out_quant)
    outputs = [match_output("out", dst, image_like(src, pooled, src.dtype, quant))]
    if info.return_indices:
        index_type = index_dtype(info.convention.indices)
        if indices is not None:
            dtypes.require("indices", checks.instance("indices", indices, TensorInfo).dtype, INDEX_TYPES)
            index_type = indices.dtype
        outputs.append(match_output("indices", indices, image_like(src, pooled, index_type)))
    elif indices is not None:
        raise BadValueError("indices is described, but info has return_indices=False")
    problem = Pool2d((src,), tuple(outputs), info, rows, columns, Rescale.between(src.quant, quant))
    if info.return_indices:
        _check_index_range(problem)
    return problem


def _axis(info: PoolingInfo, axis: int, size: int) -> Axis:
    if info.kernel_size is None or info.stride is None:
        assert info.output_size is not None
        return adaptive_axis(size, info.output_size[axis] or size)
    kernel, stride, dilation = info.kernel_size[axis], info.stride[axis], info.dilation[axis]
    extent = (kernel - 1) * dilation + 1
    described = f"kernel_size={info.kernel_size}"
    if info.dilation != (1, 1):
        described += f" with dilation={info.dilation}"
    if extent > 2 * checks.MAX_PARAMETER:
        raise BadValueError(f"{described} must span at most 2**25 cells")
    pads = axis_padding(info.padding, axis, size, extent, stride)
    ceil_mode = info.ceil_mode and not isinstance(info.padding, str)
    result = sliding_axis(size, kernel, stride, dilation, pads, ceil_mode)
    side = ("height", "width")[axis]
    if result.out < 1:
        raise BadValueError(
            f"{described} does not fit the padded input {side} of {size + sum(pads)}; "
            "shrink the window or add padding"
        )
    if result.has_empty_window():
        raise BadValueError(
            f"padding={info.padding!r} leaves a window of {described} without an input cell along the "
            f"{side} of {size}; every window must cover one"
        )
    return result


def _check_index_range(problem: Pool2d) -> None:
    rows, columns = problem.rows, problem.columns
    if rows.extent * max(columns.size, columns.extent) > MAX_INDEXED_CELLS:
        raise BadValueError(
            f"return_indices=True needs the window's height ({rows.extent}) times the input's width "
            f"({max(columns.size, columns.extent)}) to be at most 2**30"
        )
    if problem.uneven and problem.info.convention.indices == "window":
        raise BadValueError(
            f"indices='window' needs windows of one size; output_size={problem.info.output_size} "
            f"does not divide the input's {(rows.size, columns.size)}"
        )
    if problem.outputs[1].dtype.itemsize == 4 and problem.numbering.count > 2**32:
        raise BadValueError(
            f"indices up to {problem.numbering.count - 1} do not fit uint32; use indices='plane' or 'tensor'"
        )
