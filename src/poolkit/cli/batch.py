"""From a raster's axes to the library's layouts, and back."""

import math
from dataclasses import dataclass

from poolkit.cli.arrays import Array


@dataclass(frozen=True)
class Batch:
    """A raster's axes as the library's functions take them: a batch, channels, and the pooled ones."""

    kinds: str
    pooled: tuple[int, ...]

    @staticmethod
    def of_planes(kinds: str) -> "Batch":
        return Batch(kinds, (kinds.index("Y"), kinds.index("X")))

    @property
    def _sides(self) -> tuple[list[int], list[int]]:
        """The axes that stay before the pooled ones, and after."""
        others = [axis for axis in range(len(self.kinds)) if axis not in self.pooled]
        return [a for a in others if a < max(self.pooled)], [a for a in others if a > max(self.pooled)]

    @property
    def channels(self) -> list[int]:
        before, after = self._sides
        return after or [axis for axis in before[-1:] if self.kinds[axis] != "N"]

    @property
    def items(self) -> list[int]:
        return [axis for axis in self._sides[0] if axis not in self.channels]

    @property
    def groups(self) -> list[list[int]]:
        """The raster's axes that make up each axis of the layout."""
        sides = [[axis] for axis in self.pooled]
        return [self.items, *([*sides, self.channels] if self._sides[1] else [self.channels, *sides])]

    @property
    def order(self) -> list[int]:
        return [axis for group in self.groups for axis in group]

    @property
    def layout(self) -> str:
        sides = "DHW"[-len(self.pooled) :]
        return f"N{sides}C" if self._sides[1] else f"NC{sides}"

    def fold(self, x: Array) -> Array:
        return x.transpose(self.order).reshape(
            [math.prod(x.shape[a] for a in group) for group in self.groups]
        )

    def unfold(self, y: Array, like: Array) -> Array:
        sizes = {group[0]: size for group, size in zip(self.groups, y.shape, strict=True) if group}
        shape = [sizes[axis] if axis in self.pooled else like.shape[axis] for axis in self.order]
        return y.reshape(shape).transpose([*map(self.order.index, range(like.ndim))])
