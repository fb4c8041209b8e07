"""Compiling and launching kernels through OpenCL and CUDA. Nothing here knows any operator."""

import importlib
import os
import threading
from types import ModuleType
from typing import Any

from poolkit.core.errors import DeviceError
from poolkit.gpu.runtime.device import Device

_lock = threading.RLock()
_loaded_by: dict[str, int] = {}


def _api(backend: str) -> ModuleType:
    try:
        module = importlib.import_module(f"{__name__}.{backend}")
    except ModuleNotFoundError as error:
        raise DeviceError(
            f"the {backend} back end needs its extra; install poolkit[{backend}] ({error})"
        ) from error
    except (ImportError, OSError) as error:
        raise DeviceError(
            f"the libraries of poolkit[{backend}] are installed, but fail to load: {error}"
        ) from error
    if _loaded_by.setdefault(backend, os.getpid()) != os.getpid():
        raise DeviceError(f"{backend} cannot be used after a fork; start processes with 'spawn'")
    return module


def device_names(backend: str) -> list[str]:
    """At least one name, or an error that says how to get a device."""
    names: list[str] = _api(backend).device_names()
    return names


def open_device(backend: str, number: int | None = None, context: Any = None) -> Device:
    api = _api(backend)
    if number is not None and number >= (count := len(api.device_names())):
        raise DeviceError(f"device='{backend}:{number}' does not exist; there are {count}, numbered from 0")
    with _lock:
        device: Device = api.open_device(number, context)
    return device
