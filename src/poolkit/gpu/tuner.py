"""The search for the fastest knobs of one problem on one device."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from poolkit.core import dtypes
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import DeviceError
from poolkit.gpu.executable import GpuExecutable
from poolkit.gpu.operators import OPERATORS
from poolkit.gpu.runtime.device import Device
from poolkit.gpu.transfers import densely, download, upload
from poolkit.ops.problem import Problem

_PASSES = 2
_SAMPLES = 3
_LAUNCHES = 5
_CLEAR_GAIN = 0.98  # A smaller gain may be noise.


@dataclass(frozen=True)
class Outcome:
    knobs: Mapping[str, int]
    seconds: float
    default_seconds: float
    rejected: int
    """The candidates that failed to run or gave a wrong output."""


def candidates(problem: Problem) -> int:
    """How often `tune` reports progress."""
    return _PASSES * sum(map(len, OPERATORS[type(problem)].search.values()))


class _Bench:
    """A problem's data on the device. A candidate is timed only if its output is right."""

    def __init__(
        self, problem: Problem, device: Device, inputs: Sequence[NDArray], expected: Sequence[NDArray]
    ) -> None:
        self._problem, self._device, self._expected = densely(problem), device, expected
        self._inputs = [upload(device, *pair) for pair in zip(inputs, self._problem.inputs, strict=True)]
        self._seconds: dict[str, float] = {}

    def seconds(self, knobs: Mapping[str, int]) -> float:
        """Infinite for a wrong output. Knobs that come to the same launches share one measurement."""
        executable = GpuExecutable(self._problem, self._device, knobs=knobs)
        key = repr(executable.steps)
        if key not in self._seconds:
            self._seconds[key] = self._measure(executable)
        return self._seconds[key]

    def _measure(self, executable: GpuExecutable) -> float:
        device, tensors = self._device, self._problem.outputs
        # Every bit starts out wrong, so that an element that is never written shows.
        spoiled = [np.invert(y.view(f"u{y.itemsize}")) for y in self._expected]
        outputs = [upload(device, *pair) for pair in zip(spoiled, tensors, strict=True)]
        executable.launch_on([*self._inputs, *outputs])
        for memory, tensor, wanted in zip(outputs, tensors, self._expected, strict=True):
            if not self._agrees(download(device, memory, tensor), wanted):
                return np.inf

        def burst() -> None:
            for _ in range(_LAUNCHES):
                executable.launch_on([*self._inputs, *outputs])

        return min(device.time(burst) for _ in range(_SAMPLES)) / _LAUNCHES

    def _agrees(self, result: NDArray, wanted: NDArray) -> bool:
        bits = f"u{wanted.itemsize}"
        differs = result.view(bits) != wanted.view(bits)
        if not dtypes.is_float(wanted.dtype):
            return not differs.any()
        tolerance = max(4 * 2.0 ** -dtypes.mantissa_bits(wanted.dtype), 1e-5)
        found, right = (y[differs].astype(np.float32) for y in (result, wanted))
        return np.allclose(found, right, tolerance, tolerance, equal_nan=True)


def tune(
    problem: Problem,
    device: Device,
    inputs: Sequence[NDArray],
    expected: Sequence[NDArray],
    advance: Callable[[], object] = lambda: None,
) -> Outcome:
    """Try each value of one knob at a time, from the defaults, and keep every clear gain."""
    bench = _Bench(problem, device, inputs, expected)
    best: dict[str, int] = {}
    fastest = default = bench.seconds(best)
    rejected = 0
    for _ in range(_PASSES):
        for knob, values in OPERATORS[type(problem)].search.items():
            for value in values:
                try:
                    seconds = bench.seconds(best | {knob: value})
                except DeviceError:  # Such as a work-group too large for this kernel's registers.
                    seconds = np.inf
                rejected += seconds == np.inf
                if seconds < fastest * _CLEAR_GAIN:
                    best, fastest = best | {knob: value}, seconds
                advance()
    if fastest == np.inf:
        raise DeviceError(
            f"{device.traits.name} gave a wrong output for every candidate of {problem.config_id}"
        )
    return Outcome(best, fastest, default, rejected)
