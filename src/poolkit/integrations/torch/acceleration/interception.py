"""What runs in place of a marked method: the method itself, with or without the mode that takes pooling.

Each function here takes the module, the method's name and the mark's memory, then the method's arguments.
`torch.compile` traces them all.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from torch import nn
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode

from poolkit.core.arrays import torch_private as private
from poolkit.integrations.torch import tracing
from poolkit.integrations.torch.acceleration import policy, stand_ins
from poolkit.integrations.torch.acceleration.stand_ins import STAND_INS, StandIn


@lru_cache(maxsize=4096)
def unpatched(function: Callable[..., Any]) -> Any:
    """What has really been called. A function of ``nn.functional`` gives a mode whatever now has its name.

    If that is a patch which wraps the function, calling it would apply the patch a second time.
    """
    names = [name for name, value in vars(nn.functional).items() if value is function]
    return stand_ins.ORIGINALS.get(names[0], function) if names else function


class Interceptor(TorchFunctionMode):
    """Gives pooling calls to their stand-ins. It lies beneath other modes, so they see each call first."""

    def __init__(self) -> None:
        self.reasons: set[str] = set()
        """Why calls were handed back; ``""`` for one that was not."""
        self._hooks = None if is_dynamo_compiling() else private.saving_hooks()

    def is_in_charge(self) -> bool:
        """Not inside a checkpoint that began under the mode, which will repeat its calls without it."""
        return is_dynamo_compiling() or bool(self._hooks == private.saving_hooks())

    def finish(self) -> None:
        """Called when the mode leaves the stack for a while."""

    def __torch_function__(self, function: Any, _: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        is_compiling = is_dynamo_compiling()
        function = function if is_compiling else unpatched(function)
        if function in STAND_INS and self.is_in_charge():
            reason, result = STAND_INS[function].attempt(arguments, keywords)
            if not is_compiling:
                self.reasons.add(reason)
            if not reason:
                return result
        return function(*arguments, **keywords)


class Observer(TorchFunctionMode):
    """The mode of `report`, which is also told of the calls that no mode can see."""

    def observe(self, stand_in: StandIn, arguments: Any, keywords: Any) -> Any:
        raise NotImplementedError


def is_intercepting() -> bool:
    return any(isinstance(mode, Interceptor) and mode.is_in_charge() for mode in _modes())


def intercept(module: nn.Module, name: str, idle: list[Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Run a method that pools.

    A mode costs each operator under it a microsecond or two, which shows where a GPU waits for the host. So
    ``idle`` holds the last situation in which all calls were too small to take, and there no mode is entered.
    Nor is one for PyTorch's own modules, whose only call is known.
    """
    method = getattr(type(module), name)
    if private.function_modes() or is_dynamo_compiling():
        if is_intercepting() or tracing.is_exporting():
            return method(module, *arguments, **keywords)
        others = _lift_modes()
        try:
            return under([Interceptor(), *others], method, module, *arguments, **keywords)
        finally:
            _push_modes(others)
    situation = None if keywords or len(arguments) != 1 else policy.situation(arguments[0], module)
    if situation and situation in idle:
        return method(module, *arguments)
    if method in stand_ins.STOCK and not keywords and (found := stand_ins.attempt(method, module, arguments)):
        reasons, result = {found[0]}, method(module, *arguments) if found[0] else found[1]
    else:
        with Interceptor() as mode:
            reasons, result = mode.reasons, method(module, *arguments, **keywords)
    if situation and reasons == {policy.TOO_SMALL}:
        idle[:] = [situation]
    return result


def pause(module: nn.Module, name: str, _: list[Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Run a child of a module that pools. A mode would slow it, and keep attention from being fused."""
    return paused(getattr(type(module), name), module, *arguments, **keywords)


def paused(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    count = private.function_modes()
    if not count or not isinstance(private.function_mode_at(count - 1), Interceptor):
        return function(*arguments, **keywords)
    mode = private.pop_function_mode()
    try:
        mode.finish()
        return function(*arguments, **keywords)
    finally:
        private.push_function_mode(mode)


def replace(module: nn.Module, name: str, idle: list[Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Run the ``forward`` of a module that has a stand-in as a whole, unless a mode expects its operators."""
    stand_in = stand_ins.for_module(module)
    others = other_modes()
    if stand_in and others and isinstance(others[-1], Observer):
        return others[-1].observe(stand_in, arguments, keywords)
    if stand_in and not others:
        return stand_in(*arguments, **keywords)
    return intercept(module, name, idle, *arguments, **keywords)


@contextmanager
def without_modes() -> Iterator[None]:
    others = _lift_modes()
    try:
        yield
    finally:
        _push_modes(others)


def other_modes() -> list[Any]:
    return [mode for mode in _modes() if not isinstance(mode, (Interceptor, private.DefaultDeviceMode))]


def _modes() -> list[Any]:
    return [private.function_mode_at(place) for place in range(private.function_modes())]


def _lift_modes() -> list[Any]:
    """Take all modes off the stack but that of a default device, and give them from the lowest up."""
    others = [mode for mode in _modes() if not isinstance(mode, private.DefaultDeviceMode)]
    for _ in others:
        private.pop_function_mode()
    return others


def _push_modes(modes: list[Any]) -> None:
    for mode in modes:
        private.push_function_mode(mode)


def under(modes: list[Any], function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    _push_modes(modes)
    try:
        return function(*arguments, **keywords)
    finally:
        for _ in modes:
            private.pop_function_mode()


private.never_start_a_graph(intercept, pause, paused, replace, under, Interceptor.__torch_function__)
private.never_start_a_graph(stand_ins.for_module, private.saving_hooks, policy.situation)
