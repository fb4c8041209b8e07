"""Linking exports into the program of ``driver.c``, and calling them, under qemu where that is needed."""

import struct
import subprocess
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from poolkit.core.tensor import TensorInfo, byte_span
from poolkit.cpu.export.files import export
from poolkit.ops.problem import Problem

_WARNINGS = ("-Wall", "-Wextra", "-Wpedantic", "-Werror", "-Wl,--fatal-warnings")
_BARE = ("-ffreestanding", "-nostartfiles")
_GUARDED_BRANCHES = ("-mbranch-protection=standard", "-Wl,-z,force-bti", "-nostdlib")


class Machine(NamedTuple):
    target: str | None
    cpu: str | None
    compiler: Sequence[str]
    emulator: Sequence[str] = ()

    @property
    def word(self) -> str:
        """C's ``ptrdiff_t``, for `struct`."""
        return "i" if self.compiler[0].startswith("arm-") else "q"


def _aarch64(cpu: str) -> Machine:
    return Machine("aarch64-linux-gnu", cpu, ["aarch64-linux-gnu-gcc"], ["qemu-aarch64", "-cpu", cpu])


def _cortex_m(cpu: str, board: str, code: int, heap: int) -> Machine:
    placing = f"-Wl,-Ttext-segment={code:#x},--section-start=.vectors=0"
    compiler = ["arm-none-eabi-gcc", f"-mcpu={cpu}", "-mfloat-abi=hard", *_BARE, f"-DHEAP={heap:#x}", placing]
    quiet = ["-display", "none", "-serial", "none", "-monitor", "none"]
    return Machine(
        "arm-none-eabi", cpu, compiler, ["qemu-system-arm", "-M", board, *quiet, "-semihosting", "-kernel"]
    )


MACHINES = {
    "native": Machine(None, "native", ["gcc"]),
    # That processor has nothing past SSE2.
    "x86-64": Machine(None, None, ["gcc"], ["qemu-x86_64", "-cpu", "Opteron_G1"]),
    "cortex-a53": _aarch64("cortex-a53"),
    "neoverse-n1": _aarch64("neoverse-n1"),
    # That processor enforces the landing pads of branches, and signs return addresses.
    "aarch64-none-elf": Machine(
        "aarch64-none-elf",
        None,
        ["aarch64-linux-gnu-gcc", *_BARE, *_GUARDED_BRANCHES],
        ["qemu-aarch64", "-cpu", "max,pauth-impdef=on"],
    ),
    "armv7": Machine(
        "armv7-linux-gnueabihf",
        None,
        ["arm-linux-gnueabihf-gcc", "-mfpu=neon"],
        ["qemu-arm", "-cpu", "cortex-a8"],
    ),
    "cortex-m55": _cortex_m("cortex-m55", "mps3-an547", code=0x21000000, heap=0x60000000),
    "cortex-m4": _cortex_m("cortex-m4", "mps2-an386", code=0x20000000, heap=0x21000000),
}


class Call(NamedTuple):
    name: str
    tensors: Sequence[TensorInfo]
    inputs: Sequence[Any]
    sizes: Sequence[float] = ()
    """The fields of a dynamic export's struct."""
    parts: int = 1
    at_end: bool = True
    """Whether the arrays end at a guard page, or start at one."""
    lacking: int = 0
    """The bytes by which the workspace is too small."""


class Reply(NamedTuple):
    asked: int
    """The status of asking for the workspace's size."""
    is_fast: int
    workspace_bytes: int
    stack_bytes: int
    status: int
    shaped: int
    """The status of asking for the outputs' shapes, afterwards."""
    sizes: tuple[float, ...]
    outputs: list[Any]


def fields_of(tensors: Sequence[TensorInfo]) -> list[float]:
    """A dynamic export's struct, with every stride spelled out that addresses anything."""
    fields: list[float] = []
    for tensor in tensors:
        fields += [*tensor.shape, *(stride * bool(tensor.size) for stride in tensor.strides)]
        fields += [tensor.quant.scale, tensor.quant.zero_point] if tensor.quant else []
    return fields


def _view(raw: Any, tensor: TensorInfo) -> Any:
    return np.ndarray(tensor.shape, tensor.dtype, raw, -byte_span(tensor)[0], tensor.strides)


def _span(tensor: TensorInfo) -> int:
    low, high = byte_span(tensor)
    return high - low


class Driver:
    def __init__(self, folder: Path, machine: Machine) -> None:
        self.folder = folder
        self.machine = machine
        self._texts: dict[str, str] = {}
        self._formats: dict[str, str] = {}

    def add(self, name: str, problem: Problem, dynamic: bool = False) -> Path:
        """Exports a layer, and returns its object file."""
        code, _ = export(problem, self.folder, name, self.machine.target, self.machine.cpu, dynamic)
        self.declare(name, problem, dynamic)
        return code

    def declare(self, name: str, problem: Problem, dynamic: bool = False) -> None:
        """Takes in a layer whose object file and header are in the folder."""
        tensors = problem.inputs + problem.outputs
        arrays = ", ".join(f"(void *)a[{i}]" for i in range(len(tensors)))
        run = f"{name}({arrays}, w, part, parts)"
        ask = f"*bytes = {name.upper()}_WORKSPACE_BYTES, 0"
        shape = "0"
        self._formats[name] = "<"
        if dynamic:
            run = f"{name}(s, {arrays}, w, bytes, part, parts)"
            ask = f"*is_fast = {name}_is_fast(s), {name}_workspace_bytes(s, bytes)"
            shape = f"{name}_output_shape(s)"
            for tensor in tensors:
                self._formats[name] += self.machine.word * 2 * len(tensor.shape) + "fi" * bool(tensor.quant)
        self._texts[name] = f"""
            #include "{name}.h"
            static int run_{name}(const void *s, char **a, void *w, size_t bytes, int part, int parts) {{
                __typeof__({name}) *volatile {name}_ = {name}; /* An indirect call needs a landing pad. */
                return {run.replace(name, f"{name}_", 1)};
            }}
            static int ask_{name}(void *s, size_t *bytes, int *is_fast) {{ return {ask}; }}
            static int shape_{name}(void *s) {{ return {shape}; }}
        """

    def link(self) -> None:
        table = ", ".join(f"{{run_{name}, ask_{name}, shape_{name}}}" for name in self._texts)
        text = "".join(self._texts.values()) + f"static const struct layer layers[] = {{{table}}};\n"
        (self.folder / "layers.h").write_text(text)
        sources = [Path(__file__).with_suffix(".c"), *(f"{name}.o" for name in self._texts)]
        options = ["-std=c99", "-O1", "-fomit-frame-pointer", "-static", *_WARNINGS, "-Wno-unused-parameter"]
        libraries = ["-lm"] * ("-nostdlib" not in self.machine.compiler)
        command = [*self.machine.compiler, *options, "-I.", *sources, *libraries, "-o", "driver"]
        subprocess.run(command, cwd=self.folder, check=True)

    def run(self, calls: Sequence[Call], *emulator_options: Any) -> list[Reply]:
        emulator = self.machine.emulator
        command = [*emulator[:1], *emulator_options, *emulator[1:], "./driver"]
        (self.folder / "requests").write_bytes(b"".join(map(self._request, calls)))
        with open(self.folder / "requests", "rb") as given, open(self.folder / "replies", "wb") as answered:
            done = subprocess.run(command, cwd=self.folder, stdin=given, stdout=answered)
        stream = BytesIO((self.folder / "replies").read_bytes())
        replies = []
        for call in calls:
            try:
                replies.append(self._reply(call, stream))
            except (struct.error, TypeError):
                raise RuntimeError(f"exit {done.returncode} in {call._replace(inputs=())}") from None
        return replies

    def _request(self, call: Call) -> bytes:
        sizes = struct.pack(self._formats[call.name], *call.sizes)
        numbers = [*self._texts].index(call.name), call.parts, call.at_end, len(call.tensors), call.lacking
        request = [struct.pack("6q", *numbers, len(sizes)), sizes]
        for number, tensor in enumerate(call.tensors):
            raw = np.full(_span(tensor), 0xCD, np.uint8)
            if number < len(call.inputs):
                _view(raw, tensor)[...] = call.inputs[number]
            request += [struct.pack("2q", raw.size, -byte_span(tensor)[0]), raw.tobytes()]
        return b"".join(request)

    def _reply(self, call: Call, stream: BytesIO) -> Reply:
        numbers: Any = struct.unpack("6q", stream.read(48))
        form = self._formats[call.name]
        sizes = struct.unpack(form, stream.read(struct.calcsize(form)))
        arrays = [_view(stream.read(_span(tensor)), tensor) for tensor in call.tensors]
        return Reply._make([*numbers, sizes, arrays[len(call.inputs) :]])
