"""A named row as two Arm programs: poolkit's export, and the Arm Compute Library's layer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import poolkit as pk
from benchmarks.arm.emulator import SOURCES, Block, Emulator, output_of
from benchmarks.workloads import QUANT, Row

ROOT = SOURCES.parent.parent / ".cache" / "acl"
_BINS = 7
_CXX = "aarch64-linux-gnu-g++"
_LIBRARIES = {"acl": "usr/lib/*/libarm_compute.so", "acl-float16": "float16/libarm_compute-*.so"}


def _configured(row: Row) -> tuple[Any, list[Any], list[Any]]:
    """Our kernel under ACL's convention, its inputs, and its outputs on this machine."""
    inputs = row.inputs()
    src = pk.TensorInfo(row.shape, row.dtype, row.layout, QUANT if row.dtype == "uint8" else None)
    if row.op == "roi_pool":
        inputs[1] = inputs[1].astype(np.uint16)
        info = pk.RoiPoolingInfo(_BINS, 1 / row.window[1], convention="acl")
        kernel = pk.RoiPoolKernel.configure(src, pk.TensorInfo(inputs[1].shape, "uint16"), None, info)
    elif row.op == "unpool":
        plane = 4 * row.size[1] * row.size[2]
        channel = np.indices(row.shape, sparse=True)[row.layout.index("C")]
        indices = inputs[1] * row.size[0] + channel if row.layout == "NHWC" else channel * plane + inputs[1]
        inputs[1], info = indices.astype(np.uint32), pk.PoolingInfo("max", *row.window, convention="acl")
        kernel = pk.MaxUnpool2dKernel.configure(
            src, pk.TensorInfo(row.shape, "uint32", row.layout), None, info
        )
    else:
        op, window = "avg" if row.op in ("avg", "global") else "max", row.window or (row.size[1:],)
        options = {"return_indices": row.op == "argmax", "count_include_pad": False, "convention": "acl"}
        kernel = pk.Pool2dKernel.configure(src, None, pk.PoolingInfo(op, *window, **options))
    outputs = [
        np.empty(kernel.dst.shape, dtype) for dtype in (row.dtype, "uint32")[: 1 + (row.op == "argmax")]
    ]
    kernel.run(*inputs, *outputs)
    return kernel, inputs, outputs


class Programs:
    """Each run is checked against what poolkit gives on this machine."""

    def __init__(self, folder: Path) -> None:
        if not ROOT.exists():
            raise SystemExit(f"the Arm Compute Library is not in {ROOT}; tools/acl-root.sh puts it there")
        self._folder, self._emulator = folder, Emulator(ROOT, folder)
        headers, code = ROOT / "usr/include/aarch64-linux-gnu", folder / "acl.o"
        output_of(
            _CXX,
            "-O1",
            "-isystem",
            headers,
            "-idirafter",
            headers.parent,
            "-c",
            SOURCES / "acl.cpp",
            "-o",
            code,
        )
        for name, pattern in _LIBRARIES.items():
            (library,) = ROOT.glob(pattern)
            # They run with the newer C and C++ libraries of their own root.
            linking = f"-Wl,--allow-shlib-undefined,--disable-new-dtags,-rpath,{library.parent}"
            output_of(_CXX, code, library, linking, "-o", folder / name)

    def ours(self, row: Row, core: str) -> list[Block]:
        kernel, inputs, outputs = _configured(row)
        code, _ = kernel.export(self._folder, "layer", target="aarch64-linux-gnu", cpu=core)
        arrays = ",".join(f"arrays[{i}]" for i in range(len(inputs + outputs)))
        program = self._folder / "ours"
        output_of(
            *("aarch64-linux-gnu-gcc", "-O1", "-static", f"-DARRAYS={arrays}", f"-I{self._folder}"),
            *(SOURCES / "exported.c", code, "-lm", "-o", program),
        )
        return self._run(core, [program], inputs, outputs, 2e-3 if row.dtype == "float16" else 1e-5)

    def acl(self, row: Row, core: str) -> list[Block]:
        """It adds float16 in float16, and its own tests allow 8-bit results to be one off."""
        _, inputs, outputs = _configured(row)
        numbers = (*row.window[:2], _BINS) if row.op == "roi_pool" else row.window or (0, 0, 0)
        program = self._folder / ("acl-float16" if row.dtype == "float16" else "acl")
        command = [program, row.op, row.dtype, row.layout, *row.size, *numbers]
        return self._run(core, command, inputs, outputs, {"float16": 0.01, "uint8": 1}.get(row.dtype, 1e-5))

    def _run(
        self, core: str, command: Sequence[Any], inputs: list[Any], wanted: list[Any], tolerance: float
    ) -> list[Block]:
        paths = [self._folder / f"array{i}" for i in range(len(inputs + wanted))]
        for path, array in zip(paths, [*inputs, *map(np.zeros_like, wanted)], strict=True):
            array.tofile(path)
        blocks = self._emulator.blocks(core, *command, *paths)
        for path, truth in zip(paths[len(inputs) :], wanted, strict=True):
            error = np.abs(np.fromfile(path, truth.dtype).astype(float) - truth.ravel()).max()
            if not error <= tolerance:
                raise ValueError(f"its result is off by {error:.3g}")
        return blocks
