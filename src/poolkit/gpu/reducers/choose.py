"""The reducers: which texts each has, what they need defined, and how large a total is."""

from dataclasses import dataclass

import numpy as np

from poolkit.core import dtypes
from poolkit.core.dtypes import DType
from poolkit.core.integers import floor_power_of_two
from poolkit.gpu.common.planning import Defines
from poolkit.gpu.runtime.device import Traits
from poolkit.ops.pooling.blocks import Marks
from poolkit.ops.pooling.gem import NOTES
from poolkit.ops.pooling.reduction import Epilogue, Power, Reduction

#: Under so many places, an argmax of narrow elements takes one word.
SHORT_PLACES = 2**15 - 1
NOTE_PLACES = {f"NOTE_{name.upper()}": place for place, name in enumerate(NOTES)}


@dataclass(frozen=True)
class Holes:
    """Which cells are skipped, and what becomes of a window that has no others."""

    marks: Marks
    masked: bool
    """Whether the schedule reads a mask, in place of the reducer looking for a value."""
    avoids_mark: bool
    may_hit_mark: bool
    """Whether a sum that equals the mark must be reported."""


@dataclass(frozen=True)
class Arithmetic:
    """What is to be computed from the cells of a window, a block or a bin."""

    reduction: Reduction
    epilogue: Epilogue
    source: DType
    result: DType
    most_cells: int
    indexed: bool = False
    holes: Holes | None = None
    guards_range: bool = False
    """Whether a float mean must be right even if its sum overflows."""
    divisor: int = 0
    """What every total is divided by, if that is known when compiling."""
    may_overflow: bool = False
    """Whether a sum that does not fit its result must be reported."""


def define_results(defines: Defines, arithmetic: Arithmetic) -> None:
    """For ``results.cl``, which a kernel with a sum of its own may use alone."""
    rescale = arithmetic.epilogue.rescale
    ties = arithmetic.epilogue.ties
    holes = arithmetic.holes
    defines.files.append("reducers/results.cl")
    defines.element(arithmetic.result, "RESULT_")
    defines.fixed(TIES_EVEN=ties.startswith("even"), TIES_STORED=ties.endswith("_stored"))
    defines.fixed(REQUANTISES=rescale.changes, AVOIDS_MARK=bool(holes and holes.avoids_mark))
    quantisation = defines.passed if arithmetic.source.name in dtypes.QUANTISED else defines.fixed
    quantisation(ZERO_IN=rescale.zero_in, ZERO_OUT=rescale.zero_out, RATIO=rescale.ratio)
    if holes:
        defines.passed(**{name.upper(): bits for name, bits in holes.marks.bits().items()})
    else:
        defines.fixed(**{name.upper(): 0 for name in Marks._fields})


class Reducer:
    """A subclass names the texts that define its ``Tally``, and says how large that is."""

    texts: tuple[str, ...]
    rounds = False
    """Whether the order of the cells can change the result."""
    counts = False
    """Whether its ``Tally`` holds the count of its cells."""
    effort = 1
    """The instructions that merging takes for each word of a ``Tally``."""

    def __init__(self, arithmetic: Arithmetic) -> None:
        self.arithmetic = arithmetic

    def tally_bytes(self, short_places: bool) -> int:
        raise NotImplementedError

    def define_own(self, defines: Defines) -> None:
        """What only its own texts need."""

    def lanes_text(self, lanes: int) -> str:
        """The text that defines ``Total``."""
        return "lanes"

    def total_bytes(self, lanes: int, short_places: bool = False) -> int:
        """At least the size of its ``Total``. Each lane is given a power of two."""
        lane_bytes = self.tally_bytes(short_places) + (4 if self.arithmetic.holes and not self.counts else 0)
        return lanes * floor_power_of_two(2 * lane_bytes - 1)

    def words(self, lanes: int, short_places: bool = False) -> float:
        """The work of combining two totals, for a schedule's terms."""
        return self.effort * self.total_bytes(lanes, short_places) / 4

    def kept_bytes(self, lanes: int, short_places: bool = False) -> int:
        """The room that a total takes in memory."""
        return self.total_bytes(lanes, short_places)

    def define(
        self, defines: Defines, lanes: int, short_places: bool = False, any_order: bool = True
    ) -> None:
        """A schedule says if its places are all under `SHORT_PLACES`, and if it combines in ``any_order``."""
        arithmetic = self.arithmetic
        reduction = arithmetic.reduction
        holes = arithmetic.holes
        bounds = arithmetic.epilogue.bounds
        texts = (*self.texts, self.lanes_text(lanes), "totals", *("keys", "rank") * reduction.is_rank)
        define_results(defines, arithmetic)
        defines.files += [f"reducers/{text}.cl" for text in texts]
        seeks_value = holes is not None and not holes.masked and reduction.nodata is not None
        defines.fixed(
            LANES=lanes,
            SHORT_PLACES=arithmetic.indexed and short_places,
            ANY_ORDER=any_order,
            INDICES=int(arithmetic.indexed),
            ROUNDS=self.rounds,
            IDEMPOTENT=reduction.is_extreme and not holes,
            MINIMUM=reduction.op == "min",
            SIGNED_ZEROS=reduction.is_extreme,
            DIVIDES=reduction.divides or reduction.op in ("avg", "median"),
            SKIPS=holes is not None,
            SKIPS_NAN=seeks_value and reduction.skips_nan,
            SKIPS_VALUE=seeks_value,
            MIN_COUNT=reduction.min_count,
            MAY_OVERFLOW=arithmetic.may_overflow,
            MAY_HIT_MARK=holes is not None and holes.may_hit_mark,
            SUMS_PADDING=False,
            KEEPS_CELLS=False,
            KEPT_BYTES=self.kept_bytes(lanes, short_places),
            CLAMPS=bounds is not None,
        )
        if bounds:
            defines.passed(LOWEST=bounds.lowest, HIGHEST=bounds.highest)
        self.define_own(defines)


class Extreme(Reducer):
    texts = ("keys", "extreme")

    def tally_bytes(self, short_places: bool) -> int:
        return max(self.arithmetic.source.itemsize, 4)


class PackedExtreme(Reducer):
    texts = ()

    def lanes_text(self, lanes: int) -> str:
        return "packed_extreme"

    def total_bytes(self, lanes: int, short_places: bool = False) -> int:
        itemsize = self.arithmetic.source.itemsize
        return max(lanes * max(itemsize, 2), 8 if itemsize == 1 and lanes > 1 else 4)

    def kept_bytes(self, lanes: int, short_places: bool = False) -> int:
        return lanes * self.arithmetic.source.itemsize

    def define_own(self, defines: Defines) -> None:
        defines.fixed(KEEPS_CELLS=True)


class Argmax(Reducer):
    texts = ("argmax",)

    def tally_bytes(self, short_places: bool) -> int:
        return 4 if short_places and self.arithmetic.source.itemsize < 4 else 8


class FloatSum(Reducer):
    texts = ("float_sum",)
    rounds = True

    def tally_bytes(self, short_places: bool) -> int:
        return 8 if self._guards_range else 4

    def define_own(self, defines: Defines) -> None:
        defines.fixed(GUARDS_RANGE=self._guards_range)

    @property
    def _guards_range(self) -> bool:
        """No sum of float16 can overflow."""
        return self.arithmetic.guards_range and self.arithmetic.source != np.float16


class IntegerSum(Reducer):
    texts = ("integer_sum",)

    def _fits(self, bits: int) -> bool:
        return bool(self.arithmetic.most_cells << 8 * self.arithmetic.source.itemsize <= 1 << bits)

    @property
    def _is_short(self) -> bool:
        return self.arithmetic.source.itemsize == 1 and self._fits(16)

    def tally_bytes(self, short_places: bool) -> int:
        return 4 if self._fits(31) else 8

    def lanes_text(self, lanes: int) -> str:
        return "packed_sum" if self._is_short and lanes >= 4 and not self.arithmetic.holes else "lanes"

    def total_bytes(self, lanes: int, short_places: bool = False) -> int:
        return 2 * lanes if self.lanes_text(lanes) == "packed_sum" else super().total_bytes(lanes)

    def define_own(self, defines: Defines) -> None:
        arithmetic = self.arithmetic
        divisor = arithmetic.divisor
        is_plain = arithmetic.result == arithmetic.source and not arithmetic.epilogue.rescale.changes
        shifts = is_plain and arithmetic.epilogue.ties.startswith("even") and divisor.bit_count() == 1
        defines.fixed(WIDE_SUMS=not self._fits(31), SHORT_SUMS=self._is_short)
        defines.fixed(DIVISOR_SHIFT=divisor.bit_length() - 1 if shifts else 0)
        defines.fixed(SUMS_PADDING=not arithmetic.holes)


class WideSum(Reducer):
    texts = ("wide_sum",)

    def tally_bytes(self, short_places: bool) -> int:
        return 16


class Count(Reducer):
    texts = ("count",)
    counts = True

    def tally_bytes(self, short_places: bool) -> int:
        return 4


class Moments(Reducer):
    texts = ("moments",)
    effort = 6
    rounds = True
    counts = True

    def tally_bytes(self, short_places: bool) -> int:
        return 24 if self.arithmetic.source.itemsize == 8 else 16

    def define_own(self, defines: Defines) -> None:
        reduction = self.arithmetic.reduction
        defines.fixed(DDOF=reduction.ddof, TAKES_ROOT=reduction.op == "std")


def define_power(defines: Defines, power: Power) -> None:
    defines.fixed(POWER=min(power.value, 2.0**60), WHOLE=power.whole, ODD=power.is_odd)


class Lp(Reducer):
    texts = ("powers", "lp")
    effort = 4
    rounds = True

    def tally_bytes(self, short_places: bool) -> int:
        return 8

    def define_own(self, defines: Defines) -> None:
        reduction = self.arithmetic.reduction
        power = reduction.power
        assert power
        if self.arithmetic.source == np.float16:
            fits_a_float = 0 < power.whole <= 5
        else:
            fits_a_float = power.whole == 1 and not reduction.divides
        define_power(defines, power)
        defines.fixed(LARGEST=power.is_infinite, UNSCALED=power.is_infinite or fits_a_float)
        defines.fixed(REFUSES_NEGATIVES=power.refuses_negatives)


class GeneralisedMean(Reducer):
    texts = ("powers", "gem")
    rounds = True

    def __init__(self, arithmetic: Arithmetic, floor: float, notes: bool, slopes: bool) -> None:
        super().__init__(arithmetic)
        self._floor = floor
        self._notes = notes
        self._slopes = slopes

    def tally_bytes(self, short_places: bool) -> int:
        return 12 if self._slopes else 8

    def define_own(self, defines: Defines) -> None:
        defines.fixed(NOTES=len(NOTES) if self._notes else 0, SLOPES=self._slopes, **NOTE_PLACES)
        defines.passed(EXPONENT=0.0, FLOOR=self._floor)


def choose_reducer(arithmetic: Arithmetic, traits: Traits) -> Reducer:
    """A mode or a median gets a sum, with which it takes the mean of two middle values."""
    source = arithmetic.source
    is_float = dtypes.is_float(source)
    if arithmetic.indexed:
        return Argmax(arithmetic)
    if arithmetic.reduction.is_extreme:
        is_narrow = source.itemsize < 4 or source == np.int32
        compares_stored = traits.dialect.get("PTX", 0) >= 80 if is_float else is_narrow
        is_plain = arithmetic.result == source and not arithmetic.holes
        return PackedExtreme(arithmetic) if compares_stored and is_plain else Extreme(arithmetic)
    if arithmetic.reduction.power:
        return Lp(arithmetic)
    if arithmetic.reduction.is_spread:
        return Moments(arithmetic)
    if arithmetic.reduction.op == "count":
        return Count(arithmetic)
    if is_float:
        return FloatSum(arithmetic)
    return WideSum(arithmetic) if source.itemsize == 8 else IntegerSum(arithmetic)
