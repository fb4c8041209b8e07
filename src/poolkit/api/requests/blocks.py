"""The requests of block reduction and of sliding statistics."""

from typing import Any, NamedTuple, TypeAlias

from poolkit.api.prepare import Given
from poolkit.api.ranks import has_channels_last
from poolkit.core import checks
from poolkit.core.tensor import TensorInfo
from poolkit.ops.pooling import blocks, filters
from poolkit.ops.pooling.problem import Pooling


class Blocks(NamedTuple):
    block_size: Any
    op: Any
    nodata: Any = None
    edge: Any = "keep"
    dtype: Any = None
    layout: Any = None
    quant: Any = None
    out_quant: Any = None
    convention: Any = "torch"
    min_count: Any = 1
    ddof: Any = 0
    masked: bool = False
    levels: int | None = None
    """For a pyramid, of which the other fields describe the first level."""
    fill: Any = None
    """What a block without data gives, if that is not ``nodata``."""

    @property
    def names(self) -> tuple[str, ...]:
        return ("x", "mask") if self.masked else ("x",)

    def of_its_result(self) -> "Blocks":
        """The same reduction of what this one gives, whose holes may have another mark."""
        return self if self.fill is None else self._replace(nodata=self.fill)

    def sides(self, given: Given) -> tuple[int, ...]:
        return _sides(self, "block_size", given)

    def resolve(self, given: Given) -> Pooling:
        options = self.op, self.nodata, self.edge, self.dtype, self.convention, self.fill, self.min_count
        problem = blocks.resolve(*_tensors(self, given), self.sides(given), *options, self.ddof)
        return _quantised(self, given, problem)


class Windows(NamedTuple):
    size: Any
    op: Any
    nodata: Any = None
    border: Any = None
    align: Any = "center"
    dtype: Any = None
    layout: Any = None
    quant: Any = None
    out_quant: Any = None
    convention: Any = "torch"
    min_count: Any = 1
    ddof: Any = 0
    masked: bool = False
    fill: Any = None
    """What a window without data gives, if that is not ``nodata``."""
    pads: Any = None
    """For a tile of a larger array: how far the windows reach before and after each of its axes."""

    @property
    def names(self) -> tuple[str, ...]:
        return ("x", "mask") if self.masked else ("x",)

    def sides(self, given: Given) -> tuple[int, ...]:
        return _sides(self, "size", given)

    def resolve(self, given: Given) -> Pooling:
        inputs, dst = _tensors(self, given)
        options = self.sides(given), self.border, self.align, statistic_of(self), self.pads
        return _quantised(self, given, filters.resolve(inputs, dst, *options))


#: The first field of either is the size of its windows.
Reducing: TypeAlias = Blocks | Windows


def statistic_of(request: Reducing) -> blocks.Statistic:
    return blocks.Statistic._make(getattr(request, name) for name in blocks.Statistic._fields)


def with_sides(request: Reducing, sides: tuple[int, ...]) -> Any:
    return type(request)(sides, *request[1:])


def _sides(request: Reducing, name: str, given: Given) -> tuple[int, ...]:
    """One for each axis of the first input."""
    size = request[0]
    rank = len(given.inputs[0].shape)
    if request.layout is None and len(checks.sequence(size) or ()) != rank:
        choice = "pass a layout, such as 'HWC' or 'CHW', or a size for each axis"
        if has_channels_last(given, 2, request.convention, "x", choice):
            return *blocks.block_shape(size, rank - 1, None, name), 1
    return blocks.block_shape(size, rank, request.layout, name)


def _tensors(request: Reducing, given: Given) -> tuple[tuple[TensorInfo, ...], TensorInfo | None]:
    inputs = tuple(given.input(number, request.layout) for number in range(len(given.inputs)))
    return inputs, given.output(0, request.layout)


def _quantised(request: Reducing, given: Given, problem: Pooling) -> Pooling:
    if request.quant is None and request.out_quant is None:
        return problem
    src = given.input(0, request.layout, request.quant)
    return blocks.as_image_pooling(problem, src, given.output(0, request.layout), request.out_quant)
