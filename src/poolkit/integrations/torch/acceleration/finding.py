"""Which methods of a module may pool, as far as the names that they mention tell.

The answer only says where to watch. A method that is taken wrongly loses a little time, and one that is
missed is left to PyTorch. Neither changes a result.
"""

import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from torch import nn

from poolkit.integrations.torch.acceleration import stand_ins

#: For a function that is imported inside the method, and a module that is made anew on each call.
_POOLING_NAME = re.compile(r"(adaptive_?)?(max|avg|lp)_?(un)?pool\dd(_with_indices)?", re.IGNORECASE)
#: Of PyTorch's own code, only that of its pooling modules is worth a look.
_LIBRARIES = {"torch", "numpy", "poolkit", *sys.stdlib_module_names}


def pooling_methods(module: nn.Module) -> list[str]:
    """The names of those that pool, themselves or through functions that they call."""
    cls = type(module)
    members = [item for base in cls.__mro__ if base is not nn.Module for item in vars(base).items()]
    search = _Search(module, {name: value for name, value in members[::-1] if _is_unbound(value)})
    found = {
        name: None
        for name, value in members
        if not name.startswith("__") and type(value) is FunctionType and search.pools(value)
    }
    return [name for name in found if is_own_method(cls, name)]


def is_own_method(cls: type, name: str) -> bool:
    """Whether the class has a plain method of this name, which is not one of `poolkit.torch`."""
    method = inspect.getattr_static(cls, name)
    return type(method) is FunctionType and not (method.__module__ or "").startswith("poolkit.")


def _is_unbound(member: Any) -> bool:
    """Whether a member of a class can be called without going through the instance."""
    return type(member) is not FunctionType


class _Search:
    def __init__(self, module: nn.Module, members: dict[str, Any]) -> None:
        self._attributes = members | vars(module)
        self._children = dict(module.named_children())
        self._stand_ins = {*map(id, [*stand_ins.STAND_INS, *stand_ins.BOX_FUNCTIONS])}

    def pools(self, method: FunctionType) -> bool:
        pending: list[Any] = [method]
        seen = set()
        while pending:
            value = pending.pop()
            if id(value) in self._stand_ins:
                return True
            if type(value) in (MethodType, staticmethod, classmethod):
                pending.append(value.__func__)
            elif type(value) is partial:
                pending.append(value.func)
            elif type(value) is FunctionType and value not in seen:
                seen.add(value)
                names = {*_names(value.__code__)} - {*self._children} if _may_pool(value) else set()
                if any(map(_POOLING_NAME.fullmatch, names)):
                    return True
                pending += self._values(value, names)
        return False

    def _values(self, function: FunctionType, names: set[str]) -> list[Any]:
        """All that the names can mean: globals, attributes of the module, and members of what those hold."""
        values = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # The variable has no value yet.
                values.append(cell.cell_contents)
        for scope in (function.__globals__, self._attributes):
            values += [scope[name] for name in names if name in scope]
        opened = set()
        for value in values:
            if issubclass(type(value), ModuleType | type) and id(value) not in opened:
                opened.add(id(value))
                values += [vars(value)[name] for name in names if name in vars(value)]
        return values


def _names(code: CodeType) -> Iterator[str]:
    """Of the globals and attributes that a function mentions, with those of the functions inside it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _may_pool(function: FunctionType) -> bool:
    home = function.__globals__.get("__name__", "")
    return home.partition(".")[0] not in _LIBRARIES or home == "torch.nn.modules.pooling"
