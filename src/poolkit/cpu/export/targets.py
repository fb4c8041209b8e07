"""The systems and processors that an export can be for.

LLVM has no way to ask whether it knows a processor, and may end the process if it does not.
"""

from typing import Any

from poolkit.core import checks
from poolkit.cpu.codegen.target import Target, arm_target, host_target, x86_target

#: LLVM's triple for each name.
TRIPLES = {
    "aarch64-linux-gnu": "aarch64-unknown-linux-gnu",
    "aarch64-linux-android": "aarch64-unknown-linux-android21",
    "arm64-apple-macos": "arm64-apple-macosx11.0.0",
    "arm64-apple-ios": "arm64-apple-ios14.0.0",
    "x86_64-linux-gnu": "x86_64-unknown-linux-gnu",
    "x86-64": "x86_64-unknown-linux-gnu",
}

_ARMV8 = ("generic", "cortex-a35", "cortex-a53", "cortex-a57", "cortex-a72", "cortex-a73")
_ARM_WITH_FLOAT16 = (
    *(f"cortex-a{number}" for number in (55, 75, 76, 77, 78, 510, 520, 710, 715, 720)),
    *(f"cortex-x{number}" for number in (1, 2, 3, 4)),
    *(f"neoverse-{core}" for core in ("n1", "n2", "v1", "v2")),
    *(f"apple-{chip}" for chip in ("a12", "a13", "a14", "a15", "a16", "a17", "m1", "m2", "m3", "m4")),
)
_X86 = {
    "x86-64": "sse2",
    "x86-64-v2": "sse4",
    **dict.fromkeys(("x86-64-v3", "haswell", "skylake", "alderlake", "znver2", "znver3"), "avx2"),
    **dict.fromkeys(("x86-64-v4", "skylake-avx512", "icelake-server", "sapphirerapids", "znver4"), "avx512"),
}


def named(target: Any, cpu: Any) -> Target:
    """Without a ``cpu``, a named target gets code for all its processors, and the host code for its own."""
    if target is None and cpu is None:
        return host_target()
    triple = host_target().triple if target is None else TRIPLES[checks.choice("target", target, TRIPLES)]
    if triple.startswith("x86"):
        model = checks.choice("cpu", "x86-64" if cpu is None else cpu, _X86)
        return x86_target(_X86[model], triple, model)
    model = checks.choice("cpu", "generic" if cpu is None else cpu, (*_ARMV8, *_ARM_WITH_FLOAT16))
    return arm_target(model, triple, *["+fullfp16"] * (model in _ARM_WITH_FLOAT16))
