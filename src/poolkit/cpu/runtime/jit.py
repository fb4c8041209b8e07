"""From IR text to machine code in this process, by way of the cache on disk."""

import json
import pickle
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from io import BytesIO
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from poolkit.core.cache import SOURCE_STAMP, cached
from poolkit.cpu.codegen.builder import Builder
from poolkit.cpu.codegen.shield import shielded
from poolkit.cpu.codegen.target import Target

# Kernels come unrolled, vectorised and hoisted, so they need little more than their variables in registers.
_PASSES = ("sroa", "sccp", "dead_code_elimination", "simplify_cfg")

# Each engine, by a reference to its owner. Those that have lost theirs are closed by the next load.
_engines: dict[Any, Any] = {}
_orphans: deque[Any] = deque()


class Compiled:
    """A function's machine code, which stays mapped for as long as this object lives."""

    def __init__(
        self,
        key: Hashable,
        build: Callable[[], Builder],
        target: Target,
        symbols: Mapping[str, int] | None = None,
    ) -> None:
        """``key`` decides what ``build`` writes.

        ``symbols`` are the addresses that the code names. Such code only directs other code, and is not
        worth the time that optimising takes.
        """
        self.target, self._text = target, cache(lambda: build().text())

        def make() -> bytes:
            b = build()
            header = json.dumps([b.name, [*getattr(b, "parameters", ())]])
            code: bytes = shielded(partial(_emit, b.text(), target, not symbols, "object"))
            return f"{header}\n".encode() + code

        generator = SOURCE_STAMP, llvmlite.__version__, llvm.llvm_version_info
        header, _, code = cached(_flattened((key, target, generator)), make).partition(b"\n")
        self.name, self.parameters = json.loads(header)
        self.address: int = shielded(partial(self._load, code, symbols or {}))

    def _load(self, code: bytes, symbols: Mapping[str, int]) -> int:
        while _orphans:
            _engines.pop(_orphans.pop()).close()
        for name, address in symbols.items():
            llvm.add_symbol(name, address)
        # An engine that only loads code holds a small part of the memory of one that compiles it.
        with llvm.parse_assembly("") as empty:
            engine = llvm.create_mcjit_compiler(empty, _machine(replace(self.target, model="", features="")))
            engine.remove_module(empty)  # Compiling it would take longer than all the rest.
        with llvm.ObjectFileRef.from_data(code) as image:
            engine.add_object_file(image)
        engine.finalize_object()
        _engines[weakref.ref(self, _orphans.append)] = engine
        return int(engine.get_function_address(self.name))

    def keep_forever(self) -> None:
        """For code that threads are still in when the interpreter exits."""
        _engines[weakref.ref(self)].detach()

    @property
    def ir(self) -> str:
        return self._text()

    def assembly(self) -> str:
        return str(shielded(partial(_emit, self.ir, self.target, True, "assembly")))


def _flattened(key: object) -> bytes:
    """The same bytes for equal keys, whichever of their parts are the same objects."""
    pickler = pickle.Pickler(file := BytesIO())
    pickler.fast = True
    pickler.dump(key)
    return file.getvalue()


def _machine(target: Target, optimised: bool = False) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.model, features=target.features, opt=2 * optimised, jit=True
    )


_compiler = cache(_machine)


def _emit(ir: str, target: Target, optimised: bool, form: str) -> Any:
    machine = _compiler(target, optimised)
    with _module(ir, machine) as module:
        return getattr(machine, f"emit_{form}")(module)


@cache
def _passes() -> Any:
    passes = llvm.create_new_module_pass_manager()
    for name in _PASSES:
        getattr(passes, f"add_{name}_pass")()
    return passes


@contextmanager
def _module(ir: str, machine: Any) -> Iterator[Any]:
    context = llvm.create_context()
    with context, llvm.parse_assembly(ir, context) as module:
        module.triple, module.data_layout = machine.triple, str(machine.target_data)
        with (
            llvm.create_pipeline_tuning_options() as options,
            llvm.create_pass_builder(machine, options) as builder,
        ):
            _passes().run(module, builder)
        yield module
