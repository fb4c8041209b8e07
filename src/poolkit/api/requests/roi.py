"""The requests of the region-of-interest operators."""

from typing import Any, NamedTuple

from poolkit.api.prepare import Given
from poolkit.core.tensor import TensorInfo
from poolkit.ops.roi import problem as roi


class PoolBoxes(NamedTuple):
    output_size: Any
    spatial_scale: Any = 1.0
    layout: Any = None
    quant: Any = None
    out_quant: Any = None
    convention: Any = "torch"
    trains: bool = False
    """Whether to return the indices that a backward pass needs."""

    @property
    def names(self) -> tuple[str, ...]:
        return ("x", "rois")

    @property
    def backward(self) -> tuple[type[roi.RoiBackward], tuple[str, ...]]:
        return roi.RoiBackward, ("rois", "indices")

    def resolve(self, given: Given) -> roi.RoiPool:
        info = roi.RoiPoolingInfo(
            self.output_size, self.spatial_scale, out_quant=self.out_quant, convention=self.convention
        )
        return roi.resolve_pool(*_tensors(given, self.layout, self.quant), info, self.trains)


class AlignBoxes(NamedTuple):
    output_size: Any
    spatial_scale: Any = 1.0
    sampling_ratio: Any = -1
    aligned: Any = False
    layout: Any = None
    quant: Any = None
    out_quant: Any = None
    convention: Any = "torch"

    @property
    def names(self) -> tuple[str, ...]:
        return ("x", "rois")

    @property
    def backward(self) -> tuple[type[roi.RoiBackward], tuple[str, ...]]:
        return roi.RoiBackward, ("rois",)

    def resolve(self, given: Given) -> roi.RoiAlign:
        options = self._asdict()
        tensors = _tensors(given, options.pop("layout"), options.pop("quant"))
        return roi.resolve_align(*tensors, roi.RoiAlignInfo(**options))


def _tensors(given: Given, layout: Any, quant: Any) -> tuple[TensorInfo, TensorInfo, TensorInfo | None]:
    src = given.input(0, layout, quant)
    return src, given.input(1), given.output(0, roi.output_layout(src))
