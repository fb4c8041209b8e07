"""Gradient magnitude and phase: parameters, validation and output types."""

from dataclasses import dataclass, replace
from typing import Any

from poolkit.core import checks, dtypes
from poolkit.core.convention import Convention, as_convention
from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.core.tensor import TensorInfo, dense_like, memory_order
from poolkit.core.window import Window
from poolkit.ops.problem import Problem, match_output

GRADIENT_TYPES = ("int16", "int32", *dtypes.FLOATS)


@dataclass(frozen=True)
class MagnitudePhaseInfo:
    """The parameters of `magnitude_phase`.

    >>> MagnitudePhaseInfo(norm="l1", outputs="magnitude").signed
    True

    Attributes:
        outputs: ``"both"``, ``"magnitude"`` or ``"phase"``.
        convention: Under ``"acl"`` an unsigned phase of integers can be 180, which is otherwise 0.
    """

    norm: str = "l2"
    signed: bool = True
    outputs: str = "both"
    convention: Convention | str = "torch"

    def __post_init__(self) -> None:
        checks.choice("norm", self.norm, ("l1", "l2"))
        checks.choice("outputs", self.outputs, ("both", "magnitude", "phase"))
        checks.normalise(self, signed=checks.flag("signed", self.signed))
        checks.normalise(self, convention=as_convention(self.convention))

    def __setstate__(self, state: dict[str, Any]) -> None:
        restore_description(self, state)

    @property
    def name(self) -> str:
        """The outputs and their variants, as in the name of a kernel."""
        magnitude, phase = f"magnitude_{self.norm}", f"phase_{'signed' if self.signed else 'unsigned'}"
        return {"magnitude": magnitude, "phase": phase}.get(self.outputs, f"{magnitude}_{phase}")


def restore_description(info: object, state: dict[str, Any]) -> None:
    """Unpickle. Version 0.1 stored no convention, and its unsigned phase reached 180."""
    implied = Convention(phase_reaches_180=not state["signed"])
    checks.normalise(info, **{"convention": implied} | state)


def wraps_at_180(info: MagnitudePhaseInfo) -> bool:
    """Whether an integer phase of 180 degrees is stored as 0."""
    return not (info.signed or as_convention(info.convention).phase_reaches_180)


@dataclass(frozen=True)
class Loop:
    """One axis of an element-wise traversal, with a stride in bytes for each tensor."""

    count: int
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Polar(Problem):
    """The outputs are the magnitude, the phase, or both in that order."""

    info: MagnitudePhaseInfo

    operator = "polar"
    input_names = ("gx", "gy")
    images = 0

    @property
    def settings(self) -> str:
        return self.info.name

    def traverse(self, region: Window, in_place: bool = False) -> tuple[list[int], list[Loop]]:
        """Each tensor's offset to a window, and the fewest loops that cover it, outermost first.

        ``in_place`` gives a loop for each axis, and so looks at no size or stride.
        """
        tensors = self.inputs + self.outputs
        offsets = [sum(r[0] * s for r, s in zip(region.ranges, t.strides, strict=True)) for t in tensors]
        axes = [*map(Loop, region.shape, zip(*(t.strides for t in tensors), strict=True))]
        if in_place:
            return offsets, axes
        loops: list[Loop] = []
        for axis in memory_order(self.dst):
            loop = axes[axis]
            if loop.count == 1:
                continue
            if loops and loops[-1].strides == tuple(s * loop.count for s in loop.strides):
                loop = replace(loop, count=loop.count * loops.pop().count)
            loops.append(loop)
        return offsets, loops or [Loop(1, tuple(t.dtype.itemsize for t in tensors))]


def resolve(
    gx: TensorInfo,
    gy: TensorInfo,
    magnitude: TensorInfo | None,
    phase: TensorInfo | None,
    info: MagnitudePhaseInfo,
) -> Polar:
    checks.instance("info", info, MagnitudePhaseInfo)
    dtypes.require("gx", checks.instance("gx", gx, TensorInfo).dtype, GRADIENT_TYPES)
    if checks.instance("gy", gy, TensorInfo).dtype != gx.dtype:
        raise BadTypeError(f"gy has dtype {gy.dtype.name}; it must match gx, which is {gx.dtype.name}")
    if gy.shape != gx.shape:
        raise BadValueError(f"gy has shape {gy.shape}; it must match gx, which has shape {gx.shape}")
    phase_type = gx.dtype if dtypes.is_float(gx.dtype) else "uint8"
    outputs = []
    for name, given, dtype in (("magnitude", magnitude, gx.dtype), ("phase", phase, phase_type)):
        if info.outputs in ("both", name):
            outputs.append(match_output(name, given, dense_like(gx, dtype)))
        elif given is not None:
            raise BadValueError(f"{name} is described, but info has outputs={info.outputs!r}")
    return Polar((gx, gy), tuple(outputs), info)
