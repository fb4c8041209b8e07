"""``poolkit pool``."""

from typing import Annotated, Any

from typer import Option

import poolkit as pk
from poolkit.cli import jobs, methods, options
from poolkit.cli.files import values, writing
from poolkit.cli.files.raster import Raster
from poolkit.cli.reducing import Method, reduced
from poolkit.core import checks
from poolkit.core.errors import BadValueError
from poolkit.ops.pooling import blocks, geometry, problem

_NORMS = ("l2", "lp")
_OPS = (*blocks.STATISTICS, "avg", *_NORMS)


@jobs.command
def pool(
    job: jobs.Job,
    target: options.Output,
    op: Annotated[
        str | None, Option(help=f"{', '.join(_OPS)}. The default is max, or mode for classes.")
    ] = None,
    kernel: options.Window = "2",
    stride: options.Stride = None,
    padding: options.Padding = "0",
    dilation: Annotated[str, Option(help="The distance between a window's cells.")] = "1",
    ceil_mode: Annotated[bool, Option("--ceil-mode", help="Keep a last window that overhangs.")] = False,
    count_include_pad: Annotated[bool | None, Option(help="Count padding in an average's divisor.")] = None,
    border: Annotated[str | None, Option(help="What padding holds: reflect, replicate or constant.")] = None,
    output_size: Annotated[str | None, Option(help="Pool to this size, in place of a window.")] = None,
    norm_type: Annotated[float | None, Option(help="The power of --op lp.")] = None,
    edge: Annotated[str | None, Option(help="keep a short last block, as by default, or trim it.")] = None,
    dtype: options.Floats = None,
    convention: options.Convention = "torch",
) -> None:
    """Pool an image, a raster or a volume of any size."""
    op = op and checks.choice("--op", op, _OPS).replace("avg", "mean")
    window = options.window(kernel, stride, padding) | {"dilation": options.integers("dilation", dilation)}
    in_blocks = _is_tiling(window) and not (op in _NORMS or output_size or border)
    if (op == "lp") != (norm_type is not None):
        raise BadValueError("--op lp and --norm-type go together")
    if output_size and (kernel != "2" or not _is_tiling(window)):
        raise BadValueError("--output-size takes no kernel, stride or padding")
    if edge and not in_blocks:
        raise BadValueError("--edge is for blocks, which have no stride, padding, dilation or norm")
    shared: dict[str, Any] = {"convention": convention, "device": job.device}
    given = {"border": border, "count_include_pad": count_include_pad, "norm_type": norm_type}
    given = {name: value for name, value in given.items() if value is not None}

    def work(raster: Raster, op: str) -> writing.Outputs:
        if op == "mean" and raster.depth == 1 and not raster.place:  # A scan shrinks to shades of grey.
            raster = values.at_full_depth(raster)
        if output_size:
            wanted = options.integers("output-size", output_size)
            raster, sizes = jobs.pooled_axes(raster, "output-size", wanted)
            axes = {i: geometry.adaptive_axis(raster.shape[i], size) for i, size in sizes.items()}
            method = methods.pooling(axes, op, output_size=(*sizes.values(),), **shared)
        elif in_blocks:
            raster, block = jobs.block_of(raster, window["kernel_size"])
            method = methods.blocks(block, edge=edge or "keep", **shared)
        else:
            raster, method = _sliding(raster, op, window | {"ceil_mode": ceil_mode}, given, shared)
        floats = "float32" if op in _NORMS and raster.data.dtype.kind != "f" else None
        return {target: reduced(raster, method, op, options.floats(dtype or floats, op))}

    job.run(job.read([target]), op, work, default="max")


def _sliding(
    raster: Raster, op: str, window: dict[str, Any], given: dict[str, Any], shared: dict[str, Any]
) -> tuple[Raster, Method]:
    raster, sizes = jobs.pooled_axes(raster, "kernel", window["kernel_size"])
    window |= {name: jobs.spatial(raster, window[name]) for name in ("kernel_size", "stride", "dilation")}
    info = pk.PoolingInfo("max", **window, border=given.get("border"), rank=len(sizes))
    sides = [raster.shape[i] for i in sizes]
    planes = pk.TensorInfo((1, 1, *sides), "uint8", "NC" + "DHW"[-len(sizes) :])
    axes = dict(zip(sizes, problem.resolve(planes, None, info).axes, strict=True))
    if op not in _NORMS and max(info.dilation) == 1 and not any(given.values()):
        return raster, methods.windows(jobs.block_of(raster, window["kernel_size"])[1], axes, **shared)
    if op == "mean" and "border" not in given:
        given = {"count_include_pad": False} | given
    return raster, methods.pooling(axes, op, **window, **given, **shared)


def _is_tiling(window: dict[str, Any]) -> bool:
    """The windows lie side by side."""
    kernel, stride, padding = window["kernel_size"], window["stride"], window["padding"]
    is_unpadded = padding == "valid" or {*padding} == {0}
    return is_unpadded and {*window["dilation"]} == {1} and (kernel == stride or len({*kernel, *stride}) == 1)
