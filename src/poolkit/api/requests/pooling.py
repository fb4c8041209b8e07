"""The requests of pooling."""

from typing import Any, NamedTuple

from poolkit.api.prepare import Given
from poolkit.api.ranks import layout_of
from poolkit.core.errors import BadTypeError
from poolkit.core.tensor import spatial_rank
from poolkit.ops.pooling.info import PoolingInfo
from poolkit.ops.pooling.problem import Pooling, PoolingBackward, resolve

_SAVED = {"max": ("indices",), "avg": (), "l2": ("y", "x")}


class Sliding(NamedTuple):
    op: str
    kernel_size: Any
    stride: Any = None
    padding: Any = 0
    dilation: Any = 1
    ceil_mode: Any = False
    count_include_pad: Any = None
    return_indices: Any = False
    layout: Any = None
    quant: Any = None
    out_quant: Any = None
    convention: Any = "torch"
    border: Any = None

    @property
    def names(self) -> tuple[str, ...]:
        return ("x",)

    @property
    def backward(self) -> tuple[type[PoolingBackward], tuple[str, ...]]:
        return PoolingBackward, _SAVED[self.op]

    def resolve(self, given: Given) -> Pooling:
        if self.kernel_size is None:
            raise BadTypeError(
                "kernel_size=None must be an integer or a tuple; the adaptive functions pool globally"
            )
        return _resolve(given, **self._asdict())


class Adaptive(NamedTuple):
    op: str
    output_size: Any
    return_indices: Any = False
    layout: Any = None
    quant: Any = None
    out_quant: Any = None
    convention: Any = "torch"

    @property
    def names(self) -> tuple[str, ...]:
        return ("x",)

    @property
    def backward(self) -> tuple[type[PoolingBackward], tuple[str, ...]]:
        return PoolingBackward, _SAVED[self.op]

    def resolve(self, given: Given) -> Pooling:
        if self.output_size is None:
            raise BadTypeError("output_size=None must be an integer or a tuple of them")
        return _resolve(given, **self._asdict())


def _resolve(given: Given, layout: Any, quant: Any, **options: Any) -> Pooling:
    layout = layout_of(given, layout)
    info = PoolingInfo(**options, rank=spatial_rank(layout))
    indices = given.output(1, layout) if info.return_indices else None
    return resolve(given.input(0, layout, quant), given.output(0, layout), info, indices)
