"""From CUDA text to machine code, through NVIDIA's bindings. Those are imported only on a miss in the cache.

``cuda.core`` would make this one call, but takes longer to import than most kernels take to compile.
"""

import os
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

from poolkit.core.cache import cached
from poolkit.core.errors import DeviceError

#: Where NVRTC is looked for, if no Python package has it.
_SEARCH_PATHS = "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH", "LD_LIBRARY_PATH"


def dialect(capability: int) -> dict[str, int]:
    return {"PTX": capability, "EXACT_DIVISION": 1}


def packages_folder() -> Path:
    """The folder that ``cuda.core`` is installed in."""
    spec = find_spec("cuda.core")
    if not (spec and spec.origin):
        raise ModuleNotFoundError("No module named 'cuda.core'")
    return Path(spec.origin).parents[2]


@cache
def version() -> str:
    """Loading NVRTC takes long, so it is asked again only after a package or a search path has changed."""

    def ask() -> bytes:
        from cuda.bindings import nvrtc

        return "{1}.{2}".format(*nvrtc.nvrtcVersion()).encode()

    folder = packages_folder()
    setup = "NVRTC", str(folder), folder.stat().st_mtime_ns, [*map(os.environ.get, _SEARCH_PATHS)]
    return cached(repr(setup).encode(), ask).decode()


def compile_source(source: str, capability: int) -> bytes:
    """Machine code for a compute capability. This needs no GPU."""

    options = f"--gpu-architecture=sm_{capability}", "--fmad=false", "--disable-warnings"
    try:
        return cached(
            repr((version(), options, source)).encode(), partial(_made, source, capability, options)
        )
    except DeviceError:
        raise
    except Exception as error:  # The NVRTC library is missing, or cannot be loaded.
        raise DeviceError(f"NVRTC failed: {error}") from error


def _made(source: str, capability: int, options: tuple[str, ...]) -> bytes:
    from cuda.bindings import nvrtc

    if capability not in (known := nvrtc.nvrtcGetSupportedArchs()[1]):
        advice = (
            "install poolkit[cuda12] in place of poolkit[cuda]"
            if capability < min(known)
            else "upgrade NVRTC"
        )
        raise DeviceError(
            f"NVRTC {version()} compiles for compute capabilities {min(known) / 10} to "
            f"{max(known) / 10}, and this GPU has {capability / 10}; {advice}, or use device='opencl'"
        )
    if nvrtc.nvrtcVersion()[1:] >= (12, 9):
        # The result goes into our cache, so it must not come from NVRTC's own. No kernel needs its headers.
        options += "--no-cache", "--minimal"
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"poolkit.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [*map(str.encode, options)])
        failed = status != nvrtc.nvrtcResult.NVRTC_SUCCESS
        output = "ProgramLog" if failed else "CUBIN"
        text = bytearray(getattr(nvrtc, f"nvrtcGet{output}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{output}")(program, text)
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    if failed:
        raise DeviceError(f"NVRTC failed with {status.name}: {text[:-1].decode(errors='replace')}")
    return bytes(text)
