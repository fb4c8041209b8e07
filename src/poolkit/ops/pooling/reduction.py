"""The arithmetic of pooling, as values: what a window's cells become, and how that is stored."""

import math
from dataclasses import dataclass

from poolkit.core.quantization import Rescale
from poolkit.ops.pooling.clamping import Bounds


@dataclass(frozen=True)
class Power:
    """The ``p`` of a root of a sum of powers."""

    value: float
    signed: bool = False
    """Whether cells keep their signs, as in PyTorch. A power or root that is not real is then NaN."""

    @property
    def whole(self) -> int:
        """``p``, if it is a whole number small enough to multiply out; else 0."""
        return int(self.value) if self.value in range(1, 9) else 0

    @property
    def is_infinite(self) -> bool:
        """From here, the norm is the largest magnitude to the last bit of a float64."""
        return self.value >= 2.0**60

    @property
    def is_odd(self) -> bool:
        """Whether a negative cell has a negative power."""
        return self.signed and self.value % 2 == 1

    @property
    def refuses_negatives(self) -> bool:
        return self.signed and self.value % 1 > 0


@dataclass(frozen=True)
class Reduction:
    op: str
    """``"max"``, ``"min"``, ``"avg"`` or ``"lp"``; for blocks and filters also the others of `STATISTICS`."""
    divides: bool = False
    """Whether a total is divided by a count of cells that the geometry alone decides."""
    counts_padding: bool = True
    nodata: float | None = None
    """Cells of this value are skipped, and a window with no other gives it."""
    power: Power | None = None
    """Of ``"lp"``."""
    narrow_sums: bool = False
    """Whether float32 is precise enough for the sums of blocks."""
    divisor: int = 0
    """If not 0, what a mean of floats divides every sum by, whatever cells its window has."""
    fill: float | None = None
    """What a window without data gives, if that is not ``nodata``."""
    min_count: int = 1
    """A window with fewer valid cells counts as one without data."""
    ddof: int = 0
    """A variance divides by the count of valid cells less this, which is under ``min_count``."""

    @property
    def mark(self) -> float | None:
        """What a window without data gives."""
        return self.nodata if self.fill is None else self.fill

    @property
    def is_extreme(self) -> bool:
        return self.op in ("max", "min")

    @property
    def is_spread(self) -> bool:
        return self.op in ("var", "std")

    @property
    def is_rank(self) -> bool:
        return self.op in ("mode", "median")

    @property
    def is_plain(self) -> bool:
        """Whether windows of any placement can have it."""
        return self.op in ("max", "min", "avg", "lp") and self.nodata is None and self.min_count == 1

    @property
    def name(self) -> str:
        if self.power:
            return "l2" if self.power.value == 2 else "lp"
        return self.op if self.is_plain else f"block_{self.op.replace('avg', 'mean')}"

    @property
    def skips_nan(self) -> bool:
        return self.nodata is not None and math.isnan(self.nodata)


@dataclass(frozen=True)
class Epilogue:
    rescale: Rescale
    ties: str
    indices: str
    """The space in which indices count, if there are any."""
    bounds: Bounds | None = None
