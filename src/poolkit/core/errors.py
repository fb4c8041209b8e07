"""The errors that poolkit raises, and the status that ``validate`` returns."""

from dataclasses import dataclass


class PoolkitError(Exception):
    """The base of every error that poolkit raises."""


class BadValueError(PoolkitError, ValueError):
    """An argument has the right type and a wrong value."""


class BadContentError(BadValueError, RuntimeError):
    """An array holds a bad box or index. PyTorch raises a `RuntimeError` for those."""


class BadTypeError(PoolkitError, TypeError):
    """An argument, or its element type, is of the wrong kind."""


class DeviceError(PoolkitError, RuntimeError):
    """A device is missing or has failed."""


class OutOfMemoryError(DeviceError, MemoryError):
    """A device has no room for an array."""


@dataclass(frozen=True)
class Status:
    """The verdict of ``validate``: truthy if accepted, otherwise falsy with the reason in ``message``."""

    message: str = ""

    def __bool__(self) -> bool:
        return not self.message
