"""The image gradient functions. They take uint8, uint16 and float32, and treat each channel alone."""

from typing import Any

from poolkit.core.convention import Convention, as_convention
from poolkit.functional.dispatch import Given, Operator, call
from poolkit.ops import gradient as meaning
from poolkit.ops.problem import Problem


def _resolve(given: Given, layout: Any, convention: Any, *options: Any) -> Problem:
    as_convention(convention)
    outputs = given.output(0, layout), given.output(1, layout)
    return meaning.resolve(given.input(0, layout), *outputs, meaning.GradientInfo(*options))


_GRADIENT = Operator(("image",), _resolve)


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
    return call(
        _GRADIENT,
        (image,),
        device,
        out,
        True,
        layout,
        convention,
        operator,
        size,
        border,
        norm,
        signed,
        "polar",
    )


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

    ``border`` is ``"reflect"`` about the edge pixel, ``"replicate"`` it, or ``"constant"`` zero.

    >>> sobel(np.array([[0, 0, 9, 9]], np.uint8))[0]
    array([[ 0, 36, 36,  0]], dtype=int16)
    """
    return call(
        _GRADIENT,
        (image,),
        device,
        out,
        True,
        layout,
        convention,
        operator,
        size,
        border,
        "l2",
        True,
        "components",
    )
