"""The magnitude and phase functions. They work element by element, on arrays of any rank."""

from typing import Any

from poolkit.core.convention import Convention, as_convention
from poolkit.functional.dispatch import Given, Operator, call
from poolkit.ops import polar
from poolkit.ops.problem import Problem


def _resolve(given: Given, layout: Any, convention: Any, norm: Any, signed: Any, outputs: str) -> Problem:
    # Neither changes the result, but a wrong one is still refused.
    given.input(0, layout)
    as_convention(convention)
    targets = (None, given.output(0)) if outputs == "phase" else (given.output(0), given.output(1))
    return polar.resolve(
        given.input(0), given.input(1), *targets, polar.MagnitudePhaseInfo(norm, signed, outputs)
    )


_POLAR = Operator(("gx", "gy"), _resolve)


def magnitude(
    gx: Any,
    gy: Any,
    *,
    norm: str = "l2",
    layout: str | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
) -> Any:
    """The ``"l2"`` or ``"l1"`` length of each gradient, in its type. Integers round exactly and saturate.

    >>> magnitude(np.array([3, -32768], np.int16), np.array([4, 1], np.int16))
    array([    5, 32767], dtype=int16)
    """
    return call(_POLAR, (gx, gy), device, out, True, layout, convention, norm, True, "magnitude")


def phase(
    gx: Any,
    gy: Any,
    *,
    signed: bool = True,
    layout: str | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
) -> Any:
    """The direction of each gradient.

    Integers give uint8: 256 steps a turn to nearest, or if unsigned whole degrees from 0 to 180, truncated.
    Floats give radians in [0, 2π), or if unsigned in [0, π).

    >>> phase(np.array([7, 0], np.int16), np.array([7, -1], np.int16))
    array([ 32, 192], dtype=uint8)
    """
    return call(_POLAR, (gx, gy), device, out, True, layout, convention, "l2", signed, "phase")


def magnitude_phase(
    gx: Any,
    gy: Any,
    *,
    norm: str = "l2",
    signed: bool = True,
    layout: str | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
) -> Any:
    """`magnitude` and `phase` in one pass.

    >>> magnitude_phase(np.array([0], np.int16), np.array([9], np.int16))
    (array([9], dtype=int16), array([64], dtype=uint8))
    """
    return call(_POLAR, (gx, gy), device, out, True, layout, convention, norm, signed, "both")
