"""From an export's LLVM IR to an object file for a linker."""

import re
from functools import partial

import llvmlite.binding as llvm

from poolkit.cpu.codegen.shield import shielded
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.export import arm32

# Kernels come unrolled, vectorised and hoisted. LLVM's whole pipeline would only make them larger.
_PASSES = ("sroa", "sccp", "aggressive_dce", "simplify_cfg", "sinking")
#: This narrows many of their 64-bit words, which take two registers each on a 32-bit processor.
_PASSES_FOR_32_BITS = (*_PASSES, "instruction_combine", "simplify_cfg")

# A linker keeps branch protection for a program only if every object in it has the landing pads and says
# so in a note. Processors without the protection skip the pads.
_X86_PROTECTION = ("cf-protection-branch", "cf-protection-return")
_AARCH64_PROTECTION = ("branch-target-enforcement", "sign-return-address", "guarded-control-stack")
_AARCH64_ATTRIBUTES = '"branch-target-enforcement" "guarded-control-stack" "sign-return-address"="non-leaf"'


def _protection(target: Target) -> str:
    """The module's flags, and attribute group 0, which every function has."""
    flags: tuple[str, ...] = ()
    attributes = "nounwind"
    if not target.is_32_bit and ("linux" in target.triple or "elf" in target.triple):
        flags = _X86_PROTECTION if target.is_x86 else _AARCH64_PROTECTION
        attributes += "" if target.is_x86 else f" {_AARCH64_ATTRIBUTES}"
    nodes = {f"!{number}": f'!{{i32 8, !"{flag}", i32 1}}' for number, flag in enumerate(flags)}
    lines = [f"attributes #0 = {{ {attributes} }}", f"!llvm.module.flags = !{{{', '.join(nodes)}}}"]
    return "\n".join(lines + [f"{name} = {node}" for name, node in nodes.items()])


def object_file(ir: str, target: Target) -> bytes:
    """The target need not be this machine."""
    if target.is_32_bit:
        ir = arm32.adapted(ir, target)
    is_microcontroller = target.triple.endswith("none-eabihf")
    if is_microcontroller:  # Its memory is as near as a cache.
        ir = re.sub(r"call void @llvm\.prefetch.*", "", ir)
    code = shielded(partial(_compile, f"{ir}\n{_protection(target)}", target))
    # There, GNU ld warns about the C library's objects if ours has this empty section and they do not.
    return code.replace(b".note.GNU-stack", b".note.GNU-nomap") if is_microcontroller else code


def _compile(ir: str, target: Target) -> bytes:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    create_machine = llvm.Target.from_triple(target.triple).create_target_machine
    with (
        create_machine(target.model, target.features, reloc="pic", codemodel="small") as machine,
        llvm.create_context() as context,
        llvm.parse_assembly(f'target datalayout = "{machine.target_data}"\n{ir}', context) as module,
        llvm.create_pipeline_tuning_options() as options,
        llvm.create_pass_builder(machine, options) as builder,
        llvm.create_new_module_pass_manager() as passes,
    ):
        module.triple = machine.triple
        module.verify()
        for name in _PASSES_FOR_32_BITS if target.is_32_bit else _PASSES:
            getattr(passes, f"add_{name}_pass")()
        passes.run(module, builder)
        return bytes(machine.emit_object(module))
