"""From IR text to machine code in this process."""

import os
import threading
import weakref
from typing import Any

import llvmlite.binding as llvm

from poolkit.cpu.runtime.builder import Builder
from poolkit.cpu.runtime.target import Target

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
            context = llvm.create_context()
            machine = _machine(self.target, optimised)
            self._engine = llvm.create_mcjit_compiler(_module(self.ir, machine, context, optimised), machine)
            self._engine.finalize_object()
            self.address: int = self._engine.get_function_address(self.name)
        self._release = weakref.finalize(self, _release, self._engine, context)
        self._release.atexit = False

    def keep_forever(self) -> None:
        """For code that threads are still in when the interpreter exits."""
        self._release.detach()
        self._engine.detach()

    def assembly(self) -> str:
        with _lock:
            machine = _machine(self.target)
            return str(machine.emit_assembly(_module(self.ir, machine, llvm.create_context())))


def _release(engine: Any, context: Any) -> None:
    with _lock:
        engine.close()
        context.close()


def _machine(target: Target, optimised: bool = True) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=target.model, features=target.features, opt=2 * optimised, jit=True
    )


def _module(ir: str, machine: Any, context: Any, optimised: bool = True) -> Any:
    module = llvm.parse_assembly(ir, context)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    if not optimised:
        return module
    # The kernels are already unrolled and vectorised as they should be.
    options = llvm.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    with llvm.create_pass_builder(machine, options) as builder, builder.getModulePassManager() as passes:
        passes.run(module, builder)
        # llvmlite's close() reaches the wrong base class, which would leak the passes of every kernel.
        llvm.newpassmanagers.NewPassManager._dispose(passes)
        passes.detach()
    return module
