"""Image gradients: parameters, validation and output types."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from poolkit.core import checks, dtypes
from poolkit.core.convention import Convention, as_convention
from poolkit.core.dtypes import DType
from poolkit.core.errors import BadValueError
from poolkit.core.tensor import TensorInfo, image_like, require_image, sizes_of
from poolkit.ops.edges.polar import MagnitudePhaseInfo, restore_description
from poolkit.ops.pooling.geometry import BORDERS
from poolkit.ops.problem import Problem, match_output

IMAGE_TYPES = ("uint8", "uint16", "int16", "float32", "float64")

# From the centre outwards: the weights that smooth along one axis, and those that differentiate.
_WEIGHTS = {
    ("sobel", 3): ((2, 1), (0, 1)),
    ("sobel", 5): ((6, 4, 1), (0, 2, 1)),
    ("sobel", 7): ((20, 15, 6, 1), (0, 5, 4, 1)),
    ("scharr", 3): ((10, 3), (0, 1)),
}


@dataclass(frozen=True)
class GradientInfo:
    """The parameters of `gradient` and `sobel`.

    >>> GradientInfo("scharr", outputs="components").size
    3

    Attributes:
        outputs: ``"polar"`` for the magnitude and the phase, or ``"components"`` for gx and gy.
        convention: As for `MagnitudePhaseInfo`.
    """

    operator: str = "sobel"
    size: int = 3
    border: str = "reflect"
    norm: str = "l2"
    signed: bool = True
    outputs: str = "polar"
    convention: Convention | str = "torch"

    def __post_init__(self) -> None:
        checks.choice("operator", self.operator, ("sobel", "scharr"))
        checks.choice("border", self.border, BORDERS)
        checks.choice("outputs", self.outputs, ("polar", "components"))
        signed = MagnitudePhaseInfo(self.norm, self.signed).signed
        checks.normalise(self, size=checks.integer("size", self.size, 0), signed=signed)
        checks.normalise(self, convention=as_convention(self.convention))
        if (self.operator, self.size) not in _WEIGHTS:
            raise BadValueError(f"size={self.size} must be 3, 5 or 7 for 'sobel', and 3 for 'scharr'")

    def __setstate__(self, state: dict[str, Any]) -> None:
        restore_description(self, state)


@dataclass(frozen=True)
class Sobel(Problem):
    """Columns are filtered first and then rows. Floats add opposite cells, then pairs from the centre out."""

    info: GradientInfo

    operator = "gradient"
    input_names = ("image",)

    @property
    def smoothing(self) -> tuple[int, ...]:
        return _WEIGHTS[self.info.operator, self.info.size][0]

    @property
    def difference(self) -> tuple[int, ...]:
        return _WEIGHTS[self.info.operator, self.info.size][1]

    @property
    def border(self) -> tuple[int, ...]:
        radius = self.info.size // 2
        return radius, radius, radius, radius

    @property
    def polar(self) -> MagnitudePhaseInfo | None:
        if self.info.outputs != "polar":
            return None
        return MagnitudePhaseInfo(self.info.norm, self.info.signed, convention=self.info.convention)

    @property
    def settings(self) -> str:
        return f"{self.info.operator}{self.info.size}_{self.polar.name if self.polar else 'components'}"

    @property
    def largest(self) -> int:
        """Of an integer image's gx and gy."""
        gain = (2 * sum(self.smoothing) - self.smoothing[0]) * sum(self.difference)
        lowest, highest = dtypes.integer_range(self.src.dtype)
        return gain * (highest - lowest)

    @property
    def working_type(self) -> DType:
        """It holds even an L1 magnitude."""
        if dtypes.is_float(self.src.dtype):
            return self.src.dtype
        return np.dtype(np.int16 if 2 * self.largest < 2**15 else np.int32)


def resolve(
    src: TensorInfo, first: TensorInfo | None, second: TensorInfo | None, info: GradientInfo
) -> Sobel:
    require_image("image", src)
    dtypes.require("image", src.dtype, IMAGE_TYPES)
    working = Sobel((src,), (), checks.instance("info", info, GradientInfo)).working_type
    types = working, "uint8" if info.outputs == "polar" and working.kind == "i" else working
    inferred = [image_like(src, sizes_of(src), dtype) for dtype in types]
    return Sobel(
        (src,),
        (match_output("out[0]", first, inferred[0]), match_output("out[1]", second, inferred[1])),
        info,
    )
