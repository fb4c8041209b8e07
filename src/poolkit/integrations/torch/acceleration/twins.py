"""A module is accelerated by a change of class. Its twin is a subclass whose methods call the stand-ins."""

import inspect
from abc import ABCMeta
from types import FunctionType
from typing import Any

from torch import nn

from poolkit.integrations.torch import modules, roi
from poolkit.integrations.torch.acceleration.redirect import Redirector
from poolkit.integrations.torch.acceleration.stand_ins import stand_in_for

_ORIGINAL = "_poolkit_original"
_redirector = Redirector(stand_in_for)
_twins: dict[type, type | None] = {}


def counterpart(cls: type) -> type | None:
    """The class of `poolkit.torch` that has the name of one of PyTorch's or torchvision's."""
    if cls.__module__ == "torch.nn.modules.pooling" and not cls.__name__.startswith("_"):
        return getattr(modules, cls.__name__, None)
    if cls.__module__ == "torchvision.ops.poolers":
        from poolkit.integrations.torch import pyramid

        return getattr(pyramid, cls.__name__, None)
    return getattr(roi, cls.__name__, None) if cls.__module__.startswith("torchvision.ops.") else None


def original_of(cls: type) -> type | None:
    """Of a twin."""
    return vars(cls).get(_ORIGINAL)


def obstacle(cls: Any) -> str:
    """Why a subclass could not stand for this one."""
    if type(cls) not in (type, ABCMeta) or any(vars(base).get("__slots__") for base in cls.__mro__):
        return "its class has a metaclass or slots"
    if cls.__reduce_ex__ not in (object.__reduce_ex__, _reduce) or cls.__reduce__ is not object.__reduce__:
        return "it is pickled in its own way"
    return ""


def forget() -> None:
    """Let the next twins see the classes and helpers as they are by then."""
    _redirector.forget()
    _twins.clear()


def _redirected_methods(cls: type) -> dict[str, Any]:
    methods: dict[str, Any] = {}
    for name, member in vars(cls).items():
        is_wrapped = type(member) in (staticmethod, classmethod)
        function = member.__func__ if is_wrapped else member
        is_special = name.startswith("__") and name != "__call__"
        if type(function) is FunctionType and not is_special:
            copy = _redirector(function)
            if copy is not function and type(copy) is FunctionType:
                methods[name] = type(member)(copy) if is_wrapped else copy
    return methods


def twin_of(cls: type) -> type | None:
    """None for a class that has nothing to reach."""
    return _twins[cls] if cls in _twins else _twins.setdefault(cls, _make_twin(cls))


def _make_twin(cls: type) -> type | None:
    if cls.__module__ == "poolkit.torch" or any(map(original_of, cls.__mro__)) or obstacle(cls):
        return None
    # With its bases' twins after it, a class's `super()` reaches those.
    methods, inherited = _redirected_methods(cls), [*filter(None, map(twin_of, cls.__bases__))]
    if not (methods or inherited) or not cls.__dictoffset__:
        return None
    ours = counterpart(cls)
    bases = (cls, *inherited) if ours is None else (ours,) if issubclass(ours, cls) else (cls, ours)
    names = {"__module__": (ours or cls).__module__, "__qualname__": cls.__qualname__, "__doc__": cls.__doc__}
    # TorchScript takes the types of attributes from the first class that has any.
    annotations = next(filter(None, map(inspect.get_annotations, cls.__mro__)), {})
    members = {**methods, **names, "__annotations__": annotations, "__reduce_ex__": _reduce, _ORIGINAL: cls}
    # The bases come afterwards, so that no `__init_subclass__` registers the twin in the original's place.
    twin = type(cls)(cls.__name__, (nn.Module,), members)
    twin.__bases__ = bases
    return twin


def _reduce(module: Any, protocol: int) -> Any:
    """A twin has no name of its own for a pickle to hold."""
    reduced: Any = object.__reduce_ex__(module, 2)
    original = original_of(type(module))
    return reduced if original is None else (revive, (original,), *reduced[2:])


def revive(cls: type) -> Any:
    """Pickles name this function, as ``poolkit.torch._revive``."""
    return object.__new__(twin_of(cls) or cls)


revive.__module__, revive.__name__, revive.__qualname__ = "poolkit.torch", "_revive", "_revive"
