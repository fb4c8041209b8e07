"""The gradients of images, each channel alone, and the magnitude and phase of gradients of any rank."""

from typing import Any

from poolkit.api.call import call_as
from poolkit.api.requests.edges import Filter, ToPolar
from poolkit.core.convention import Convention


def gradient(
    image: Any,
    *,
    operator: str = "sobel",
    size: int = 3,
    border: str = "reflect",
    norm: str = "l2",
    signed: bool = True,
    layout: str | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
) -> Any:
    """`magnitude_phase` of `sobel`, in one pass.

    >>> gradient(np.array([[0, 0, 9, 9]], np.uint8))
    (array([[ 0, 36, 36,  0]], dtype=int16), array([[0, 0, 0, 0]], dtype=uint8))
    """
    options = "polar", operator, size, border, layout, convention, norm, signed
    return call_as(Filter, options, (image,), device, out)


def sobel(
    image: Any,
    *,
    operator: str = "sobel",
    size: int = 3,
    border: str = "reflect",
    layout: str | None = None,
    convention: Convention | str = "torch",
    device: str | None = None,
    out: Any = None,
) -> Any:
    """The gradients gx and gy, equal to OpenCV's ``Sobel`` or ``Scharr``, in a type that cannot overflow.

    ``border`` is ``"reflect"``, ``"symmetric"``, ``"replicate"``, ``"wrap"`` or ``"constant"`` zero.

    >>> sobel(np.array([[0, 0, 9, 9]], np.uint8))[0]
    array([[ 0, 36, 36,  0]], dtype=int16)
    """
    options = "components", operator, size, border, layout, convention
    return call_as(Filter, options, (image,), device, out)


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
    options = "magnitude", norm, True, layout, convention
    return call_as(ToPolar, options, (gx, gy), device, out)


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

    Integers give uint8: 256 steps a turn to nearest, or if unsigned whole degrees from 0 to 179, truncated.
    Under ``convention="acl"`` a gradient that points straight left has 180 in place of 0.
    Floats give radians in [0, 2π), or if unsigned in [0, π).

    >>> phase(np.array([7, 0], np.int16), np.array([7, -1], np.int16))
    array([ 32, 192], dtype=uint8)
    """
    options = "phase", "l2", signed, layout, convention
    return call_as(ToPolar, options, (gx, gy), device, out)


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
    options = "both", norm, signed, layout, convention
    return call_as(ToPolar, options, (gx, gy), device, out)
