"""What a back end hands to the kernel layer."""

from abc import ABC, abstractmethod
from typing import Any, Protocol, TypeAlias

from poolkit.core.arrays import HOST, Kind, Place
from poolkit.core.window import Window

#: What becomes of a bad box or index. True raises an error, for which a GPU's host must wait. False ignores
#: it. None is True on the host; on a GPU it marks the result, and a later call raises the error.
Check: TypeAlias = bool | None


class Launch(Protocol):
    def __call__(self, arrays: tuple[Any, ...], stream: Any = None, workspace: Any = None, /) -> None:
        """Run on the inputs followed by the outputs, all of which have been checked."""


class Executable(ABC):
    """One problem, compiled for one device."""

    name: str
    place: Place = HOST
    """Where arrays must be, if they are not on the host."""

    @abstractmethod
    def bind(self, kind: Kind, place: Place, region: Window, check: Check) -> Launch:
        """The launch for a non-empty region, on arrays of one kind."""

    @abstractmethod
    def source(self) -> str: ...

    def working_size(self, threads: int) -> int:
        return 0
