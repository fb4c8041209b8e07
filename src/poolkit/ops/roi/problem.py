"""Region-of-interest pooling and alignment: parameters, validation and output shape."""

from dataclasses import dataclass

import numpy as np

from poolkit.core import checks, dtypes
from poolkit.core.convention import Convention, as_convention
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.core.quantization import Quantization, Rescale
from poolkit.core.tensor import TensorInfo, image_like, require_image, sizes_of
from poolkit.ops.backward import Backward
from poolkit.ops.pooling.info import Size
from poolkit.ops.pooling.problem import FEATURE_TYPES, MAX_INDEXED_CELLS
from poolkit.ops.problem import Problem, match_output, output_quantization

#: Scaled coordinates are clamped to this size, so that no box overflows float32.
FARTHEST = 2.0**40
MAX_BINS = 1024
#: The most samples in one bin along one axis. Adaptive sampling stops growing here.
MAX_SAMPLES = 1024
#: Bin edges are found in float32, which counts exactly up to here.
MAX_MAP_SIDE = 2**24


@dataclass(frozen=True, init=False)
class RoiPoolingInfo:
    """The parameters of `roi_pool`.

    >>> RoiPoolingInfo(7, spatial_scale=1 / 16).output_size
    (7, 7)
    """

    output_size: tuple[int, ...]
    spatial_scale: float
    out_quant: Quantization | None
    convention: Convention

    def __init__(
        self,
        output_size: Size,
        spatial_scale: float = 1.0,
        *,
        out_quant: Quantization | None = None,
        convention: Convention | str = "torch",
    ) -> None:
        bins = checks.per_axis("output_size", output_size, 1)
        if max(bins) > MAX_BINS:
            raise BadValueError(f"output_size={output_size!r} must be at most {MAX_BINS} on each axis")
        checks.normalise(
            self,
            output_size=bins,
            spatial_scale=checks.positive_float32("spatial_scale", spatial_scale),
            out_quant=None if out_quant is None else checks.instance("out_quant", out_quant, Quantization),
            convention=as_convention(convention),
        )


@dataclass(frozen=True, init=False)
class RoiAlignInfo(RoiPoolingInfo):
    """The parameters of `roi_align`. Every ``sampling_ratio`` under 1 is kept as -1.

    >>> RoiAlignInfo(7, 0.25, sampling_ratio=2, aligned=True).sampling_ratio
    2
    """

    sampling_ratio: int
    aligned: bool

    def __init__(
        self,
        output_size: Size,
        spatial_scale: float = 1.0,
        *,
        sampling_ratio: int = -1,
        aligned: bool = False,
        out_quant: Quantization | None = None,
        convention: Convention | str = "torch",
    ) -> None:
        super().__init__(output_size, spatial_scale, out_quant=out_quant, convention=convention)
        ratio = checks.integer("sampling_ratio", sampling_ratio, -MAX_SAMPLES, MAX_SAMPLES)
        checks.normalise(
            self, sampling_ratio=ratio if ratio > 0 else -1, aligned=checks.flag("aligned", aligned)
        )


@dataclass(frozen=True)
class RoiProblem(Problem):
    rescale: Rescale
    info: RoiPoolingInfo

    input_names = ("x", "rois")
    checked_input = 1

    @property
    def settings(self) -> str:
        """The number of boxes changes from call to call, so it is left out."""
        return "x".join(map(str, self.info.output_size))

    @property
    def has_indices(self) -> bool:
        """For a backward pass, a second output holds each maximum's int32 cell in its plane, or -1."""
        return len(self.outputs) > 1

    def check_values(self, values: NDArray) -> None:
        images = sizes_of(self.src).n
        with np.errstate(invalid="ignore"):  # A signalling NaN would warn.
            boxes = values.astype(np.float64)
        batch = boxes[:, 0]
        finite = np.asarray(np.isfinite(boxes).all(axis=1))
        bad = ~(finite & (batch >= 0) & (batch < images) & (batch == np.floor(batch)))
        if bad.any():
            row = int(bad.argmax())
            rule = (
                f"its batch number must be a whole number from 0 to {images - 1}"
                if finite[row]
                else "all five numbers must be finite"
            )
            raise BadValueError(f"rois[{row}]={values[row].tolist()}: in row {row}, {rule}")


@dataclass(frozen=True)
class RoiPool(RoiProblem):
    operator = "roi_pool"


@dataclass(frozen=True)
class RoiAlign(RoiProblem):
    info: RoiAlignInfo

    operator = "roi_align"


@dataclass(frozen=True)
class RoiBackward(Backward):
    """It also takes the boxes and, for max pooling, the indices."""

    forward: RoiProblem

    operator = "roi_backward"
    images = 1


def resolve_pool(
    src: TensorInfo, rois: TensorInfo, dst: TensorInfo | None, info: RoiPoolingInfo, indexed: bool = False
) -> RoiPool:
    output = _output(src, rois, dst, checks.instance("info", info, RoiPoolingInfo))
    if indexed and sizes_of(src).h * sizes_of(src).w > MAX_INDEXED_CELLS:
        raise BadValueError(f"x has shape {src.shape}; for a gradient a plane must have at most 2**30 cells")
    outputs = (output, image_like(src, sizes_of(output), "int32")) if indexed else (output,)
    return RoiPool((src, rois), outputs, Rescale.between(src.quant, output.quant), info)


def resolve_align(src: TensorInfo, rois: TensorInfo, dst: TensorInfo | None, info: RoiAlignInfo) -> RoiAlign:
    output = _output(src, rois, dst, checks.instance("info", info, RoiAlignInfo))
    return RoiAlign((src, rois), (output,), Rescale.between(src.quant, output.quant), info)


def require_box_type(name: str, dtype: dtypes.DType) -> None:
    if dtype.kind not in "iu" and dtype.name not in dtypes.FLOATS:
        raise BadTypeError(f"{name} has dtype {dtype.name}; it must be an integer or float type")


def output_layout(src: TensorInfo) -> str:
    return "NHWC" if src.layout in ("NHWC", "HWC") else "NCHW"


def _output(src: TensorInfo, rois: TensorInfo, dst: TensorInfo | None, info: RoiPoolingInfo) -> TensorInfo:
    """One batch item for each box, with the channels where the input has them."""
    require_image("x", src)
    dtypes.require("x", src.dtype, FEATURE_TYPES)
    size = sizes_of(src)
    if max(size.n, size.h, size.w) > MAX_MAP_SIDE:
        raise BadValueError(f"x has shape {src.shape}; its batch, height and width must be at most 2**24")
    require_box_type("rois", checks.instance("rois", rois, TensorInfo).dtype)
    if len(rois.shape) != 2 or rois.shape[1] != 5:
        raise BadValueError(f"rois has shape {rois.shape}; it must be (boxes, 5): batch, x1, y1, x2, y2")
    if rois.shape[0] and not size.n:
        raise BadValueError(f"rois has {rois.shape[0]} rows, but x has shape {src.shape} and no image")
    quant = output_quantization(src, dst, info.out_quant)
    pooled = size._replace(n=rois.shape[0]).with_spatial(info.output_size)
    return match_output("out", dst, image_like(src, pooled, src.dtype, quant, output_layout(src)))
