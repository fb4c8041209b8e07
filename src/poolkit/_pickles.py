"""Pickles name a class or function by its module. These are the ones that released versions wrote."""

import sys
from functools import partial
from types import ModuleType
from typing import Any

from poolkit.api.backends import DeviceInfo

_MODULES = {
    "functional": ("blocks", "gradient", "polar", "pooling", "roi"),
    "kernels": ("backends", "gradient", "polar", "pooling", "roi"),
    "ops": ("gradient", "polar", "pool2d", "roi"),
}


def register() -> None:
    """Let each of them, whether it is gone or has changed its contents, answer with the public names."""
    package = sys.modules["poolkit"]
    public = {name: getattr(package, name) for name in package.__all__} | {"DeviceInfo": DeviceInfo}
    for parent, children in _MODULES.items():
        for name in (f"poolkit.{parent}", *(f"poolkit.{parent}.{child}" for child in children)):
            module = sys.modules.setdefault(name, ModuleType(name))
            module.__getattr__ = partial(_look_up, public)  # type: ignore[method-assign]


def _look_up(public: dict[str, Any], name: str) -> Any:
    if name not in public:
        raise AttributeError(name)
    return public[name]
