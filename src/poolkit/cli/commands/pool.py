"""``poolkit pool``."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from poolkit.cli import jobs, methods, options
from poolkit.cli.files import writing
from poolkit.cli.reducing import Method, reduced
from poolkit.core import checks
from poolkit.core.errors import BadValueError

_WINDOW_OPS = ("max", "min", "avg", "l2", "lp")
_BLOCK_OPS = ("mean", "sum", "mode", "median")


def pool(
    source: options.Input,
    target: Annotated[Path, typer.Argument(metavar="OUT", help="Its extension sets the format.")],
    op: Annotated[
        str,
        typer.Option(help="max, min, avg, l2 or lp; mean, sum, mode or median of blocks, short ones too."),
    ] = "max",
    kernel: Annotated[str, typer.Option(help="3; 3x5 as height and width; or 2,4,4 with depth first.")] = "2",
    stride: options.Stride = None,
    padding: options.Padding = "0",
    dilation: Annotated[str, typer.Option(help="The distance between a window's cells.")] = "1",
    ceil_mode: Annotated[
        bool, typer.Option("--ceil-mode", help="Keep a last window that overhangs.")
    ] = False,
    count_include_pad: Annotated[
        bool | None, typer.Option(help="Whether padding counts in an average's divisor.")
    ] = None,
    border: Annotated[
        str | None, typer.Option(help="What padding holds: reflect, replicate or constant.")
    ] = None,
    output_size: Annotated[str | None, typer.Option(help="Pool to this size, in place of a window.")] = None,
    norm_type: Annotated[float | None, typer.Option(help="The power of --op lp.")] = None,
    edge: Annotated[str | None, typer.Option(help="keep or trim a short last block.")] = None,
    dtype: Annotated[
        str | None, typer.Option(help="float32 or float64, for means that are not rounded.")
    ] = None,
    convention: options.Convention = "torch",
    nodata: options.NoData = None,
    compression: options.Compression = None,
    layout: options.Layout = None,
    device: options.Device = "cpu",
    scheduler: options.Scheduler = None,
    force: options.Force = False,
) -> None:
    """Pool an image, a raster or a volume of any size."""
    checks.choice("--op", op, (*_WINDOW_OPS, *_BLOCK_OPS))
    window = options.window(kernel, stride, padding) | {"dilation": options.integers("dilation", dilation)}
    is_norm = op in ("l2", "lp")
    in_blocks = _is_tiling(window) and not (is_norm or output_size or border)
    if (op == "lp") != (norm_type is not None):
        raise BadValueError("--op lp and --norm-type go together")
    if output_size and (op not in ("max", "avg", "mean") or kernel != "2" or edge or not _is_tiling(window)):
        raise BadValueError(
            "--output-size takes --op max, avg or mean, and no kernel, stride, padding or edge"
        )
    if not (in_blocks or output_size) and (op in _BLOCK_OPS or edge):
        culprit = "--edge" if edge else f"--op {op}"
        raise BadValueError(f"{culprit} is for blocks, which have no stride, padding, dilation or norm")
    result_type = np.dtype(checks.choice("--dtype", dtype, ("float32", "float64"))) if dtype else None
    keeps_edge = ceil_mode or op in _BLOCK_OPS or nodata not in (None, "none")
    op = op.replace("avg", "mean")

    writing.check_target(target, force, source)
    raster = jobs.compressed(jobs.read(source, op, layout, nodata, scheduler), compression, target)
    shared: dict[str, Any] = {"convention": convention, "device": device}
    method: Method
    if in_blocks:
        raster, block = jobs.block_of(raster, window["kernel_size"])
        method = methods.blocks(
            block, op, result_type, edge=edge or ("keep" if keeps_edge else "trim"), **shared
        )
    elif output_size:
        sizes = options.integers("output-size", output_size)
        raster, axes = jobs.pooled_axes(raster, "output-size", sizes)
        method = methods.adaptive(raster, axes, op, result_type, sizes, **shared)
    else:
        window |= {name: jobs.spatial(raster, window[name]) for name in ("kernel_size", "stride", "dilation")}
        raster, axes = jobs.pooled_axes(raster, "kernel", window["kernel_size"])
        if is_norm and raster.data.dtype.kind != "f":
            result_type = result_type or np.dtype(np.float32)
        given = {"border": border, "count_include_pad": count_include_pad, "norm_type": norm_type}
        window |= {name: value for name, value in given.items() if value is not None}
        method = methods.sliding(raster, axes, op, result_type, **window, ceil_mode=ceil_mode, **shared)
    jobs.run(raster, lambda given: {target: reduced(given, method)}, scheduler)


def _is_tiling(window: dict[str, Any]) -> bool:
    """The windows lie side by side."""
    kernel, stride, padding = window["kernel_size"], window["stride"], window["padding"]
    is_unpadded = padding == "valid" or {*padding} == {0}
    return is_unpadded and {*window["dilation"]} == {1} and (kernel == stride or len({*kernel, *stride}) == 1)
