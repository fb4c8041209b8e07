"""Choosing a back end, and listing the devices."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from poolkit.core.arrays import HOST, Place
from poolkit.core.device import parse_device
from poolkit.core.errors import BadValueError, PoolkitError
from poolkit.core.executable import Executable
from poolkit.cpu.codegen.target import host_target
from poolkit.cpu.executable import executable_for
from poolkit.cpu.runtime.threads import get_num_threads
from poolkit.ops.executable import ReferenceExecutable
from poolkit.ops.problem import Problem


@dataclass(frozen=True)
class DeviceInfo:
    """A device that can be used. ``name`` is what ``device=`` takes."""

    name: str
    description: str


def build(
    problem: Problem, device: Any, context: Any = None, any_size: bool = False, **hints: Any
) -> Executable:
    """With ``any_size``, a GPU's kernels serve other sizes too, as the CPU's always do."""
    backend, number = parse_device(device)
    hints = {name: hint for name, hint in hints.items() if hint is not None}
    if backend in ("cpu", "reference"):
        if context is not None or hints:
            raise BadValueError(
                f"{next(iter(hints), 'context')} applies to GPU devices, not to device={device!r}"
            )
        # With nothing to compute, there is nothing to compile.
        return (
            executable_for(problem) if backend == "cpu" and problem.dst.size else ReferenceExecutable(problem)
        )

    from poolkit.gpu.executable import GpuExecutable
    from poolkit.gpu.runtime import open_device

    gpu = open_device(backend, number, context)
    return (
        GpuExecutable(problem, gpu, any_size=any_size, **hints)
        if problem.dst.size
        else ReferenceExecutable(problem)
    )


def build_at(problem: Problem, place: Place, any_size: bool = False) -> Executable:
    """For the device that holds the arrays."""
    if place.backend == "opencl":
        return build(problem, "opencl", place.handle, any_size)
    return build(problem, "cpu" if place == HOST else f"cuda:{place.handle}", None, any_size)


def compile_ahead(problems: Callable[[], Iterable[Problem]], place: Place, any_size: bool) -> None:
    """Starts on the kernels of calls that are soon to come. CUDA's compiler can run beside the program."""
    if place.backend == "cuda":
        from poolkit.gpu import executable, runtime

        executable.compile_ahead(problems, runtime.open_device("cuda", place.handle), any_size)


def is_device(place: Place, number: int) -> bool:
    """Whether arrays at a GPU place are on the device with this number."""
    from poolkit.gpu.runtime import open_device

    return open_device(place.backend, number).holds(place)


def survey() -> tuple[list[DeviceInfo], dict[str, str]]:
    """The usable devices, and for each back end without one, why not and how to get it."""
    from poolkit.gpu.runtime import device_names

    found, missing = [], {}
    try:
        target = host_target()
        found.append(DeviceInfo("cpu", f"{target.model}, {target.name}, {get_num_threads()} threads"))
    except PoolkitError as error:
        missing["cpu"] = str(error)
    for backend in ("opencl", "cuda"):
        try:
            found += [DeviceInfo(f"{backend}:{i}", name) for i, name in enumerate(device_names(backend))]
        except PoolkitError as error:
            missing[backend] = str(error)
    return [*found, DeviceInfo("reference", "plain NumPy")], missing


def devices() -> list[DeviceInfo]:
    """The devices that can be used here. This loads the GPU drivers.

    >>> devices()[0].name
    'cpu'
    """
    return survey()[0]
