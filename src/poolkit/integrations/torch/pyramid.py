"""``MultiScaleRoIAlign``, the one module that needs torchvision."""

import math
from typing import Any

from torch import Tensor
from torchvision.ops import poolers

from poolkit.integrations.torch import levels, roi


def _align_levels(
    maps: list[Tensor], boxes: list[Tensor], output_size: list[int], sampling_ratio: int,
    scales: list[float], mapper: Any,
) -> Any:  # fmt: skip
    """Each box from the map of its level."""
    rois = roi.rows_of(boxes)
    if len(maps) == 1:
        return roi.roi_align(maps[0], rois, output_size, scales[0], sampling_ratio).contiguous()
    if type(mapper) is poolers.LevelMapper:
        return levels.align(maps, rois, output_size, sampling_ratio, scales, _least_areas(mapper, len(maps)))
    chosen = mapper(boxes).clamp(0, len(maps) - 1)
    parts = (
        roi.roi_align(
            x, levels.only_where(rois, chosen == level), output_size, scale, sampling_ratio, check=False
        )
        for level, (x, scale) in enumerate(zip(maps, scales, strict=True))
    )
    return sum([part.to(maps[0].dtype).contiguous() for part in parts], levels.checked(maps[0], rois))


def _least_areas(mapper: Any, count: int) -> list[float]:
    """Of each level but the first. The mapper's level is ``floor(lvl0 + log2(sqrt(area) / s0) + eps)``."""
    octaves = range(mapper.k_min + 1, mapper.k_min + count)
    return [
        mapper.s0**2 * 4.0 ** (k - mapper.lvl0 - mapper.eps) if k <= mapper.k_max else math.inf
        for k in octaves
    ]


class MultiScaleRoIAlign(poolers.MultiScaleRoIAlign):  # type: ignore[misc]
    __module__ = "poolkit.torch"
    scales: list[float] | None

    def forward(self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: list[tuple[int, int]]) -> Any:
        maps = [features for name, features in x.items() if name in self.featmap_names]
        if self.scales is None:
            tallest = max(height for height, _ in image_shapes)
            octaves = [round(math.log2(tallest / features.shape[-2])) for features in maps]
            self.scales = [2.0**-octave for octave in octaves]
            self.map_levels = poolers.LevelMapper(
                octaves[0], octaves[-1], self.canonical_scale, self.canonical_level
            )
        return _align_levels(maps, boxes, self.output_size, self.sampling_ratio, self.scales, self.map_levels)
