"""What poolkit needs from an array library."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeAlias

from poolkit.core.dtypes import DType, NDArray
from poolkit.core.tensor import TensorInfo

#: From a model array to a new one beside it.
Allocator: TypeAlias = Callable[[Any], Any]


class Place(NamedTuple):
    """Where an array's memory is."""

    backend: str
    handle: Any = None
    """The number of a CUDA device, or a PyOpenCL context."""


HOST = Place("cpu")


class Description(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType
    strides: tuple[int, ...]
    place: Place


class OpenMp(NamedTuple):
    """A library's own threads: the addresses of two functions of its OpenMP runtime, and their number."""

    gomp_parallel: int
    omp_get_thread_num: int
    threads: int


class Kind(ABC):
    """An adapter for one array library. ``key``, ``address`` and ``stream`` run on every call."""

    order: str | None = None
    """`CHANNELS_FIRST` or `CHANNELS_LAST`, if the library has a rule for the axes of its images."""

    @abstractmethod
    def key(self, array: Any) -> Hashable:
        """A cheap tuple from which ``describe`` can tell all but the address: (shape, type, strides, ...)."""

    @abstractmethod
    def describe(self, name: str, key: Any) -> Description:
        """Decode a key, refusing arrays that no kernel can address."""

    @abstractmethod
    def address(self, array: Any) -> int:
        """Where the first element is; on OpenCL, from the start of a buffer that the driver has aligned."""

    @abstractmethod
    def allocator(self, tensor: TensorInfo, place: Place) -> Allocator:
        """Of dense arrays that match ``tensor``."""

    @abstractmethod
    def to_numpy(self, array: Any) -> NDArray:
        """A view of a host array, or a copy of a device array."""

    @abstractmethod
    def assign(self, array: Any, values: NDArray) -> None:
        """Copy host values into an array."""

    def stream(self, array: Any) -> Any:
        """The stream or queue that orders work on a device array."""
        return None

    def can_lend(self, model: Any, stream: Any) -> bool:
        """Whether an array from `allocator` may be dropped as soon as work on it is queued on a stream."""
        return False

    def openmp(self) -> OpenMp | None:
        return None

    def is_writable(self, array: Any) -> bool:
        return True

    def mark_written(self, array: Any) -> None:  # noqa: B027
        """Tell the library that a kernel changes the array behind its back."""
