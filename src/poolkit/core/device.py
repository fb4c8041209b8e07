"""Names of devices."""

import re
from typing import Any, NamedTuple

from poolkit.core.errors import BadTypeError, BadValueError


class DeviceName(NamedTuple):
    backend: str
    number: int | None
    """None leaves the choice to the arrays, or else to the back end."""


def parse_device(device: Any) -> DeviceName:
    if type(device).__module__ == "torch":
        device = str(device)
    rule = "must be 'cpu', 'opencl[:n]', 'cuda[:n]' or 'reference'"
    if not isinstance(device, str):
        raise BadTypeError(f"device={device!r} {rule}")
    if device in ("cpu", "reference"):
        return DeviceName(device, None)
    match = re.fullmatch(r"(opencl|cuda)(?::([0-9]{1,6}))?", device)
    if not match:
        raise BadValueError(f"device={device!r} {rule}")
    return DeviceName(match[1], int(match[2]) if match[2] else None)
