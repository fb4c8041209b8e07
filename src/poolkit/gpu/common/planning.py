"""What every operator's plan starts from, and the defines that the shared kernel text needs."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from poolkit.core import dtypes
from poolkit.core.dtypes import DType
from poolkit.core.errors import BadValueError
from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.quantization import Rescale
from poolkit.core.tensor import Dims, TensorInfo, byte_span, sizes_of, strides_of
from poolkit.core.window import Window
from poolkit.gpu.common.families import FAMILIES, Family
from poolkit.gpu.runtime.device import Traits
from poolkit.gpu.runtime.step import Define, Step
from poolkit.ops.pooling.geometry import UNIT, Axis, Windowed
from poolkit.ops.pooling.indices import Numbering
from poolkit.ops.pooling.problem import Pooling
from poolkit.ops.problem import Problem

PACKET = 16
#: The work-items that run in step, on most devices.
WAVE = 32
#: Images up to this side have their sizes compiled in, which removes most of their address arithmetic.
#: Larger ones share a kernel whatever their size.
SMALL_SIDE = 64
#: What the kernel texts call the depth, the height and the width.
AXIS_NAMES = ("SLICE", "ROW", "COLUMN")


@dataclass(frozen=True)
class Setting:
    """Knobs can come from a file, so a plan must be right for any values of them."""

    traits: Traits
    knobs: Mapping[str, int]
    alignments: tuple[int, ...]
    """For each array, the power of two up to `PACKET` that divides its address."""
    any_size: bool = False
    """Whether the kernels must serve all sizes of their layer. If not, they are fitted to the size at hand.

    Both plans give the same bits, so nothing that decides the order of a float sum may depend on this.
    """

    @property
    def family(self) -> Family:
        return FAMILIES[self.traits.family]

    def knob(self, name: str, default: int, highest: int, lowest: int = 1) -> int:
        return max(min(self.knobs.get(name, default), highest), lowest)

    def work_group(self, default: int | None = None) -> int:
        return self.knob("work_group", default or self.family.work_group, self.traits.max_work_group)

    def dense_lanes(self, itemsize: int, elements: int) -> int:
        """The widest packet that divides so many elements of dense arrays."""
        return math.gcd(packet_lanes(self, itemsize), elements) if min(self.alignments) == PACKET else 1

    def alignment(self, array: int, tensor: TensorInfo, along: str, *elements: int) -> int:
        """The elements in the widest packet along an axis, at any multiple of those numbers of elements."""
        stride = strides_of(tensor)._asdict()
        size = sizes_of(tensor)._asdict()
        itemsize = tensor.dtype.itemsize
        if stride[along] != itemsize:
            return 1
        others = [stride[axis] for axis in Dims._fields if axis != along and size[axis] > 1]
        return math.gcd(self.alignments[array], *others, *(n * itemsize for n in elements)) // itemsize


@dataclass(frozen=True)
class Planner:
    steps: Callable[[Any, Window, Setting], list[Step]]
    """The launches that compute a region of a problem's output."""
    search: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The values of each knob that the tuner tries."""


class Defines:
    """Collects the values that a kernel text names, each compiled in or passed at launch."""

    def __init__(
        self, problem: Problem, setting: Setting | None = None, operands: Sequence[str] = "0123"
    ) -> None:
        """``operands`` are the text's names for the problem's inputs and outputs."""
        self._problem = problem
        self._operands = tuple(operands)
        self.any_size = setting is None or setting.any_size
        self.constants: dict[str, Define] = {}
        self.parameters: dict[str, float] = {}
        self.files = ["common/packet.cl", "common/element.cl"]
        """The texts that go before the kernel's own."""
        tensors = problem.inputs + problem.outputs
        self.types = {"offset": "int", "count": "uint"}
        self.reaches(max(max(high - low, t.size) for t in tensors for low, high in [byte_span(t)]))
        self.element(problem.src.dtype)
        self.fixed(BOOLEAN=problem.src.dtype.kind == "b")

    def reaches(self, nbytes: int) -> None:
        """Make offsets wide enough for an array that spans so many bytes."""
        if nbytes >= 2**31 - 2**16:
            self.types |= {"offset": "i64", "count": "u64"}

    def fixed(self, **values: Define) -> None:
        self.constants |= values

    def passed(self, **values: float) -> None:
        self.parameters |= values

    def sized(self, **values: int) -> None:
        """Values that follow the image's size."""
        (self.passed if self.any_size else self.fixed)(**values)

    def divisor(self, **values: int) -> None:
        """Sizes that the text divides by, with ``TAKE``."""
        for name, value in values.items():
            self.sized(**{name: value, f"{name}_INVERSE": inverse_of(value)})
            self.fixed(**{f"{name}_IS_PASSED": self.any_size})

    def element(self, dtype: DType, prefix: str = "") -> None:
        values = {
            "SIZE": dtype.itemsize,
            "FLOAT": dtypes.mantissa_bits(dtype),
            "SIGNED": dtype.kind not in "ub",
        }
        self.fixed(**{prefix + name: value for name, value in values.items()})

    def tensor(self, name: str, tensor: TensorInfo) -> None:
        stride = strides_of(tensor)
        self.passed(**{f"{name}_N": stride.n})
        (self.sized if stride.d else self.fixed)(**{f"{name}_D": stride.d})
        self.sized(**{f"{name}_H": stride.h})
        self.fixed(**{f"{name}_W": stride.w})
        (self.fixed if stride.c == tensor.dtype.itemsize else self.sized)(**{f"{name}_C": stride.c})

    def box(self, corner: Dims, box: Dims) -> None:
        self.passed(FIRST_N=corner.n, FIRST_C=corner.c, BOX_N=box.n, BOX_C=box.c)
        # Sub-windows share one kernel, wherever they start.
        whole = box.spatial == sizes_of(self._problem.dst).spatial
        (self.fixed if whole else self.passed)(FIRST_D=corner.d, FIRST_H=corner.h, FIRST_W=corner.w)
        (self.sized if sizes_of(self._problem.dst).d > 1 else self.fixed)(BOX_D=box.d)
        self.sized(BOX_H=box.h, BOX_W=box.w)

    def axes(self, problem: Windowed, follow_size: bool = False) -> None:
        """For ``pooling/windows.cl``. An axis that the tensors lack costs nothing."""
        for name, axis in named_axes(problem):
            sized = self.fixed if axis == UNIT else self.sized
            sized(**_of(name, SIZE=axis.size, OUT=axis.out))
            (sized if follow_size else self.fixed)(**_of(name, KERNEL=axis.kernel, STRIDE=axis.stride))
            self.fixed(**_of(name, DILATION=axis.dilation, BEFORE=axis.before, UNEVEN=axis.uneven))
        self.fixed(RANK=len(problem.axes))
        is_long = any(axis.uneven and (axis.size + 1) * (axis.out + 1) >= 2**32 for axis in problem.axes)
        self.types["product"] = "u64" if is_long else "uint"

    def divisors(self, problem: Pooling) -> None:
        self.fixed(DIVISOR_VARIES=problem.divisor_varies)
        for name, axis in named_axes(problem):
            low, high = problem.counted(axis)
            (self.fixed if axis == UNIT else self.sized)(**_of(name, COUNT_FROM=low, COUNT_TO=high))

    def numbering(self, numbering: Numbering, space: str, indices: TensorInfo) -> None:
        self.fixed(
            INDICES=indices.dtype.itemsize, WINDOW_INDICES=space == "window", INDEX_PIXEL=numbering.pixel
        )
        for name, value in (("INDEX_ITEM", numbering.item), ("INDEX_CHANNEL", numbering.channel)):
            (self.fixed if value < 2 else self.sized)(**{name: value})

    def reducer(self, op: str, rescale: Rescale, ties: str, taps: int) -> None:
        """For ``common/rounding.cl`` and ``pooling/reducer.cl``."""
        largest = taps << 8 * self._problem.src.dtype.itemsize
        self.types |= (
            {"sum": "uint", "signed_sum": "int"} if largest <= 2**31 else {"sum": "u64", "signed_sum": "i64"}
        )
        self.fixed(
            IDEMPOTENT=op in ("max", "min"),
            MAXIMUM=op == "max",
            SHORT_PLACES=0,
            SHORT_SUMS=largest <= 2**16 and self._problem.src.dtype.itemsize == 1,
            REQUANTISES=rescale.changes,
            TIES_EVEN=ties.startswith("even"),
            TIES_STORED=ties.endswith("_stored"),
        )
        self.passed(ZERO_IN=rescale.zero_in, ZERO_OUT=rescale.zero_out, RATIO=rescale.ratio)

    def step(
        self, name: str, files: tuple[str, ...], groups: int, work_group: int, local_bytes: int = 0
    ) -> Step:
        """The text has ``local_bytes`` as ``LOCAL_BYTES``, for its ``SHARED_PIECES``."""
        if groups >= 2**31:
            raise BadValueError(
                f"the output {self._problem.dst.shape} needs {groups} work-groups; the limit is 2**31"
            )
        texts = (*self.files, *files)
        outputs, constants = len(self._problem.outputs), {**self.constants, "LOCAL_BYTES": local_bytes}
        step = Step(name, texts, self.types, constants, self.parameters, groups, work_group, outputs)
        return replace(step, operands=self._operands, local_bytes=local_bytes)

    def step_over(self, name: str, files: tuple[str, ...], items: int, work_group: int) -> Step:
        """A launch with one work-item for each of ``items``."""
        self.passed(ITEMS=items)
        return self.step(name, files, ceil_div(items, work_group), work_group)


def inverse_of(size: int) -> int:
    """What a kernel multiplies by, in units of ``2**-31``, to divide by a size."""
    return (2**31 - 1) // size


def named_axes(problem: Windowed) -> list[tuple[str, Axis]]:
    return [*zip(AXIS_NAMES, (problem.slices, problem.rows, problem.columns), strict=True)]


def _of(owner: str, **values: int) -> dict[str, int]:
    return {f"{owner}_{key}": value for key, value in values.items()}


def is_small(*sides: int) -> bool:
    return max(sides) <= SMALL_SIDE


def packet_lanes(setting: Setting, itemsize: int, default_bytes: int = PACKET) -> int:
    return max(floor_power_of_two(setting.knob("packet_bytes", default_bytes, PACKET)) // itemsize, 1)
