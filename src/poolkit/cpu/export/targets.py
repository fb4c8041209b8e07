"""The systems and processors that an export can be for.

LLVM has no way to ask whether it knows a processor, and may end the process if it does not.
"""

from dataclasses import replace
from typing import Any, TypeAlias

from poolkit.core import checks
from poolkit.core.errors import BadValueError
from poolkit.cpu.codegen.target import Target, arm_target, host_target, x86_target

#: A system's processors by name. Code for the first runs on all the others.
Processors: TypeAlias = dict[str, Target]

_ARMV7 = ("generic", *(f"cortex-a{number}" for number in (7, 8, 9, 15, 17, 32, 53, 72)))
_ARMV8 = ("generic", "cortex-a35", "cortex-a53", "cortex-a57", "cortex-a72", "cortex-a73")
_ARMV8_WITH_FLOAT16 = (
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


def _x86(triple: str) -> Processors:
    return {model: x86_target(level, triple, model) for model, level in _X86.items()}


def _aarch64(triple: str) -> Processors:
    plain = {model: arm_target(model, triple) for model in _ARMV8}
    return plain | {model: arm_target(model, triple, "+fullfp16") for model in _ARMV8_WITH_FLOAT16}


SYSTEMS: dict[str, Processors] = {
    "aarch64-linux-gnu": _aarch64("aarch64-unknown-linux-gnu"),
    "aarch64-linux-android": _aarch64("aarch64-unknown-linux-android21"),
    "aarch64-none-elf": _aarch64("aarch64-unknown-none-elf"),
    "arm64-apple-macos": _aarch64("arm64-apple-macosx11.0.0"),
    "arm64-apple-ios": _aarch64("arm64-apple-ios14.0.0"),
    "armv7-linux-gnueabihf": {
        model: Target("neon32", 16, model, "+neon", "armv7-unknown-linux-gnueabihf") for model in _ARMV7
    },
    "arm-none-eabi": {
        # The M4 has no vectors. LLVM takes them apart, so short ones serve to unroll its loops.
        "cortex-m4": Target("thumb", 8, "cortex-m4", "+dsp,+vfp4d16sp", "thumbv7em-unknown-none-eabihf"),
        "cortex-m55": Target("helium", 16, "cortex-m55", "+mve.fp", "thumbv8.1m.main-unknown-none-eabihf"),
    },
    **dict.fromkeys(("x86_64-linux-gnu", "x86-64"), _x86("x86_64-unknown-linux-gnu")),
}


def named(target: Any, cpu: Any) -> Target:
    """The default system is this machine's. Without a ``cpu``, the code is for any of its processors."""
    if target is None:
        host = host_target()
        processors = (_x86 if host.is_x86 else _aarch64)(host.triple)
    else:
        processors = SYSTEMS[checks.choice("target", target, SYSTEMS)]
    baseline = next(iter(processors.values()))
    if cpu is None:
        return baseline
    if checks.choice("cpu", cpu, (*processors, "native")) != "native":
        return processors[cpu]
    host = host_target()
    if baseline.is_32_bit or baseline.is_x86 != host.is_x86:
        raise BadValueError(f"cpu='native' is this machine's {host.model}, and not for target={target!r}")
    return replace(host, triple=baseline.triple)
