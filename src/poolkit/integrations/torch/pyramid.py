"""``MultiScaleRoIAlign``, the one module that needs torchvision."""

import math
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import poolers

from poolkit.integrations.torch import roi


def align_levels(
    x_filtered: list[Tensor], boxes: list[Tensor], output_size: list[int], sampling_ratio: int,
    scales: list[float], mapper: Any,
) -> Any:  # fmt: skip
    """Each box from the map of its level. It stands in for torchvision's function of the same arguments."""
    maps, rois = x_filtered, roi.rows_of(boxes)
    if len(maps) == 1:
        return roi.roi_align(maps[0], rois, output_size, scales[0], sampling_ratio)

    # Sorting by level takes one wait for the GPU, where picking each level's boxes takes one each.
    box_levels, order = mapper(boxes).clamp(0, len(maps) - 1).sort(stable=True)
    counts = (box_levels[:, None] == torch.arange(len(maps), device=rois.device)).sum(0).tolist()
    pooled = maps[0].new_empty((len(rois), maps[0].shape[1], *output_size))
    for features, scale, chosen, part in zip(
        maps, scales, order.split(counts), torch.split(rois[order], counts), strict=True
    ):
        aligned = roi.roi_align(features, part, output_size, scale, sampling_ratio, check=False)
        pooled[chosen] = aligned.to(pooled.dtype)
    return pooled


class MultiScaleRoIAlign(poolers.MultiScaleRoIAlign):  # type: ignore[misc]
    __module__ = "poolkit.torch"
    scales: list[float] | None

    def forward(self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: list[tuple[int, int]]) -> Any:
        maps = [features for name, features in x.items() if name in self.featmap_names]
        if self.scales is None:
            tallest = max(height for height, _ in image_shapes)
            levels = [round(math.log2(tallest / features.shape[-2])) for features in maps]
            self.scales = [2.0**-level for level in levels]
            self.map_levels = poolers.LevelMapper(
                levels[0], levels[-1], self.canonical_scale, self.canonical_level
            )
        return align_levels(maps, boxes, self.output_size, self.sampling_ratio, self.scales, self.map_levels)
