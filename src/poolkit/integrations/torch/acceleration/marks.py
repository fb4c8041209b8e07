"""A module is accelerated by marks: attributes of the instance that stand before methods of its class."""

import copyreg
from collections.abc import Callable
from functools import partial
from itertools import islice
from types import MethodType
from typing import Any

from torch import nn

from poolkit.core.arrays.torch_private import REPLICATE, compile_context
from poolkit.integrations.torch.acceleration import finding, interception, stand_ins
from poolkit.integrations.torch.fusion import deferring

#: As many as a convolution with its norm and its activation, and the module that holds them.
_FEW_MODULES = 4


class Mark(partial[Any]):
    """Calls a function with the module, the method's name and a list to remember things in.

    To `inspect`, and so to TorchScript and the exporters, it is the bound method that it stands before.
    """

    @property
    def __wrapped__(self) -> Any:
        module, name, _ = self.args
        return MethodType(getattr(type(module), name), module)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The compiler must see the mark itself. Some of its versions would go straight to the method."""
        return Mark if compile_context() else MethodType

    def __getattr__(self, name: str) -> Any:
        if not self.args:  # It is being copied.
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)


def marks_of(module: nn.Module) -> dict[str, Mark]:
    return {key: value for key, value in vars(module).items() if type(value) is Mark}


def is_accelerated(module: nn.Module) -> bool:
    return any(
        m.func in (interception.intercept, interception.replace, deferring.run)
        for m in marks_of(module).values()
    )


def is_paused(module: nn.Module) -> bool:
    return any(mark.func in (interception.pause, deferring.run) for mark in marks_of(module).values())


def obstacle(module: nn.Module) -> str:
    """Why the module can take no marks, if so."""
    cls = type(module)
    if "forward" in vars(module) and not marks_of(module):
        return "its forward was replaced"
    if cls.__reduce_ex__ is not object.__reduce_ex__ or cls.__reduce__ is not object.__reduce__:
        return "it is pickled in its own way"
    return ""


def takes_marks(module: nn.Module) -> bool:
    """Whether its ``forward`` does."""
    cls = type(module)
    return (
        cls.forward is not nn.Module.forward
        and not obstacle(module)
        and finding.is_own_method(cls, "forward")
    )


def mark(module: nn.Module) -> None:
    """Accelerate one module if it pools, and let it follow its plan if it has been fused."""
    stand_ins.include_torchvision()
    if (plan := vars(module).get(deferring.PLAN)) and plan["path"] is not None:
        _attach(module, "forward", deferring.run)
        for inner in module.modules():
            if [*inner.children()] and takes_marks(inner):
                _attach(inner, "forward", deferring.keep if inner in plan["path"] else interception.pause)
    names = [] if obstacle(module) else finding.pooling_methods(module)
    for name in names:
        is_whole = name == "forward" and stand_ins.for_module(module)
        _attach(module, name, interception.replace if is_whole else interception.intercept)
    if names:
        _pause_children(module)


def unmark(module: nn.Module) -> None:
    vars(module).pop(deferring.PLAN, None)
    for key, found in marks_of(module).items():
        if key == found.args[1]:
            del vars(module)[key]
        else:  # Another library has wrapped the method, and keeps it here.
            vars(module)[key] = found.__wrapped__


def _pause_children(module: nn.Module) -> None:
    for child in module.children():
        if type(child).forward is nn.Module.forward:
            _pause_children(child)
        elif _needs_pause(child) and takes_marks(child):
            _attach(child, "forward", interception.pause)


def _needs_pause(child: nn.Module) -> bool:
    """A pause takes time even when no mode is on. A few layers make too few calls to repay that."""
    inner = [*islice(child.modules(), _FEW_MODULES + 1)]
    return len(inner) > _FEW_MODULES or any(isinstance(module, nn.MultiheadAttention) for module in inner)


def _attach(module: nn.Module, name: str, function: Callable[..., Any]) -> None:
    """A shallow copy would share marks that are bound to this module, so both ways to copy are marked too."""
    for key, run in ((name, function), ("__reduce_ex__", _reduce), (REPLICATE, _replicate)):
        present = vars(module).get(key)
        if present is None or (type(present) is Mark and _yields(present.func, run)):
            vars(module)[key] = Mark(run, module, key, [])


def _yields(present: Callable[..., Any], other: Callable[..., Any]) -> bool:
    return present is interception.pause or (present is interception.intercept and other is deferring.run)


def _replicate(module: nn.Module, name: str, _: Any) -> Any:
    replica = getattr(type(module), name)(module)
    for key, found in marks_of(module).items():
        vars(replica)[key] = Mark(found.func, replica, found.args[1], [])
    return replica


def _reduce(module: nn.Module, _: str, __: Any, protocol: int) -> Any:
    """Pickles and copies hold the plain module, and mark it anew."""
    state: Any = module.__getstate__()  # type: ignore[no-untyped-call]
    if isinstance(state, dict):
        state = {key: v for key, v in state.items() if type(v) is not Mark or key != v.args[1]}
    is_marked = is_accelerated(module) or deferring.PLAN in vars(module)
    create = revive if is_marked else copyreg.__newobj__  # type: ignore[attr-defined]
    return create, (type(module),), state


def revive(cls: type[nn.Module]) -> nn.Module:
    """An empty module that is marked once it has its state. Pickles name ``poolkit.torch._revive``."""
    module = cls.__new__(cls)

    def set_state(state: Any) -> None:
        del vars(module)["__setstate__"]
        module.__setstate__(state)  # type: ignore[no-untyped-call]
        mark(module)

    vars(module)["__setstate__"] = set_state
    return module


revive.__module__ = "poolkit.torch"
revive.__name__ = revive.__qualname__ = "_revive"
