"""``MultiScaleRoIAlign``, the one module that needs torchvision."""

import math
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import poolers

from poolkit.integrations.torch import functions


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
        rois, ratio = functions.rows_of(boxes), self.sampling_ratio
        if len(maps) == 1:
            return functions.roi_align(maps[0], rois, self.output_size, self.scales[0], ratio)

        # Sorting by level takes one wait for the GPU, where picking each level's boxes takes one each.
        box_levels, order = self.map_levels(boxes).clamp(0, len(maps) - 1).sort(stable=True)
        counts = (box_levels[:, None] == torch.arange(len(maps), device=rois.device)).sum(0).tolist()
        pooled = maps[0].new_empty((len(rois), maps[0].shape[1], *self.output_size))
        for features, scale, chosen, part in zip(
            maps, self.scales, order.split(counts), torch.split(rois[order], counts), strict=True
        ):
            pooled[chosen] = functions.roi_align(
                features, part, self.output_size, scale, ratio, check=False
            ).to(pooled.dtype)
        return pooled
