"""From CUDA text to machine code, through ``cuda.core``, which is imported only if the cache has no entry."""

import os
from functools import cache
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

    def make() -> bytes:
        from cuda.bindings import nvrtc
        from cuda.core import Program, ProgramOptions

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
        # NVRTC has a cache of its own since 12.9. What it returns goes into ours, so it must be fresh.
        fresh = {"no_cache": True} if nvrtc.nvrtcVersion()[1:] >= (12, 9) else {}
        return bytes(Program(source, "c++", ProgramOptions(**options, **fresh)).compile("cubin").code)

    options = {"arch": f"sm_{capability}", "fma": False, "disable_warnings": True}
    try:
        return cached(repr((version(), options, source)).encode(), make)
    except DeviceError:
        raise
    except Exception as error:  # NVRTC's own error, with its log, or a missing NVRTC library.
        raise DeviceError(f"NVRTC failed: {error}") from error
