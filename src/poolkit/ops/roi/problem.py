"""Region-of-interest pooling and alignment: parameters, validation and output shape."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from poolkit.core import checks, dtypes
from poolkit.core.convention import Convention, as_convention
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import BadContentError, BadTypeError, BadValueError
from poolkit.core.quantization import Quantization, Rescale
from poolkit.core.sizes import clamp, most
from poolkit.core.tensor import TensorInfo, image_like, require_image, sides_of, sizes_of
from poolkit.ops.backward import Backward
from poolkit.ops.pooling.info import Size
from poolkit.ops.pooling.problem import FEATURE_TYPES, MAX_INDEXED_CELLS
from poolkit.ops.problem import Problem, match_output, output_quantization
from poolkit.ops.roi.angles import MAX_ANGLE

MAP_TYPES = (*FEATURE_TYPES, "uint16", "int16")
#: The columns of each kind of box.
UPRIGHT = ("batch", "x1", "y1", "x2", "y2")
ROTATED = ("batch", "cx", "cy", "width", "height", "radians")
CUBOID = ("batch", "x1", "y1", "z1", "x2", "y2", "z2")

#: Scaled coordinates are clamped to this size, so that no box overflows float32.
FARTHEST = 2.0**40
MAX_BINS = 1024
#: The largest ``sampling_ratio``.
MAX_SAMPLES = 1024
#: By rank, where adaptive sampling stops growing along an axis. A bin's terms are counted in 32 bits.
MAX_ADAPTIVE_SAMPLES = {2: 2**14, 3: 2**10}
#: Bin edges are found in float32, which counts exactly up to here.
MAX_MAP_SIDE = 2**24


@dataclass(frozen=True, init=False)
class RoiPoolingInfo:
    """The parameters of `roi_pool` or, with ``position_sensitive``, of `ps_roi_pool`.

    >>> RoiPoolingInfo(7, spatial_scale=1 / 16).output_size
    (7, 7)
    """

    output_size: tuple[int, ...]
    spatial_scale: float
    out_quant: Quantization | None
    convention: Convention
    # A field with a default here may be missing from a pickle.
    position_sensitive: bool = False

    def __init__(
        self,
        output_size: Size,
        spatial_scale: float = 1.0,
        *,
        out_quant: Quantization | None = None,
        convention: Convention | str = "torch",
        position_sensitive: bool = False,
    ) -> None:
        checks.normalise(
            self,
            output_size=_bins(output_size, 2),
            spatial_scale=checks.positive_float32("spatial_scale", spatial_scale),
            out_quant=None if out_quant is None else checks.instance("out_quant", out_quant, Quantization),
            convention=as_convention(convention),
            position_sensitive=checks.flag("position_sensitive", position_sensitive),
        )

    @property
    def _columns(self) -> tuple[str, ...]:
        return UPRIGHT

    @property
    def _variants(self) -> dict[str, bool]:
        """The departures from the plain operator."""
        return {"position_sensitive": self.position_sensitive}


def _bins(output_size: Size, rank: int) -> tuple[int, ...]:
    bins = checks.per_axis("output_size", output_size, 1, rank)
    if max(bins) > MAX_BINS or math.prod(bins) > MAX_BINS**2:
        raise BadValueError(
            f"output_size={output_size!r} must be at most {MAX_BINS} on each axis, and 2**20 bins in all"
        )
    return bins


@dataclass(frozen=True, init=False)
class RoiAlignInfo(RoiPoolingInfo):
    """The parameters of `roi_align` and its relatives. Every ``sampling_ratio`` under 1 is kept as -1.

    >>> RoiAlignInfo(7, 0.25, sampling_ratio=2, aligned=True).sampling_ratio
    2

    At most one of these may be chosen:

    - ``mode="max"``.
    - ``position_sensitive``, which with ``aligned`` is `ps_roi_align`.
    - ``rotated``, for `roi_align_rotated`. Only it takes ``clockwise``.
    - ``rank=3``, for `roi_align3d`. It is the default if ``output_size`` has three entries.
    """

    sampling_ratio: int = -1
    aligned: bool = False
    mode: str = "avg"
    rotated: bool = False
    clockwise: bool = False

    def __init__(
        self,
        output_size: Size,
        spatial_scale: float = 1.0,
        *,
        sampling_ratio: int = -1,
        aligned: bool = False,
        out_quant: Quantization | None = None,
        convention: Convention | str = "torch",
        mode: str = "avg",
        position_sensitive: bool = False,
        rotated: bool = False,
        clockwise: bool = False,
        rank: int | None = None,
    ) -> None:
        super().__init__(
            1,
            spatial_scale,
            out_quant=out_quant,
            convention=convention,
            position_sensitive=position_sensitive,
        )
        if rank is None:
            rank = 3 if len(checks.sequence(output_size) or ()) == 3 else 2
        ratio = checks.integer("sampling_ratio", sampling_ratio, -MAX_SAMPLES, MAX_SAMPLES)
        checks.normalise(
            self,
            output_size=_bins(output_size, checks.integer("rank", rank, 2, 3)),
            sampling_ratio=ratio if ratio > 0 else -1,
            aligned=checks.flag("aligned", aligned),
            mode=checks.choice("mode", mode, ("avg", "max")),
            rotated=checks.flag("rotated", rotated),
            clockwise=checks.flag("clockwise", clockwise),
        )
        if len(chosen := _chosen_variants(self)) > 1:
            raise BadValueError(f"{' and '.join(chosen)} cannot be combined; choose one of them")
        if self.sampling_ratio ** len(self.output_size) > MAX_SAMPLES**2:
            raise BadValueError(f"sampling_ratio={ratio} must be at most 101 in 3-D: 2**20 samples in a bin")
        if self.clockwise and not self.rotated:
            raise BadValueError("clockwise=True needs rotated=True")

    @property
    def _columns(self) -> tuple[str, ...]:
        return ROTATED if self.rotated else CUBOID if len(self.output_size) == 3 else UPRIGHT

    @property
    def _variants(self) -> dict[str, bool]:
        own = {"max": self.mode == "max", "rotated": self.rotated, "3d": len(self.output_size) == 3}
        return super()._variants | own


def _chosen_variants(info: RoiPoolingInfo) -> list[str]:
    return [name for name, chosen in info._variants.items() if chosen]


@dataclass(frozen=True)
class RoiProblem(Problem):
    rescale: Rescale
    info: RoiPoolingInfo

    input_names = ("x", "rois")
    checked_input = 1

    @property
    def settings(self) -> str:
        """The number of boxes changes from call to call, so it is left out."""
        return "_".join(["x".join(map(str, self.info.output_size)), *_chosen_variants(self.info)])

    @property
    def rois(self) -> TensorInfo:
        return self.inputs[-1]

    @property
    def columns(self) -> tuple[str, ...]:
        """What a row of ``rois`` holds."""
        return self.info._columns

    @property
    def planes_each(self) -> int:
        """The input channels behind an output channel: one, or one for each bin in row-major order."""
        return math.prod(self.info.output_size) if self.info.position_sensitive else 1

    @property
    def has_indices(self) -> bool:
        """For a backward pass, a second output says in int32 where each first maximum was, or holds -1.

        `RoiPool` gives the cell in its plane. `RoiAlign` gives ``4 * sample + corner``, both row-major.
        """
        return len(self.outputs) > 1

    def check_values(self, values: NDArray) -> None:
        images = sizes_of(self.src).n
        with np.errstate(invalid="ignore"):  # A signalling NaN would warn.
            boxes = values.astype(np.float64)
        batch = boxes[:, 0]
        finite = np.asarray(np.isfinite(boxes).all(axis=1))
        rules = {
            f"all {boxes.shape[1]} numbers must be finite": finite,
            f"its batch number must be a whole number from 0 to {images - 1}": (
                (batch >= 0) & (batch < images) & (batch == np.floor(batch))
            ),
        }
        if self.columns == ROTATED:
            rules[f"its angle must be within {MAX_ANGLE:.0f} radians of 0"] = abs(boxes[:, 5]) <= MAX_ANGLE
        valid = np.all([*rules.values()], axis=0)
        if not valid.all():
            row = int(valid.argmin())
            rule = next(rule for rule, holds in rules.items() if not holds[row])
            raise BadContentError(f"rois[{row}]={values[row].tolist()}: in row {row}, {rule}")


@dataclass(frozen=True)
class RoiPool(RoiProblem):
    """The maximum of each bin's cells or, if position-sensitive, their mean."""

    operator = "roi_pool"


@dataclass(frozen=True)
class RoiAlign(RoiProblem):
    info: RoiAlignInfo

    operator = "roi_align"


@dataclass(frozen=True)
class RoiPyramid(RoiAlign):
    """A plain `RoiAlign` whose inputs are several maps and then the boxes. Its ``spatial_scale`` is unused.

    A box's level is the number of ``areas`` that ``(x2 - x1) * (y2 - y1)``, in float32, reaches.
    """

    scales: tuple[float, ...]
    areas: tuple[float, ...]

    operator = "roi_pyramid"

    @property
    def images(self) -> int:  # type: ignore[override]
        return len(self.scales)

    @property
    def checked_input(self) -> int:  # type: ignore[override]
        return len(self.scales)

    def level(self, number: int) -> RoiAlign:
        """The problem that a level would be if it had all the boxes."""
        info = RoiAlignInfo(
            self.info.output_size,
            self.scales[number],
            sampling_ratio=self.info.sampling_ratio,
            aligned=self.info.aligned,
        )
        return RoiAlign((self.inputs[number], self.rois), self.outputs, self.rescale, info)


@dataclass(frozen=True)
class RoiBackward(Backward):
    """It also takes the boxes and, for a maximum, the indices. Invalid boxes add nothing."""

    forward: RoiProblem

    operator = "roi_backward"
    images = 1


def resolve_pool(
    src: TensorInfo, rois: TensorInfo, dst: TensorInfo | None, info: RoiPoolingInfo, indexed: bool = False
) -> RoiPool:
    """``indexed`` adds the output that a backward pass needs, if it needs one."""
    output = _output(src, rois, dst, checks.instance("info", info, RoiPoolingInfo))
    if info._columns != UPRIGHT:
        raise BadValueError(f"info={info} is for roi_align; roi_pool takes no rotated or 3-D boxes")
    if indexed or info.position_sensitive:
        _require_countable(src)
    outputs = _outputs(output, indexed and not info.position_sensitive)
    return RoiPool((src, rois), outputs, Rescale.between(src.quant, output.quant), info)


def resolve_align(
    src: TensorInfo, rois: TensorInfo, dst: TensorInfo | None, info: RoiAlignInfo, indexed: bool = False
) -> RoiAlign:
    output = _output(src, rois, dst, checks.instance("info", info, RoiAlignInfo))
    outputs = _outputs(output, indexed and info.mode == "max")
    if len(outputs) > 1:
        _require_countable(src)
    return RoiAlign((src, rois), outputs, Rescale.between(src.quant, output.quant), info)


def resolve_pyramid(
    maps: Sequence[TensorInfo],
    rois: TensorInfo,
    info: RoiAlignInfo,
    scales: Sequence[float],
    areas: Sequence[float],
) -> RoiPyramid:
    first, *others = (resolve_align(src, rois, None, info) for src in maps)
    dtypes.require("x", first.src.dtype, dtypes.FLOATS)
    for other in others:
        if (other.src.dtype, sizes_of(other.src)[:2]) != (first.src.dtype, sizes_of(first.src)[:2]):
            raise BadValueError(
                f"a level is {other.src.dtype.name} of shape {other.src.shape}, and the first "
                f"{first.src.dtype.name} of {first.src.shape}; all must have one type, batch and channels"
            )
    rounded = tuple(checks.positive_float32("scales", scale) for scale in scales)
    return RoiPyramid((*maps, rois), first.outputs, first.rescale, info, rounded, tuple(areas))


def require_box_type(name: str, dtype: dtypes.DType) -> None:
    if dtype.kind not in "iu" and dtype.name not in dtypes.FLOATS:
        raise BadTypeError(f"{name} has dtype {dtype.name}; it must be an integer or float type")


def sample_limits(problem: RoiProblem) -> list[int]:
    """The most adaptive samples in a bin, along each axis of a box.

    They suffice for a box twice as long as the map. One that is far larger still ends in bounded time.
    """
    bins, reach = problem.info.output_size, 2 * most(*sizes_of(problem.src).spatial)
    return [clamp(reach // count + 1, MAX_SAMPLES, MAX_ADAPTIVE_SAMPLES[len(bins)]) for count in bins]


def output_layout(src: TensorInfo) -> str:
    axes = "DHW" if "D" in (src.layout or "") else "HW"
    return f"N{axes}C" if (src.layout or "").endswith("C") else f"NC{axes}"


def _output(src: TensorInfo, rois: TensorInfo, dst: TensorInfo | None, info: RoiPoolingInfo) -> TensorInfo:
    """One batch item for each box, with the channels where the input has them."""
    require_image("x", src, len(info.output_size))
    dtypes.require("x", src.dtype, MAP_TYPES)
    size, bins = sizes_of(src), math.prod(info.output_size)
    if most(size.n, *size.spatial) > MAX_MAP_SIDE:
        raise BadValueError(f"x has shape {src.shape}; its batch and its sides must be at most 2**24")
    require_box_type("rois", checks.instance("rois", rois, TensorInfo).dtype)
    columns = info._columns
    if len(rois.shape) != 2 or rois.shape[1] != len(columns):
        raise BadValueError(
            f"rois has shape {rois.shape}; it must be (boxes, {len(columns)}): {', '.join(columns)}"
        )
    if rois.shape[0] and not size.n:
        raise BadValueError(f"rois has {rois.shape[0]} rows, but x has shape {src.shape} and no image")
    if info.position_sensitive:
        if size.c % bins:
            raise BadValueError(
                f"x has {size.c} channels; for position-sensitive bins they must be a multiple of the "
                f"{bins} in output_size={info.output_size}"
            )
        size = size._replace(c=size.c // bins)
    quant = output_quantization(src, dst, info.out_quant)
    pooled = size._replace(n=rois.shape[0]).with_spatial(info.output_size)
    return match_output("out", dst, image_like(src, pooled, src.dtype, quant, output_layout(src)))


def _require_countable(src: TensorInfo) -> None:
    if math.prod(sides_of(src)) > MAX_INDEXED_CELLS:
        raise BadValueError(
            f"x has shape {src.shape}; for a gradient or a mean, a plane must have at most 2**30 cells"
        )


def _outputs(output: TensorInfo, indexed: bool) -> tuple[TensorInfo, ...]:
    """Indices are laid out as the output is."""
    if not indexed:
        return (output,)
    strides = [stride // output.dtype.itemsize * 4 for stride in output.strides]
    return output, TensorInfo(output.shape, "int32", output.layout, None, strides)
