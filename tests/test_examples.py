"""The projects in ``examples/`` build, and print what Python computes."""

import subprocess
import sys

import numpy as np
import pytest

import poolkit as pk
from support import needs

CROSS = [
    "-DCMAKE_SYSTEM_NAME=Linux",
    "-DCMAKE_C_COMPILER=arm-linux-gnueabihf-gcc",
    "-DCMAKE_EXE_LINKER_FLAGS=-static",
    "-DPOOLKIT_TARGET=armv7-linux-gnueabihf",
    "-DPOOLKIT_CPU=cortex-a7",
]


def line(height, width):
    frame = (np.arange(height * width * 16) // 1000 % 251).astype(np.uint8).reshape(1, height, width, 16)
    options = {"layout": "NHWC", "quant": pk.Quantization(0.05, 128), "convention": "tflite"}
    peaks = pk.max_pool2d(pk.adaptive_avg_pool2d(frame, 8, **options), 2, **options)
    return f"{height}x{width}: the peaks add up to {peaks.sum()}"


@pytest.mark.heavy
@pytest.mark.parametrize(("options", "emulator"), [([], []), (CROSS, ["qemu-arm"])], ids=["host", "armv7"])
def test_the_cmake_project(tmp_path, options, emulator):
    cmake, command = needs.program("cmake"), tmp_path / "poolkit"
    command.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m poolkit "$@"\n')
    command.chmod(0o755)
    folders = ["-S", needs.ROOT / "examples" / "cmake", "-B", tmp_path / "build"]
    warnings = "-DCMAKE_C_FLAGS=-Wall -Wextra -Werror"
    subprocess.run([cmake, *folders, f"-DPOOLKIT={command}", warnings, *options], check=True)
    subprocess.run([cmake, "--build", tmp_path / "build"], check=True)
    printed = subprocess.check_output(
        [*map(needs.program, emulator), tmp_path / "build" / "camera"], text=True
    )
    assert printed.splitlines() == [line(120, 160), line(480, 640), line(99, 175), "0x160: bad size"]
