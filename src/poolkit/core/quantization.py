"""Asymmetric 8-bit quantisation."""

from dataclasses import dataclass

from poolkit.core import checks, dtypes, sizes
from poolkit.core.errors import BadTypeError, BadValueError


@dataclass(frozen=True)
class Quantization:
    """A stored integer ``q`` stands for ``scale * (q - zero_point)``. The scale is kept as a float32.

    >>> Quantization(0.5, 128)
    Quantization(scale=0.5, zero_point=128)
    """

    scale: float
    zero_point: int = 0

    def __post_init__(self) -> None:
        checks.normalise(
            self,
            scale=checks.positive_float32("scale", self.scale),
            zero_point=checks.integer("zero_point", self.zero_point, -128, 255),
        )


def check_quantization(name: str, quant: Quantization | None, dtype: dtypes.DType) -> None:
    if quant is None:
        return
    checks.instance(name, quant, Quantization)
    if dtype.name not in dtypes.QUANTISED:
        raise BadTypeError(f"{name}={quant} applies to uint8 and int8 data, not to {dtype.name}")
    low, high = dtypes.integer_range(dtype)
    if not low <= quant.zero_point <= high:
        raise BadValueError(f"{name} has zero_point={quant.zero_point}; {dtype.name} holds {low} to {high}")


@dataclass(frozen=True)
class Rescale:
    """How stored input values relate to stored output values. Plain integers have scale 1 and zero 0."""

    zero_in: int
    zero_out: int
    ratio: float
    """``scale_in / scale_out``, divided in float32."""

    @classmethod
    def between(cls, src: Quantization | None, dst: Quantization | None) -> "Rescale":
        src, dst = src or Quantization(1), dst or Quantization(1)
        if not 2.0**-40 <= src.scale / dst.scale <= 2.0**40:
            raise BadValueError(
                f"out_quant has scale={dst.scale}; it must be within a factor of 2**40 of the "
                f"input's scale={src.scale}"
            )
        return cls(src.zero_point, dst.zero_point, sizes.float32(src.scale / dst.scale))

    @property
    def changes(self) -> bool:
        return (self.ratio != 1) | (self.zero_in != self.zero_out)
