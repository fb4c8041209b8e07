"""Pooling behind a prologue: a batch norm and an activation, either of which may be absent.

The prologue of a cell is ``activation((x - mean) * scale + shift)``, rounded to the type of ``x``. Its
gradient is ``scale * term + slant * (x - mean) + level``, where the term is the activation's slope times
what the pool's backward pass routes to the cell. All the other numbers belong to the cell's channel.

Tensors have the channels second in their shapes, and are dense in one of the two memory orders.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from poolkit.core import dtypes
from poolkit.core.errors import BadValueError
from poolkit.core.tensor import TensorInfo, is_channels_last, sizes_of
from poolkit.ops.backward import dense
from poolkit.ops.chains.activations import Activation
from poolkit.ops.pooling.problem import MAX_TAPS, Pooling, PoolingBackward
from poolkit.ops.problem import Problem

#: The rows of a norm's table, which has a column for each channel. The residue is what rounding took from
#: the mean, and the inverse is that of the standard deviation. A batch's own variance is the unbiased one.
TABLE = ("mean", "scale", "shift", "residue", "inverse", "variance")
#: The rows of a backward pass's second result. The first two are the gradients of the norm's parameters.
SUMS = ("weight", "bias", "slant", "level")
#: For each kind of norm, the vectors that it takes. A ``"batch"`` norm measures its own mean and variance.
VECTORS = {None: (), "batch": ("weight", "bias"), "given": ("weight", "bias", "mean", "variance")}


@dataclass(frozen=True)
class Chained(Problem):
    """What both passes have in common. The first input is ``x``."""

    operands: tuple[str, ...]
    """The names of the inputs, and then of the outputs."""
    norm: str | None
    activation: Activation

    images = 0

    @property
    def channels(self) -> int:
        return self.src.shape[1]

    @property
    def plane(self) -> int:
        """The cells of one channel of one image."""
        return math.prod(self.src.shape[2:])

    @property
    def cells(self) -> int:
        """Those of one channel of the whole batch."""
        return self.src.shape[0] * self.plane

    @property
    def channels_last(self) -> bool:
        return is_channels_last(self.src)


@dataclass(frozen=True)
class Chain(Chained):
    """From ``x`` and the norm's `VECTORS` to the pool's results and the norm's table."""

    pooling: Pooling
    eps: float

    operator = "chain"


@dataclass(frozen=True)
class ChainBackward(Chained):
    """From ``x``, the table and the inputs of ``routing`` to the gradient of ``x``, and perhaps `SUMS`."""

    routing: PoolingBackward

    operator = "chain_backward"


def per_channel(x: TensorInfo, rows: Sequence[str]) -> TensorInfo:
    """A table with these rows, in the type that the arithmetic is in."""
    return TensorInfo((len(rows), x.shape[1]), "float64" if x.dtype.itemsize == 8 else "float32")


def require_features(x: TensorInfo) -> None:
    dtypes.require("x", x.dtype, dtypes.FLOATS)
    if x.strides != dense(x, x.dtype, is_channels_last(x)).strides:
        raise BadValueError(f"x has strides {x.strides}; it must be contiguous or channels-last")
    if math.prod(sizes_of(x).spatial) > MAX_TAPS:
        raise BadValueError(f"x has shape {x.shape}; a plane must have under 2**31 cells")


def require_like(name: str, given: TensorInfo, model: TensorInfo) -> TensorInfo:
    if (given.shape, given.dtype, given.strides) != (model.shape, model.dtype, model.strides):
        raise BadValueError(
            f"{name} is {given.dtype.name} of shape {given.shape}; "
            f"it must be dense {model.dtype.name} of shape {model.shape}"
        )
    return given


def resolve(
    pooling: Pooling, vectors: Sequence[TensorInfo], norm: str | None, activation: Activation, eps: float
) -> Chain:
    """The vectors all have the type of ``x``, or all that of the table."""
    x = pooling.src
    require_features(x)
    table = per_channel(x, TABLE)
    for name, vector in zip(VECTORS[norm], vectors, strict=True):
        dtype = x.dtype if vectors[0].dtype == x.dtype else table.dtype
        require_like(name, vector, TensorInfo(x.shape[1:2], dtype))
    outputs = dict(zip(("dst", "idx"), pooling.outputs, strict=False)) | ({"table": table} if norm else {})
    operands = "src", *VECTORS[norm], *outputs
    chain = Chain((x, *vectors), (*outputs.values(),), operands, norm, activation, pooling, eps)
    if norm == "batch" and chain.cells == 1:
        raise BadValueError(f"x has shape {x.shape}; in training a batch norm needs two cells in a channel")
    return chain


def resolve_backward(
    routing: PoolingBackward, table: TensorInfo | None, norm: str | None, activation: Activation, sums: bool
) -> ChainBackward:
    x = routing.dst
    inputs = {"src": x} | dict(zip(("grad", "idx"), routing.inputs, strict=False))
    if table:
        inputs["table"] = require_like("table", table, per_channel(x, TABLE))
    outputs = {"dst": x} | ({"sums": per_channel(x, SUMS)} if sums else {})
    return ChainBackward(
        (*inputs.values(),), (*outputs.values(),), (*inputs, *outputs), norm, activation, routing
    )
