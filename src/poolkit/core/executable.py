"""What a back end hands to the kernel layer."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol

from poolkit.core.arrays import HOST, Kind, Place
from poolkit.core.window import Window


class Launch(Protocol):
    def __call__(self, arrays: Sequence[Any], stream: Any = None, workspace: Any = None) -> None:
        """Run on the inputs followed by the outputs, all of which have been checked."""


class Executable(ABC):
    """One problem, compiled for one device."""

    name: str
    place: Place = HOST
    """Where arrays must be, if they are not on the host."""

    @abstractmethod
    def bind(self, kind: Kind, place: Place, region: Window, check: bool) -> Launch:
        """The launch for a non-empty region, on arrays of one kind. ``check`` reports bad device data."""

    @abstractmethod
    def source(self) -> str: ...

    def working_size(self, threads: int) -> int:
        return 0
