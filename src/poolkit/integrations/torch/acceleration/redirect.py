"""Copies of functions that call a stand-in where the original calls some other function.

PyTorch's own ways to reach a functional call either patch it for everyone or intercept every operator. Here
the few instructions that look up ``F.max_pool2d`` become one that looks up its stand-in. The copy keeps the
original's globals and source, so all else runs at the same speed, and TorchScript compiles the original.
"""

import dis
import inspect
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

#: Instructions change between versions, and a wrong one could crash. Raise it once the tests pass there.
NEWEST_PYTHON = 3, 15

_LOAD_GLOBAL, _EXTENDED_ARG, _NOP = (dis.opmap[name] for name in ("LOAD_GLOBAL", "EXTENDED_ARG", "NOP"))
#: The bytes of that instruction, with the room that the interpreter keeps after it.
_LOAD_GLOBAL_SIZE = next(
    b.offset - a.offset for a, b in pairwise(dis.get_instructions(lambda: dis)) if a.opcode == _LOAD_GLOBAL
)


class _Site(NamedTuple):
    """The instructions that look up a dotted name."""

    start: int
    stop: int
    names: tuple[str, ...]
    is_global: bool
    pushes_null: bool
    """Whether they also fill the slot that a call has for ``self``."""


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    """The instructions, each starting where the prefixes of its argument do."""
    prefix = None
    for step in dis.get_instructions(code):
        prefix = step.offset if prefix is None else prefix
        if step.opcode != _EXTENDED_ARG:
            yield step._replace(offset=prefix)
            prefix = None


def _pushes_null(step: dis.Instruction) -> bool:
    return step.opname == "LOAD_METHOD" or step.argrepr != step.argval  # `dis` adds "NULL" to the name.


@lru_cache(maxsize=4096)
def _sites(code: CodeType) -> list[_Site]:
    """Those whose value is called, chosen by a branch, or made a local. Others may test its identity."""
    steps, sites = [*_steps(code)], []
    targets = {step.argval for step in steps if step.opcode in dis.hasjrel}
    for first, step in enumerate(steps):
        if step.opname not in ("LOAD_GLOBAL", "LOAD_DEREF"):
            continue
        end = first + 1
        while steps[end].opname in ("LOAD_ATTR", "LOAD_METHOD") and steps[end].offset not in targets:
            end += 1
        chain, before, after = steps[first:end], steps[first - 1].opname, steps[end].opname
        names, null = tuple(link.argval for link in chain), any(map(_pushes_null, chain))
        is_chosen = after.startswith(("STORE_FAST", "JUMP_FORWARD")) or steps[end].offset in targets
        if null or "PUSH_NULL" in (before, after) or is_chosen:
            sites.append(_Site(step.offset, steps[end].offset, names, step.opcode == _LOAD_GLOBAL, null))
    return sites


@lru_cache(maxsize=4096)
def _only_called(code: CodeType) -> set[str]:
    """The enclosing variables that are used at sites alone. Their instructions are too short to replace."""
    starts = {site.start for site in _sites(code) if len(site.names) == 1}
    others = {step.argval for step in _steps(code) if "DEREF" in step.opname and step.offset not in starts}
    return {*code.co_freevars} - others


def _load(index: int, site: _Site) -> bytes | None:
    """Instructions as long as the site's that load a global, if they fit."""
    high, low = divmod(2 * index + site.pushes_null, 256)
    load = bytes([_EXTENDED_ARG, high] if high else []) + bytes([_LOAD_GLOBAL, low])
    load += bytes(_LOAD_GLOBAL_SIZE - 2)
    spare = site.stop - site.start - len(load)
    return None if spare < 0 else load + bytes([_NOP, 0]) * (spare // 2)


def _cells(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            yield name, cell.cell_contents


def obstacle() -> str:
    is_known = sys.implementation.name == "cpython" and sys.version_info[:2] <= NEWEST_PYTHON
    return (
        "" if is_known else "this poolkit knows the code of CPython up to {}.{} only".format(*NEWEST_PYTHON)
    )


def _may_pool(module: str) -> bool:
    package = module.partition(".")[0]
    is_library = package in ("torch", "numpy", "poolkit") or package in sys.stdlib_module_names
    return not is_library or module == "torch.nn.modules.pooling"


class Redirector:
    """Makes a function's copy, and those of the helpers that it calls and the function that it decorates."""

    def __init__(self, stand_in: Callable[[Any], Any]) -> None:
        """``stand_in`` gives what replaces a value, or None."""
        self._stand_in = stand_in
        self._copies: dict[FunctionType, FunctionType] = {}

    def __call__(self, value: Any) -> Any:
        """The value itself if it leads to nothing that has a stand-in."""
        if (found := self._stand_in(value)) is not None:
            return found
        if type(value) is not FunctionType or obstacle():
            return value
        if value not in self._copies:
            self._copies[value] = value  # For a function that calls itself.
            self._copies[value] = self._copy(value)
        return self._copies[value]

    def forget(self) -> None:
        self._copies.clear()

    def _copy(self, function: FunctionType) -> FunctionType:
        code, scope, cells = function.__code__, function.__globals__, dict(_cells(function))
        if _may_pool(scope.get("__name__", "")):
            code = self._rewritten(code, scope, cells)
        inner = {name: self(cells[name]) for name in _only_called(function.__code__) & {*cells}}
        changed = {name: CellType(value) for name, value in inner.items() if value is not cells[name]}
        if code is function.__code__ and not changed:
            return function
        closure = (*map(changed.get, code.co_freevars, function.__closure__ or ()),)
        copy = FunctionType(code, scope, function.__name__, function.__defaults__, closure)
        for name in ("__module__", "__qualname__", "__doc__", "__annotations__", "__kwdefaults__"):
            setattr(copy, name, getattr(function, name))
        vars(copy).update(vars(function))
        return copy

    def _rewritten(self, code: CodeType, scope: dict[str, Any], cells: dict[str, Any]) -> CodeType:
        cells = {name: value for name, value in cells.items() if name in code.co_freevars}
        text, names = bytearray(code.co_code), [*code.co_names]
        for site in _sites(code):
            value = (scope if site.is_global else cells).get(site.names[0])
            for name in site.names[1:]:
                is_namespace = issubclass(type(value), (ModuleType, type))
                value = inspect.getattr_static(value, name, None) if is_namespace else None
            value = value.__func__ if type(value) is staticmethod else value
            if (replacement := self(value)) is not value and (load := _load(len(names), site)):
                names.append(f"_poolkit_{site.names[-1]}_{id(value):x}")
                scope[names[-1]], text[site.start : site.stop] = replacement, load
        constants = [self._rewritten(c, scope, cells) if type(c) is CodeType else c for c in code.co_consts]
        if len(names) == len(code.co_names) and all(map(operator.is_, constants, code.co_consts)):
            return code
        return code.replace(co_code=bytes(text), co_names=(*names,), co_consts=(*constants,))
