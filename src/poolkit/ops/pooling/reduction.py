"""The arithmetic of pooling, as values: what a window's cells become, and how that is stored."""

import math
from dataclasses import dataclass

import numpy as np

from poolkit.core.dtypes import DType
from poolkit.core.quantization import Rescale


@dataclass(frozen=True)
class Reduction:
    op: str
    """``"max"``, ``"min"``, ``"avg"``, ``"sum"`` or ``"l2"``."""
    divides: bool = False
    """Whether a total is divided by a count of cells that the geometry alone decides."""
    counts_padding: bool = True
    nodata: float | None = None
    """Cells of this value are skipped, and a window with no other gives it."""

    @property
    def is_extreme(self) -> bool:
        return self.op in ("max", "min")

    @property
    def is_plain(self) -> bool:
        """Whether every cell counts, and the result has the input's type."""
        return self.op != "sum" and self.nodata is None

    @property
    def name(self) -> str:
        return self.op if self.is_plain else f"block_{self.op.replace('avg', 'mean')}"

    @property
    def skips_nan(self) -> bool:
        return self.nodata is not None and math.isnan(self.nodata)

    def nodata_bits(self, dtype: DType) -> int:
        """As a signed integer. NaN has all its bits set, but for the sign."""
        if self.skips_nan:
            return (1 << 8 * dtype.itemsize - 1) - 1
        value = np.array(0 if self.nodata is None else self.nodata)
        return int(value.astype(dtype).view(f"i{dtype.itemsize}"))


@dataclass(frozen=True)
class Epilogue:
    rescale: Rescale
    ties: str
    indices: str
    """The space in which indices count, if there are any."""
