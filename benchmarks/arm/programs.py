"""A named row as Arm programs: poolkit's export, the Arm Compute Library's layer, and a plain C loop."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import poolkit as pk
from benchmarks.arm.driver import MACHINES, Call, Driver, fields_of
from benchmarks.arm.emulator import SOURCES, Block, Counter, output_of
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


class Run(NamedTuple):
    blocks: list[Block]
    code_bytes: int = 0
    stack_bytes: int = 0

    @property
    def instructions(self) -> int:
        return sum(block.instructions for block in self.blocks)


class Programs:
    """Each run is checked against what poolkit gives on this machine."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._counter = Counter(folder)

    def ours(self, row: Row, machine: str, dynamic: bool = False) -> Run:
        kernel, inputs, wanted = _configured(row)
        driver = Driver(self._folder, MACHINES[machine])
        driver.add("layer", kernel._problem, dynamic)
        tensors = kernel._problem.inputs + kernel._problem.outputs
        call = Call("layer", tensors, inputs, fields_of(tensors) if dynamic else ())
        return self._driven(driver, call, wanted, 2e-3 if row.dtype == "float16" else 1e-5)

    def plain(self, row: Row, machine: str) -> Run:
        """For 8-bit NHWC. It rounds halves up, so a result may be one off ours."""
        kernel, inputs, wanted = _configured(row)
        driver = Driver(self._folder, MACHINES[machine])
        driver.add(
            "layer", kernel._problem
        )  # The loop takes its sizes from our header, and our object's place.
        options = "-O3", f"-DAVERAGES={row.op != 'max':d}", f"-I{self._folder}", "-c"
        output_of(*driver.machine.compiler, *options, SOURCES / "plain.c", "-o", self._folder / "layer.o")
        return self._driven(driver, Call("layer", (kernel._problem.src, kernel.dst), inputs), wanted, 1)

    def _driven(self, driver: Driver, call: Call, wanted: list[Any], tolerance: float) -> Run:
        driver.link()
        (reply,) = driver.run([call], *self._counter.options)
        _check(reply.outputs, wanted, tolerance)
        sizes = output_of(f"{driver.machine.compiler[0].removesuffix('gcc')}size", self._folder / "layer.o")
        return Run(self._counter.blocks(), int(re.findall(r"\d+", sizes)[0]), reply.stack_bytes)

    def acl(self, row: Row, core: str) -> Run:
        """It adds float16 in float16, and its own tests allow 8-bit results to be one off."""
        _, inputs, wanted = _configured(row)
        numbers = (*row.window[:2], _BINS) if row.op == "roi_pool" else row.window or (0, 0, 0)
        program = _acl_programs(self._folder)["acl-float16" if row.dtype == "float16" else "acl"]
        paths = [self._folder / f"array{i}" for i in range(len(inputs + wanted))]
        for path, array in zip(paths, [*inputs, *map(np.zeros_like, wanted)], strict=True):
            array.tofile(path)
        emulator = "qemu-aarch64", "-cpu", core, "-L", ROOT, *self._counter.options
        output_of(*emulator, program, row.op, row.dtype, row.layout, *row.size, *numbers, *paths)
        results = [
            np.fromfile(path, truth.dtype) for path, truth in zip(paths[len(inputs) :], wanted, strict=True)
        ]
        _check(results, wanted, {"float16": 0.01, "uint8": 1}.get(row.dtype, 1e-5))
        return Run(self._counter.blocks())


@cache
def _acl_programs(folder: Path) -> dict[str, Path]:
    if not ROOT.exists():
        raise SystemExit(f"the Arm Compute Library is not in {ROOT}; tools/acl-root.sh puts it there")
    headers, code = ROOT / "usr/include/aarch64-linux-gnu", folder / "acl.o"
    including = "-isystem", headers, "-idirafter", headers.parent
    output_of(_CXX, "-O1", *including, "-c", SOURCES / "acl.cpp", "-o", code)
    for name, pattern in _LIBRARIES.items():
        (library,) = ROOT.glob(pattern)
        # They run with the newer C and C++ libraries of their own root.
        linking = f"-Wl,--allow-shlib-undefined,--disable-new-dtags,-rpath,{library.parent}"
        output_of(_CXX, code, library, linking, "-o", folder / name)
    return {name: folder / name for name in _LIBRARIES}


def _check(results: Sequence[Any], wanted: Sequence[Any], tolerance: float) -> None:
    for result, truth in zip(results, wanted, strict=True):
        error = np.abs(result.ravel().astype(float) - truth.ravel()).max()
        if not error <= tolerance:
            raise ValueError(f"its result is off by {error:.3g}")
