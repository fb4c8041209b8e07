"""Copies of a model that do not copy its tensors."""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import is_
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from poolkit.core.arrays import torch_private as private
from poolkit.integrations.torch.acceleration import marks
from poolkit.integrations.torch.acceleration.swap import Model
from poolkit.integrations.torch.fusion.matching import tensors_in

_NEVER_COPIED = ModuleType, torch.jit.ScriptModule, torch.jit.ScriptFunction, torch.distributed.ProcessGroup


def sharing(model: Model) -> Model:
    """With the same parameters, buffers and hooks, even after either has moved to another device."""
    stores = {id(store): store for module in model.modules() for store in private.tensor_stores(module)}
    return _twin(model, lambda tensor: tensor, stores)


def on_meta(model: Model) -> Model:
    """With no hooks, and no values but those of counters and flags."""
    twin = _twin(model, lambda t: t.detach().to("meta") if t.ndim or t.is_floating_point() else t.clone(), {})
    for module in twin.modules():
        for hooks in () if isinstance(module, torch.jit.ScriptModule) else private.hooks_of(module):
            hooks.clear()
    return twin


def _twin(model: Model, convert: Callable[[Tensor], Tensor], memo: dict[int, Any]) -> Model:
    for module in model.modules():
        held = module, *vars(module).values()
        memo |= {id(t): convert(t) for t in tensors_in(held) if not nn.parameter.is_lazy(t)}
        memo |= {id(value): value for value in held if isinstance(value, _NEVER_COPIED)}
        memo |= {id(hook): hook for hooks in private.hooks_of(module) for hook in hooks.values()}
    twin = copy.deepcopy(model, memo)
    for module in twin.modules():
        marks.unmark(module)
        scopes: list[dict[Any, Any]] = [vars(module), *private.hooks_of(module)]
        for scope in scopes:
            scope.update({key: _rebound(value, memo) for key, value in scope.items() if callable(value)})
    return twin


def _rebound(value: Any, memo: dict[int, Any]) -> Any:
    """A function that refers to the twin where this one refers to the model. ``deepcopy`` leaves closures."""
    if type(value) is MethodType:
        return MethodType(value.__func__, memo.get(id(value.__self__), value.__self__))
    if type(value) is partial:
        return partial(_rebound(value.func, memo), *[_rebound(a, memo) for a in value.args], **value.keywords)
    if type(value) is not FunctionType or not value.__closure__:
        return memo.get(id(value), value)
    cells = [*value.__closure__]
    for place, cell in enumerate(cells):
        with suppress(ValueError):  # The variable has no value yet.
            if isinstance(getattr(held := cell.cell_contents, "__self__", held), nn.Module):
                cells[place] = CellType(_rebound(held, memo))
    if all(map(is_, cells, value.__closure__)):
        return value
    twin = FunctionType(value.__code__, value.__globals__, value.__name__, value.__defaults__, tuple(cells))
    twin.__kwdefaults__ = value.__kwdefaults__
    return twin
