"""What OpenCL and CUDA devices have in common."""

import ctypes
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from poolkit.core.arrays import Place
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import DeviceError
from poolkit.gpu.runtime.step import MOST_SCREENS, Step

Address: TypeAlias = Callable[[Any], int]
#: ``(arrays, stream, epoch)``. It returns True, and launches nothing, if an array lacks its alignment.
Launcher: TypeAlias = Callable[[tuple[Any, ...], Any, int], bool]


@dataclass(frozen=True)
class Traits:
    """What a plan needs to know about a device."""

    name: str
    family: str
    max_work_group: int
    local_bytes: int
    compute_units: int
    dialect: Mapping[str, int]
    spare_local_bytes: int = 0
    """What ``SHARED_PIECES`` may have besides."""


class GroupTooLarge(DeviceError):
    """A compiled kernel needs so many registers that its work-groups must be smaller than the device's."""

    def __init__(self, name: str, most: int) -> None:
        super().__init__(f"{name} can run in work-groups of at most {most} on this device")
        self.most = most


class Memory:
    """Device memory of our own, released when the last reference goes."""

    address = 0


class Ring:
    """Memory that kernels report to. Each call takes the next slot, by its epoch."""

    def __init__(self, slots: int, slot_bytes: int, zeros: Callable[[int], Memory]) -> None:
        self.slots, self.slot_bytes, self._zeros = slots, slot_bytes, zeros
        self.address = ctypes.c_uint64()
        """The memory's, where generated code can read it."""
        self._kept: list[Memory] = []
        self.renew()

    def renew(self) -> None:
        """Captured graphs may still point at the old memory, so it stays allocated."""
        self.memory: Any = self._zeros(self.slots * self.slot_bytes)
        self.address.value = self.memory.address
        self._kept.append(self.memory)

    def offset(self, epoch: int) -> int:
        return epoch % self.slots * self.slot_bytes


class Device(ABC):
    """A kernel reports through a ring of flags or, if its step has screens, through one of receipts."""

    place: Place
    traits: Traits
    runs_ahead = False
    """Whether the host can see a receipt without waiting for the launches after it."""

    def __init__(self) -> None:
        self._epochs = itertools.count(1)
        self._flags = Ring(1 << 14, 8, self._zeros)
        self._receipts = Ring(1 << 10, 4 * MOST_SCREENS, self._zeros_for_receipts)

    def _zeros(self, nbytes: int) -> Memory:
        memory = self.allocate(nbytes)
        self.write(memory, np.zeros(nbytes, np.uint8), None)
        return memory

    def _zeros_for_receipts(self, nbytes: int) -> Memory:
        return self._zeros(nbytes)

    def _ring(self, step: Step) -> Ring:
        return self._receipts if step.screens else self._flags

    def next_epoch(self) -> int:
        epoch = next(self._epochs) % 2**32
        if epoch:
            return epoch
        self._flags.renew()  # The old ones would now look raised.
        return self.next_epoch()

    def may_be_invalid(self, epoch: int, stream: Any) -> bool:
        """Wait for the stream, and tell whether the call may have raised INVALID."""
        word = np.zeros(1, np.uint32)
        self.read(word, self._flags.memory, stream, self._flags.offset(epoch))
        return int(word[0]) >= epoch

    def has_receipt(self, epoch: int, screens: int, stream: Any) -> bool:
        """Wait for a call's screens, and tell whether all have passed its input."""
        words = np.zeros(screens, np.uint32)
        self.read(words, self._receipts.memory, stream, self._receipts.offset(epoch))
        return bool((words == epoch).all())

    @abstractmethod
    def holds(self, place: Place) -> bool:
        """Whether arrays at this place are on this hardware."""

    @abstractmethod
    def as_stream(self, stream: Any) -> Any:
        """Check a stream or queue from the caller."""

    @abstractmethod
    def launcher(
        self, steps: Sequence[Step], address: Address, alignments: Sequence[int], batch_size: int | None
    ) -> Launcher:
        """Compile the steps, or find them compiled. The arrays are a library's, or `Memory` objects."""

    @abstractmethod
    def allocate(self, nbytes: int) -> Memory: ...

    @abstractmethod
    def write(self, memory: Memory, values: NDArray, stream: Any) -> None:
        """Copy a contiguous array to the device, and wait. A stream of None is the device's own."""

    @abstractmethod
    def read(self, values: NDArray, memory: Memory, stream: Any, offset: int = 0) -> None:
        """Copy into a contiguous array, after the stream's earlier work, and wait."""

    @abstractmethod
    def time(self, work: Callable[[], object], stream: Any = None) -> float:
        """The seconds on the device's clock that the work queued by ``work`` takes."""
