"""The ways in which the commands gather cells: blocks, pyramids, windows and boxes."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from inspect import signature
from typing import Any

import numpy as np

import poolkit as pk
from poolkit.cli.arrays import Array, each_chunk, exactly, masked
from poolkit.cli.batch import Batch
from poolkit.cli.files import values
from poolkit.cli.files.axes import Sampling
from poolkit.cli.files.raster import Raster
from poolkit.cli.reducing import Method
from poolkit.core import checks, dtypes
from poolkit.core.dtypes import DType
from poolkit.core.errors import BadValueError
from poolkit.ops.pooling import geometry
from poolkit.ops.pooling.problem import POOLING_TYPES


class Blocks(Method):
    """``reduce(x, op, nodata=...)`` is one of the library's, which skip cells by themselves."""

    def __init__(
        self,
        reduce: Callable[..., list[Array]],
        op: str,
        samplings: Sequence[Mapping[int, Sampling]],
        dtype: DType | None = None,
    ) -> None:
        self._reduce, self.op, self.samplings, self.dtype = reduce, op, samplings, dtype
        self._own = partial(reduce, op=op, **({"dtype": dtype} if dtype else {}))

    def apply(self, x: Array, nodata: float | None = None) -> list[Array]:
        return self._own(x, nodata=nodata)

    def totals(self, x: Array) -> list[Array]:
        return self._reduce(x, op="sum")

    def covered(self, valid: Array) -> list[Array]:
        return self._reduce(valid, op="max")

    def skipping(self, x: Array, valid: Array, nodata: float | None) -> list[Array]:
        return [each_chunk(np.ma.getdata, level) for level in self._own(masked(x, valid), nodata=nodata)]


def blocks(block: Sequence[int], op: str, dtype: DType | None, **options: Any) -> Blocks:
    """``block`` has an entry for each axis."""

    def reduce(x: Array, **settings: Any) -> list[Array]:
        return [pk.block_reduce(x, tuple(block), **settings, **options)]

    return Blocks(reduce, op, [dict(enumerate(map(Sampling, block)))], dtype)


def pyramid(block: Sequence[int], op: str, levels: int, **options: Any) -> Blocks:
    reduce = partial(pk.pyramid, levels=levels, block_size=tuple(block), **options)
    samplings = [
        {axis: Sampling(size**level) for axis, size in enumerate(block)} for level in range(1, levels + 1)
    ]
    return Blocks(reduce, op, samplings)


class Gathering(Method):
    """Windows or boxes: ``gather(x, op)`` takes only some types, and skips nothing by itself."""

    def __init__(
        self,
        gather: Callable[[Array, str], Array],
        op: str,
        sampling: Mapping[int, Sampling],
        types: Sequence[str],
        device: str,
        dtype: DType | None = None,
    ) -> None:
        self._gather, self.op, self.samplings, self._types, self.dtype = gather, op, [sampling], types, dtype
        self._widest = np.float64 if device.startswith(("cpu", "reference")) else np.float32

    def apply(self, x: Array, nodata: float | None = None) -> list[Array]:
        if nodata is not None:
            valid = each_chunk(partial(values.is_data, nodata), x, bool)
            return self.filled(self.skipping(x, valid, nodata), valid, nodata)
        x = x.astype(self.dtype) if self.dtype else x
        if x.dtype.name in self._types:
            return [self._gather(x, self.op)]
        return [np.rint(self._gather(exactly(x), self.op)).astype(x.dtype)]

    def skipping(self, x: Array, valid: Array, nodata: float | None) -> list[Array]:
        if self.op == "mean":
            return self.weighted(x, valid, nodata)
        low, high = (-np.inf, np.inf) if x.dtype.kind == "f" else dtypes.integer_range(x.dtype)
        return self.apply(np.where(valid, x, x.dtype.type({"max": low, "min": high}.get(self.op, 0))))

    def totals(self, x: Array) -> list[Array]:
        return [self._gather(x.astype(self._widest), "mean")]

    def covered(self, valid: Array) -> list[Array]:
        if self.op == "max":
            return [self._gather(valid.astype(np.uint8), "max") > 0]
        return [total > 0 for total in self.totals(valid)]


def sliding(raster: Raster, axes: Sequence[int], op: str, dtype: DType | None, **window: Any) -> Gathering:
    """``window`` is the keywords of the pooling function."""
    batch, rank = Batch(raster.kinds, tuple(axes)), len(axes)

    def function(op: str) -> Callable[..., Array]:
        found = getattr(pk, f"{op.replace('mean', 'avg')}_pool{rank}d", None)
        if found is None:
            raise BadValueError(f"--op {op} takes a kernel of height and width; --op lp takes a depth too")
        return found  # type: ignore[no-any-return]

    def keywords(op: str) -> dict[str, Any]:
        return {name: value for name, value in window.items() if name in signature(function(op)).parameters}

    if unknown := sorted({*window} - {*keywords(op)}):
        raise BadValueError(f"--{unknown[0].replace('_', '-')} does not go with --op {op}")

    def gather(x: Array, op: str) -> Array:
        return batch.unfold(function(op)(batch.fold(x), **keywords(op), layout=batch.layout), x)

    padding, sampling = geometry.as_padding(window["padding"], rank), {}
    sides = (checks.per_axis(name, window[name], 1, rank) for name in ("kernel_size", "stride", "dilation"))
    for number, (axis, size, stride, dilation) in enumerate(zip(axes, *sides, strict=True)):
        extent = (size - 1) * dilation + 1
        before, _ = geometry.axis_padding(padding, number, raster.shape[axis], extent, stride)
        sampling[axis] = Sampling(stride, (extent - stride) / 2 - before)  # A cell is at its window's centre.
    return Gathering(gather, op, sampling, POOLING_TYPES, window["device"], dtype)


def adaptive(
    raster: Raster, axes: Sequence[int], op: str, dtype: DType | None, sizes: Sequence[int], **options: Any
) -> Gathering:
    batch, sizes = Batch(raster.kinds, tuple(axes)), checks.per_axis("--output-size", sizes, 1, len(axes))

    def gather(x: Array, op: str) -> Array:
        function = getattr(pk, f"adaptive_{op.replace('mean', 'avg')}_pool{len(axes)}d")
        return batch.unfold(function(batch.fold(x), sizes, **options, layout=batch.layout), x)

    sampling = {axis: Sampling(raster.shape[axis] / size) for axis, size in zip(axes, sizes, strict=True)}
    return Gathering(gather, op, sampling, POOLING_TYPES, options["device"], dtype)
