"""From IR text to machine code in this process."""

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from poolkit.cpu.codegen.builder import Builder
from poolkit.cpu.codegen.target import Target

# Kernels come unrolled, vectorised and hoisted, so they need little more than their variables in registers.
_PASSES = ("sroa", "sccp", "dead_code_elimination", "simplify_cfg")

# Held across fork, so that a child never inherits LLVM in the middle of a compilation.
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Compiled:
    """A function's machine code, which stays mapped for as long as this object lives."""

    def __init__(self, builder: Builder, optimised: bool = True) -> None:
        """Code that only directs other code is not worth the time that optimising takes."""
        self.name, self.target, self.ir = builder.name, builder.target, builder.text()
        with _lock:
            machine = _compiler(self.target, optimised)
            with _module(self.ir, machine) as module:
                code = machine.emit_object(module)
            # An engine that only loads code holds a small part of the memory of one that compiles it.
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine(self.target))
            with llvm.ObjectFileRef.from_data(code) as image:
                engine.add_object_file(image)
            engine.finalize_object()
            self.address: int = engine.get_function_address(self.name)
        self._engine, self._release = engine, weakref.finalize(self, _release, engine)
        self._release.atexit = False

    def keep_forever(self) -> None:
        """For code that threads are still in when the interpreter exits."""
        self._release.detach()
        self._engine.detach()

    def assembly(self) -> str:
        with _lock:
            machine = _compiler(self.target, True)
            with _module(self.ir, machine) as module:
                return str(machine.emit_assembly(module))


def _release(engine: Any) -> None:
    with _lock:
        engine.close()


def _machine(target: Target, optimised: bool = False) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=target.model, features=target.features, opt=2 * optimised, jit=True
    )


_compiler = cache(_machine)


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
