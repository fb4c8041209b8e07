"""What OpenCL and CUDA devices have in common."""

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

#: ``(arrays, their addresses, stream, epoch)``. The arrays are the caller's own or `Memory` objects.
Launcher: TypeAlias = Callable[[Sequence[Any], Sequence[int], Any, int], None]

FLAG_SLOTS = 1 << 14
FLAG_BYTES = 8
RECEIPT_SLOTS = 1 << 10
RECEIPT_BYTES = 4 * MOST_SCREENS


@dataclass(frozen=True)
class Traits:
    """What a plan needs to know about a device."""

    name: str
    family: str
    max_work_group: int
    local_bytes: int
    compute_units: int
    dialect: Mapping[str, int]


class GroupTooLarge(DeviceError):
    """A compiled kernel needs so many registers that its work-groups must be smaller than the device's."""

    def __init__(self, name: str, most: int) -> None:
        super().__init__(f"{name} can run in work-groups of at most {most} on this device")
        self.most = most


class Memory:
    """Device memory of our own, released when the last reference goes."""

    address = 0


class Device(ABC):
    """A kernel reports through flags: a ring of words, of which each call takes the next slot.

    A step with screens reports through a second ring, of receipts.
    """

    place: Place
    traits: Traits
    runs_ahead = False
    """Whether the host can see a receipt without waiting for the launches after it."""

    def __init__(self) -> None:
        self._epochs = itertools.count(1)
        self._flags, self._receipts = self._zeros(FLAG_SLOTS * FLAG_BYTES), self._new_receipts()
        self._retired: list[Memory] = []

    def _zeros(self, nbytes: int) -> Memory:
        memory = self.allocate(nbytes)
        self.write(memory, np.zeros(nbytes, np.uint8), None)
        return memory

    def _new_receipts(self) -> Memory:
        return self._zeros(RECEIPT_SLOTS * RECEIPT_BYTES)

    def _status(self, step: Step, epoch: int) -> tuple[Memory, int]:
        """A launch's ``status`` argument, and its first word there."""
        if step.screens:
            return self._receipts, epoch % RECEIPT_SLOTS * RECEIPT_BYTES // 4
        return self._flags, epoch % FLAG_SLOTS * FLAG_BYTES // 4

    def next_epoch(self) -> int:
        epoch = next(self._epochs) % 2**32
        if epoch:
            return epoch
        # Old flags would now look raised. Captured graphs may still point at them, so they stay allocated.
        self._retired.append(self._flags)
        self._flags = self._zeros(FLAG_SLOTS * FLAG_BYTES)
        return self.next_epoch()

    def may_be_invalid(self, epoch: int, stream: Any) -> bool:
        """Wait for the stream, and tell whether the call may have raised INVALID."""
        word = np.zeros(1, np.uint32)
        self.read(word, self._flags, stream, epoch % FLAG_SLOTS * FLAG_BYTES)
        return int(word[0]) >= epoch

    def has_receipt(self, epoch: int, screens: int, stream: Any) -> bool:
        """Wait for a call's screens, and tell whether all have passed its input."""
        words = np.zeros(screens, np.uint32)
        self.read(words, self._receipts, stream, epoch % RECEIPT_SLOTS * RECEIPT_BYTES)
        return bool((words == epoch).all())

    @abstractmethod
    def holds(self, place: Place) -> bool:
        """Whether arrays at this place are on this hardware."""

    @abstractmethod
    def as_stream(self, stream: Any) -> Any:
        """Check a stream or queue from the caller."""

    @abstractmethod
    def launcher(self, step: Step, batch_size: int | None) -> Launcher:
        """Compile a step, or find it compiled."""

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
