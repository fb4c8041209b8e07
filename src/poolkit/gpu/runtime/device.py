"""What OpenCL and CUDA devices have in common."""

import ctypes
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from poolkit.core.arrays import Place
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import DeviceError
from poolkit.gpu.runtime.step import Step

Address: TypeAlias = Callable[[Any], int]
#: ``(arrays, stream, epoch, receipt)``. It returns True, and launches nothing, if an array lacks its
#: alignment. The receipt is the device's handle for one, or 0 if bad input is to go unreported.
Launcher: TypeAlias = Callable[[tuple[Any, ...], Any, int, Any], bool]
#: Queues a call's kernels, given the handle of their receipt.
Reporting: TypeAlias = Callable[[Any], None]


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
    """The flags that one kernel of a call raises for the next. Each call has the slot of its epoch."""

    def __init__(self, slots: int, zeros: Callable[[int], Memory]) -> None:
        self.slots = slots
        self._zeros = zeros
        self.address = ctypes.c_uint64()
        """The memory's, where generated code can read it."""
        self._kept: list[Memory] = []
        self.renew()

    def renew(self) -> None:
        """Captured graphs may still point at the old memory, so it stays allocated."""
        self.memory: Any = self._zeros(4 * self.slots)
        self.address.value = self.memory.address
        self._kept.append(self.memory)


class Device(ABC):
    """A kernel tells the next through a ring of flags, and tells the host of bad input through a receipt."""

    place: Place
    traits: Traits
    unread: Any
    """False if `take_late_receipt` would certainly give 0. Every launch tests it, so that must be cheap."""

    def __init__(self) -> None:
        self._epochs = itertools.count(1)
        self._flags = Ring(1 << 14, self._zeros)

    def _zeros(self, nbytes: int) -> Memory:
        memory = self.allocate(nbytes)
        self.write(memory, np.zeros(nbytes, np.uint8), None)
        return memory

    def next_epoch(self) -> int:
        epoch = next(self._epochs) % 2**32
        if epoch:
            return epoch
        self._flags.renew()  # The old ones would now look raised.
        return self.next_epoch()

    @abstractmethod
    def run_and_wait(self, work: Reporting, stream: Any) -> int:
        """Run the work with a receipt of its own, wait for the stream, and return that receipt."""

    @abstractmethod
    def run_and_leave(self, work: Reporting, stream: Any) -> None:
        """Run the work without waiting. `take_late_receipt` finds what it reports."""

    @abstractmethod
    def take_late_receipt(self) -> int:
        """A receipt that such work has written so far, or 0. Only one caller gets it, and none waits."""

    @abstractmethod
    def scratch(self, nbytes: int, stream: Any) -> AbstractContextManager[Memory]:
        """Memory for the work that the stream is given inside the ``with``. Nothing waits for it."""

    @abstractmethod
    def holds(self, place: Place) -> bool:
        """Whether arrays at this place are on this hardware."""

    @abstractmethod
    def as_stream(self, stream: Any) -> Any:
        """Check a stream or queue from the caller."""

    @abstractmethod
    def compile(self, steps: Sequence[Step], batch_size: int | None) -> None:
        """Do the slow part of `launcher` ahead of it. Any thread may, at any time."""

    @abstractmethod
    def launcher(
        self, steps: Sequence[Step], address: Address, alignments: Sequence[int], batch_size: int | None
    ) -> Launcher:
        """Load the steps, or find them loaded. The arrays are a library's, or `Memory` objects."""

    @abstractmethod
    def allocate(self, nbytes: int) -> Memory: ...

    @abstractmethod
    def write(self, memory: Memory, values: NDArray, stream: Any) -> None:
        """Copy a contiguous array to the device, and wait. A stream of None is the device's own."""

    @abstractmethod
    def read(self, values: NDArray, memory: Memory, stream: Any) -> None:
        """Copy into a contiguous array, after the stream's earlier work, and wait."""

    @abstractmethod
    def time(self, work: Callable[[], object], stream: Any = None) -> float:
        """The seconds on the device's clock that the work queued by ``work`` takes."""
