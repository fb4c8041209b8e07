"""What all operators have in common."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

from poolkit.core import checks
from poolkit.core.dtypes import NDArray, short_name
from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.core.quantization import Quantization, check_quantization
from poolkit.core.tensor import TensorInfo, is_channels_last, may_overlap_itself, sides_of, sizes_of


@dataclass(frozen=True)
class Problem:
    """A validated operator with all its tensors described: all that a back end needs but the data."""

    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    options: Any = field(default=None, kw_only=True, compare=False, repr=False)
    """What `resolve` was given besides tensors, unless an ``info`` holds it. An export resolves it anew."""

    operator: ClassVar[str]
    """The start of `config_id`."""
    input_names: ClassVar[tuple[str, ...]] = ("x",)
    images: ClassVar[int] = 1
    """How many of the first inputs have a layout that matters."""
    checked_input: ClassVar[int | None] = None
    """The input, if any, whose values can be invalid."""

    @property
    def src(self) -> TensorInfo:
        return self.inputs[0]

    @property
    def dst(self) -> TensorInfo:
        return self.outputs[0]

    @property
    def border(self) -> tuple[int, ...]:
        """How far windows reach before and after each spatial axis of the input."""
        return 0, 0, 0, 0

    @property
    def failure(self) -> str:
        """The error to raise if a kernel flags a result that it cannot store. Empty if there is none."""
        return ""

    @property
    def settings(self) -> str:
        """The operator's own part of `config_id`."""
        return ""

    @property
    def config_id(self) -> str:
        """Names what bears on speed. Tuning files hold it, so its form must not change."""
        shape, order = self.src.shape, ""
        if self.images:
            shape = (*sizes_of(self.src)[:2], *sides_of(self.src))
            order = "nhwc" if is_channels_last(self.src) else "nchw"
        parts = (self.operator, self.settings, short_name(self.src.dtype), order, "x".join(map(str, shape)))
        return "_".join(part for part in parts if part)

    def check_values(self, values: NDArray) -> None:
        """Raise for the first invalid entry of the checked input."""


def output_quantization(
    src: TensorInfo, dst: TensorInfo | None, requested: Quantization | None
) -> Quantization | None:
    described = None if dst is None else checks.instance("dst", dst, TensorInfo).quant
    check_quantization("out_quant", requested, src.dtype)
    if described and requested and described != requested:
        raise BadValueError(f"out_quant={requested} contradicts the output's own {described}")
    quant = described or requested
    if quant and not src.quant:
        raise BadValueError(f"out_quant={quant} needs the input's quant too")
    return quant or src.quant


def match_output(name: str, given: TensorInfo | None, inferred: TensorInfo) -> TensorInfo:
    """The inferred output, with the strides of the caller's own description if there is one."""
    if given is None:
        return inferred
    checks.instance(name, given, TensorInfo)
    if given.dtype != inferred.dtype:
        raise BadTypeError(f"{name} has dtype {given.dtype.name}; the result is {inferred.dtype.name}")
    if given.shape != inferred.shape:
        raise BadValueError(f"{name} has shape {given.shape}; the result has shape {inferred.shape}")
    if given.layout not in (None, inferred.layout):
        raise BadValueError(f"{name} has layout {given.layout}; the result has layout {inferred.layout}")
    if may_overlap_itself(given):
        raise BadValueError(f"{name} has strides {given.strides}; its elements must not share memory")
    return TensorInfo(given.shape, given.dtype, given.layout, inferred.quant, given.strides)
