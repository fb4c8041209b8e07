"""``poolkit pool``."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from poolkit.cli import jobs, methods, options
from poolkit.cli.files import values, writing
from poolkit.cli.files.raster import Raster
from poolkit.cli.reducing import Method, reduced
from poolkit.core import checks
from poolkit.core.errors import BadValueError

_WINDOW_OPS = ("max", "min", "avg", "l2", "lp")
_BLOCK_OPS = ("mean", "sum", "mode", "median")


def pool(
    source: options.Input,
    target: Annotated[Path, typer.Argument(metavar="OUT", help="Its extension sets the format.")],
    op: Annotated[
        str | None,
        typer.Option(
            help="max, min, avg, l2 or lp; mean, sum, mode or median of blocks. "
            "The default is max, and mode for classes."
        ),
    ] = None,
    kernel: Annotated[str, typer.Option(help="3; 3x5 as height and width; or 2,4,4 with depth first.")] = "2",
    stride: options.Stride = None,
    padding: options.Padding = "0",
    dilation: Annotated[str, typer.Option(help="The distance between a window's cells.")] = "1",
    ceil_mode: Annotated[
        bool, typer.Option("--ceil-mode", help="Keep a last window that overhangs.")
    ] = False,
    count_include_pad: Annotated[
        bool | None,
        typer.Option(help="Whether padding counts in an average's divisor. By default it does not."),
    ] = None,
    border: Annotated[
        str | None, typer.Option(help="What padding holds: reflect, replicate or constant.")
    ] = None,
    output_size: Annotated[str | None, typer.Option(help="Pool to this size, in place of a window.")] = None,
    norm_type: Annotated[float | None, typer.Option(help="The power of --op lp.")] = None,
    edge: Annotated[
        str | None, typer.Option(help="keep a short last block, which is the default, or trim it.")
    ] = None,
    dtype: Annotated[
        str | None, typer.Option(help="float32 or float64, for means that are not rounded.")
    ] = None,
    convention: options.Convention = "torch",
    image: options.Image = None,
    nodata: options.NoData = None,
    compression: options.Compression = None,
    layout: options.Layout = None,
    device: options.Device = "cpu",
    scheduler: options.Scheduler = None,
    force: options.Force = False,
) -> None:
    """Pool an image, a raster or a volume of any size."""
    if op is not None:
        checks.choice("--op", op, (*_WINDOW_OPS, *_BLOCK_OPS))
    window = options.window(kernel, stride, padding) | {"dilation": options.integers("dilation", dilation)}
    is_norm = op in ("l2", "lp")
    in_blocks = _is_tiling(window) and not (is_norm or output_size or border)
    if (op == "lp") != (norm_type is not None):
        raise BadValueError("--op lp and --norm-type go together")
    if output_size and (
        op not in (None, "max", "avg", "mean") or kernel != "2" or edge or not _is_tiling(window)
    ):
        raise BadValueError(
            "--output-size takes --op max, avg or mean, and no kernel, stride, padding or edge"
        )
    if not (in_blocks or output_size) and (op in _BLOCK_OPS or edge):
        culprit = "--edge" if edge else f"--op {op}"
        raise BadValueError(f"{culprit} is for blocks, which have no stride, padding, dilation or norm")
    result_type = np.dtype(checks.choice("--dtype", dtype, ("float32", "float64"))) if dtype else None
    shared: dict[str, Any] = {"convention": convention, "device": device}

    def job(raster: Raster, op: str) -> writing.Outputs:
        method: Method
        if op == "mean" and raster.depth == 1 and not raster.place:  # A scan shrinks to shades of grey.
            raster = values.at_full_depth(raster)
        if in_blocks:
            raster, block = jobs.block_of(raster, window["kernel_size"])
            method = methods.blocks(
                block, op, None if op == "mode" else result_type, edge=edge or "keep", **shared
            )
        elif op == "mode":
            raise BadValueError(
                "classes and labels take the mode, which is for blocks; drop the stride, padding and "
                "--output-size, or pass another --op, and --image 0 to leave an image's labels out"
            )
        elif output_size:
            sizes = options.integers("output-size", output_size)
            raster, axes = jobs.pooled_axes(raster, "output-size", sizes)
            method = methods.adaptive(raster, axes, op, result_type, sizes, **shared)
        else:
            own: dict[str, Any] = {
                name: jobs.spatial(raster, window[name]) for name in ("kernel_size", "stride", "dilation")
            }
            raster, axes = jobs.pooled_axes(raster, "kernel", own["kernel_size"])
            floats = np.dtype(np.float32) if is_norm and raster.data.dtype.kind != "f" else None
            counts_padding = bool(count_include_pad) if op == "mean" and not border else count_include_pad
            given = {"border": border, "count_include_pad": counts_padding, "norm_type": norm_type}
            own |= {name: value for name, value in given.items() if value is not None}
            own = window | own | shared
            method = methods.sliding(raster, axes, op, result_type or floats, **own, ceil_mode=ceil_mode)
        return {target: reduced(raster, method)}

    files = jobs.Files(source, [target], image, layout, nodata, compression, force, scheduler)
    raster = files.read()
    if op is None and not in_blocks and not raster.is_classes:
        op = "max"
    files.run(raster, op and op.replace("avg", "mean"), job, default="max")


def _is_tiling(window: dict[str, Any]) -> bool:
    """The windows lie side by side."""
    kernel, stride, padding = window["kernel_size"], window["stride"], window["padding"]
    is_unpadded = padding == "valid" or {*padding} == {0}
    return is_unpadded and {*window["dilation"]} == {1} and (kernel == stride or len({*kernel, *stride}) == 1)
