"""What every operator's plan starts from, and the defines that the shared kernel text needs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from poolkit.core import dtypes
from poolkit.core.dtypes import DType
from poolkit.core.errors import BadValueError
from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.sizes import clamp, gcd, most, where
from poolkit.core.tensor import (
    Dims,
    TensorInfo,
    byte_span,
    is_channels_last,
    is_one_pixel,
    sizes_of,
    strides_of,
)
from poolkit.core.window import Window
from poolkit.gpu.common.families import FAMILIES, Family
from poolkit.gpu.runtime.device import Traits
from poolkit.gpu.runtime.step import Define, Step
from poolkit.ops.problem import Problem

#: The bytes of the widest access to memory.
PACKET = 16
#: The bytes that memory delivers at the least.
SECTOR = 32
#: The work-items that run in step, on most devices.
WAVE = 32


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
        return clamp(self.knobs.get(name, default), lowest, highest)

    def work_group(self, default: int | None = None) -> int:
        return self.knob("work_group", default or self.family.work_group, self.traits.max_work_group)

    def dense_lanes(self, itemsize: int, elements: int) -> int:
        """The widest packet that divides so many elements of dense arrays."""
        return int(gcd(packet_lanes(self, itemsize), elements)) if min(self.alignments) == PACKET else 1

    def alignment(self, array: int, tensor: TensorInfo, along: str, *elements: int) -> int:
        """The elements in the widest packet along an axis, at any multiple of those numbers of elements."""
        stride = strides_of(tensor)._asdict()
        size = sizes_of(tensor)._asdict()
        itemsize = tensor.dtype.itemsize
        others = [stride[axis] * (size[axis] > 1) for axis in Dims._fields if axis != along]
        widest = gcd(self.alignments[array], *(n * itemsize for n in elements), *others) // itemsize
        return int(where(stride[along] == itemsize, widest, 1))


@dataclass(frozen=True)
class Planner:
    steps: Callable[[Any, Window, Setting], list[Step]]
    """The launches that compute a region of a problem's output."""
    search: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The values of each knob that the tuner tries."""


class Defines:
    """Collects the values that a kernel text names, each compiled in or passed at launch."""

    def __init__(
        self, problem: Problem, setting: Setting | None = None, operands: Sequence[str] = ()
    ) -> None:
        """``operands`` are the text's names for the problem's inputs and outputs."""
        self._problem = problem
        self._operands = tuple(operands)
        self.any_size = setting is None or setting.any_size
        self.constants: dict[str, Define] = {}
        self.parameters: dict[str, float] = {}
        self._offsets: set[str] = set()
        self.by_element: dict[str, int] = {}
        self.files = ["common/packet.cl", "common/element.cl"]
        """The texts that go before the kernel's own."""
        self.types = {"offset": "int", "count": "uint"}
        for tensor in problem.inputs + problem.outputs:
            low, high = byte_span(tensor)
            self.reaches(most(high - low, tensor.size))
        self.element(problem.src.dtype)
        self.fixed(BOOLEAN=problem.src.dtype.kind == "b", ANY_SIZE=self.any_size)

    def reaches(self, nbytes: int) -> None:
        """Make offsets wide enough for an array that spans so many bytes."""
        if nbytes >= 2**31 - 2**16:
            self.types |= {"offset": "i64", "count": "u64"}

    def fixed(self, **values: Define) -> None:
        self.constants |= values
        for name in values:
            self.parameters.pop(name, None)

    def passed(self, **values: float) -> None:
        self.parameters |= values

    def sized(self, **values: int) -> None:
        """Values that follow the image's size."""
        (self.passed if self.any_size else self.fixed)(**values)

    def offsets(self, **values: int) -> None:
        """Sizes that are as wide as an ``offset``, so that all huge arrays share one kernel."""
        self.sized(**values)
        self._offsets.update(values)

    @contextmanager
    def compiled_in(self, condition: bool) -> Iterator[None]:
        """If the condition holds, what would be `sized` in this block is the same at any size."""
        any_size = self.any_size
        self.any_size = any_size and not condition
        yield
        self.any_size = any_size

    def divisor(self, **values: int) -> None:
        """Sizes that the text divides by, with ``TAKE``."""
        for name, value in values.items():
            self.sized(**{name: value, f"{name}_INVERSE": inverse_of(value)})

    def element(self, dtype: DType, prefix: str = "") -> None:
        values = {
            "SIZE": dtype.itemsize,
            "FLOAT": dtypes.mantissa_bits(dtype),
            "SIGNED": dtype.kind not in "ub",
        }
        self.fixed(**{prefix + name: value for name, value in values.items()})

    def tensor(self, name: str, tensor: TensorInfo, channels_last: bool | None = None) -> None:
        """The strides, for ``AT``. One between adjacent elements is compiled in, as is that of no axis."""
        size = sizes_of(tensor)._asdict()
        stride = strides_of(tensor)._asdict()
        itemsize = tensor.dtype.itemsize
        inner = "c" if (has_channels_last(tensor) if channels_last is None else channels_last) else "w"
        for axis in Dims._fields:
            label = f"{name}_{axis.upper()}"
            if axis.upper() not in (tensor.layout or "").replace("L", "W"):
                self.fixed(**{label: 0})
            elif axis == inner and (stride[axis] == itemsize) | (size[axis] == 1):
                self.fixed(**{label: itemsize})
            else:
                self.offsets(**{label: stride[axis]})

    def box(self, corner: Dims, box: Dims) -> None:
        """The region of the output to compute."""
        first = self.sized if any(corner) else self.fixed
        first(**{f"FIRST_{axis.upper()}": start for axis, start in corner._asdict().items()})
        self.sized(BOX_N=box.n, BOX_C=box.c, BOX_H=box.h, BOX_W=box.w)
        (self.sized if "D" in (self._problem.dst.layout or "") else self.fixed)(BOX_D=box.d)

    def step(
        self, name: str, files: tuple[str, ...], groups: int, work_group: int, local_bytes: int = 0
    ) -> Step:
        """The text has ``local_bytes`` as ``LOCAL_BYTES``, for its ``SHARED_PIECES``."""
        if groups >= 2**31:
            raise BadValueError(
                f"the output {self._problem.dst.shape} needs {groups} work-groups; the limit is 2**31"
            )
        return Step(
            name=name,
            files=(*self.files, *files),
            types=dict(self.types),
            constants={**self.constants, "LOCAL_BYTES": local_bytes},
            parameters=dict(self.parameters),
            groups=groups,
            work_group=work_group,
            outputs=len(self._problem.outputs),
            operands=self._operands,
            local_bytes=local_bytes,
            wide=frozenset(self._offsets if self.types["offset"] == "i64" else ()),
            by_element=(*self.by_element.items(),),
        )

    def step_over(self, name: str, files: tuple[str, ...], items: int, work_group: int) -> Step:
        """A launch with one work-item for each of ``items``."""
        self.offsets(ITEMS=items)
        return self.step(name, files, ceil_div(items, work_group), work_group)


def has_channels_last(*tensors: TensorInfo) -> bool:
    """One pixel lies both ways. If all have only one, the strides tell how their layer's other sizes lie."""
    for tensor in tensors:
        if not is_one_pixel(tensor):
            return bool(is_channels_last(tensor))
    stride = strides_of(tensors[0])
    return bool((sizes_of(tensors[0]).c > 1) & (abs(stride.c) < abs(stride.w)))


def inverse_of(size: int) -> int:
    """What a kernel multiplies by, in units of ``2**-31``, to divide by a size."""
    return (2**31 - 1) // size


def even_share(total: int, largest: int) -> int:
    """The size of the fewest equal parts, of at most ``largest``, that cover ``total``."""
    return ceil_div(total, ceil_div(total, most(largest, 1)))


def packet_lanes(setting: Setting, itemsize: int, default_bytes: int = PACKET) -> int:
    return max(floor_power_of_two(setting.knob("packet_bytes", default_bytes, PACKET)) // itemsize, 1)
