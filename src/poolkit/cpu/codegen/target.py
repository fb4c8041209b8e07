"""The instruction set to generate code for."""

import os
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm
import numpy as np

from poolkit.core import checks
from poolkit.core.errors import DeviceError
from poolkit.cpu.codegen.shield import shielded

_SSE2 = ("sse2",)
_SSE4 = (*_SSE2, "ssse3", "sse4.2", "popcnt")
_AVX2 = (*_SSE4, "avx2", "fma", "f16c", "bmi2")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")

# Widest first: bytes in a vector, LLVM's generic model, and the features it needs.
_X86_LEVELS = {
    "avx512": (64, "x86-64-v4", _AVX512),
    "avx2": (32, "x86-64-v3", _AVX2),
    "sse4": (16, "x86-64-v2", _SSE4),
    "sse2": (16, "x86-64", _SSE2),
}
# LLVM infers these from a core's name, though the system may have them switched off.
_SCALABLE = ("sve", "sve2", "sme")


@dataclass(frozen=True)
class Target:
    name: str
    """A level of x86, ``"neon"`` for AArch64, or for 32-bit Arm ``"neon32"``, ``"helium"`` or ``"thumb"``."""
    vector_bytes: int
    model: str
    features: str
    triple: str
    general: bool = False
    """Asks a planner for its one kernel that serves every size and stride, chosen without looking at them."""

    @property
    def is_x86(self) -> bool:
        return self.name in _X86_LEVELS

    @property
    def is_32_bit(self) -> bool:
        return self.name in ("neon32", "helium", "thumb")

    @property
    def converts_half(self) -> bool:
        return self.name in ("avx512", "avx2", "neon")

    @property
    def registers(self) -> int:
        return {"avx512": 32, "neon": 32, "helium": 8, "thumb": 8}.get(self.name, 16)


def x86_target(level: str, triple: str, model: str | None = None) -> Target:
    width, generic, needs = _X86_LEVELS[level]
    return Target(level, width, model or generic, ",".join(f"+{feature}" for feature in needs), triple)


def arm_target(model: str, triple: str, *features: str) -> Target:
    return Target(
        "neon", 16, model, ",".join(["+neon", *features, *(f"-{name}" for name in _SCALABLE)]), triple
    )


def _host() -> tuple[str, str, dict[str, bool]]:
    try:
        features = dict(llvm.get_host_cpu_features())
    except RuntimeError:
        features = {}
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


def _has_half_arithmetic() -> bool:
    """LLVM's detection of an AArch64 host leaves this feature out, and NumPy's does not."""
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    return "ASIMDHP" in (*extensions.get("baseline", ()), *extensions.get("found", ()))


@cache
def host_target() -> Target:
    """The widest instruction set of this processor, or the narrower one named by ``POOLKIT_CPU``."""
    triple, cpu, features = shielded(_host)
    architecture = triple.partition("-")[0]
    if architecture == "x86_64":
        usable = {
            name: x86_target(name, triple)
            for name, (_, _, needs) in _X86_LEVELS.items()
            if all(features.get(feature) for feature in needs)
        }
    elif architecture in ("aarch64", "arm64"):
        usable = {"neon": arm_target("generic", triple)}
        features |= dict.fromkeys(_SCALABLE, False) | {"neon": True, "fullfp16": _has_half_arithmetic()}
    else:
        raise DeviceError(f"the cpu back end needs x86-64 or AArch64, not {architecture}")
    widest = next(iter(usable))
    name = checks.choice("POOLKIT_CPU", os.environ.get("POOLKIT_CPU") or widest, usable)
    if name != widest:
        return usable[name]
    flags = ",".join(
        "-+"[on] + feature for feature, on in sorted(features.items(), key=lambda item: not item[1])
    )
    return Target(name, usable[name].vector_bytes, cpu, flags, triple)
