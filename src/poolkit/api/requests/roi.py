"""The requests of the region-of-interest operators."""

from typing import Any, NamedTuple

from poolkit.api.prepare import Given
from poolkit.api.ranks import Ranked, layout_of
from poolkit.core.tensor import TensorInfo
from poolkit.ops.roi import problem as roi


class PoolBoxes(NamedTuple):
    output_size: Any
    spatial_scale: Any = 1.0
    layout: Any = None
    quant: Any = None
    out_quant: Any = None
    convention: Any = "torch"
    position_sensitive: bool = False
    trains: bool = False
    """Whether to return any indices that a backward pass needs."""

    @property
    def names(self) -> tuple[str, ...]:
        return ("x", "rois")

    @property
    def backward(self) -> tuple[type[roi.RoiBackward], tuple[str, ...]]:
        return roi.RoiBackward, ("rois",) if self.position_sensitive else ("rois", "indices")

    def resolve(self, given: Given) -> roi.RoiPool:
        return roi.resolve_pool(*_tensors(given, self), roi.RoiPoolingInfo(**_options(self)), self.trains)


class AlignBoxes(NamedTuple):
    output_size: Any
    spatial_scale: Any = 1.0
    sampling_ratio: Any = -1
    aligned: Any = False
    layout: Any = None
    quant: Any = None
    out_quant: Any = None
    convention: Any = "torch"
    mode: Any = "avg"
    position_sensitive: bool = False
    rotated: bool = False
    clockwise: Any = False
    rank: int = 2
    trains: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return ("x", "rois")

    @property
    def backward(self) -> tuple[type[roi.RoiBackward], tuple[str, ...]]:
        return roi.RoiBackward, ("rois", "indices") if self.mode == "max" else ("rois",)

    def resolve(self, given: Given) -> roi.RoiAlign:
        return roi.resolve_align(*_tensors(given, self), roi.RoiAlignInfo(**_options(self)), self.trains)


class AlignLevels(NamedTuple):
    """`AlignBoxes` on a feature pyramid. See `RoiPyramid`."""

    output_size: Any
    sampling_ratio: Any
    scales: tuple[float, ...]
    areas: tuple[float, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return (*(f"x[{level}]" for level in range(len(self.scales))), "rois")

    def resolve(self, given: Given) -> roi.RoiPyramid:
        *maps, rois = map(given.input, range(len(given.inputs)))
        info = roi.RoiAlignInfo(self.output_size, sampling_ratio=self.sampling_ratio, rank=2)
        return roi.resolve_pyramid(maps, rois, info, self.scales, self.areas)


def _options(request: PoolBoxes | AlignBoxes) -> dict[str, Any]:
    return {name: v for name, v in request._asdict().items() if name not in ("layout", "quant", "trains")}


def _tensors(
    given: Given, request: PoolBoxes | AlignBoxes
) -> tuple[TensorInfo, TensorInfo, TensorInfo | None]:
    rank = request.rank if isinstance(request, AlignBoxes) else 2
    layout = layout_of(given, Ranked(rank, request.layout), request.convention)
    src = given.input(0, layout, request.quant)
    return src, given.input(1), given.output(0, roi.output_layout(src))
