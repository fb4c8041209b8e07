"""``poolkit export``."""

import inspect
from pathlib import Path
from typing import Annotated

import typer

import poolkit as pk
from poolkit.cli import layers, options
from poolkit.core.errors import BadValueError
from poolkit.cpu.export import files, header, targets


def export(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="Of the C function, and of NAME.o and NAME.h.")],
    shape: layers.Shape,
    folder: Annotated[Path, typer.Option(help="Where the two files go.")] = Path(),
    target: Annotated[
        str | None, typer.Option(help=f"{', '.join(targets.SYSTEMS)}. The default is this machine's.")
    ] = None,
    cpu: Annotated[
        str | None,
        typer.Option(help="Such as cortex-a53, cortex-m55, x86-64-v3 or native. The default runs on any."),
    ] = None,
    dynamic: Annotated[
        bool, typer.Option("--dynamic", help="Take sizes, strides and quantisation at run time.")
    ] = False,
    op: layers.Op = "max",
    dtype: str = "float32",
    layout: layers.Layout = None,
    scale: Annotated[float | None, typer.Option(help="Of a quantised input.")] = None,
    zero_point: int = 0,
    out_scale: Annotated[float | None, typer.Option(help="The default is the input's.")] = None,
    out_zero_point: Annotated[int | None, typer.Option(help="The default is the input's.")] = None,
    kernel: Annotated[str | None, typer.Option(help="The window: 3, or 3x5 as height and width.")] = None,
    stride: options.Stride = None,
    padding: options.Padding = "0",
    dilation: str = "1",
    ceil_mode: bool = False,
    border: Annotated[str | None, typer.Option(help="What the padding holds, such as reflect.")] = None,
    clamp: Annotated[
        str | None, typer.Option(help="Real bounds on the result, such as 0,6 or 0,inf.")
    ] = None,
    norm_type: Annotated[float | None, typer.Option(help="The p of --op lp.")] = None,
    count_include_pad: Annotated[
        bool | None, typer.Option("--count-include-pad/--no-count-include-pad", help="For an average.")
    ] = None,
    output_size: layers.OutputSize = None,
    boxes: layers.Boxes = 1,
    spatial_scale: Annotated[float, typer.Option(help="From a box's coordinates to the map's.")] = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    size: Annotated[int, typer.Option(help="Of a gradient's filter: 3, 5 or 7.")] = 3,
    convention: options.Convention = "torch",
    force: options.Force = False,
) -> None:
    """Compile one layer to an object file and a C header, for a program with no Python behind it."""
    for path in (folder / f"{header.checked_name(name)}.{suffix}" for suffix in "oh"):
        if path.exists() and not force:
            raise BadValueError(f"{path} exists; pass --force to replace it")
    _refuse_unused(context, op)
    quant, out_quant = _quantisation(scale, zero_point, out_scale, out_zero_point)
    src = pk.TensorInfo(options.integers("shape", shape), dtype, layout, quant)
    if kernel is None and (stride or padding != "0"):
        raise BadValueError("--stride and --padding need --kernel")
    window = (options.window(kernel, stride, padding) if kernel else {}) | {
        "dilation": options.integers("dilation", dilation),
        "ceil_mode": ceil_mode,
        "count_include_pad": count_include_pad,
        "border": border,
        "clamp": None if clamp is None else _bounds(clamp),
        "norm_type": norm_type,
    }
    sampling = {"sampling_ratio": sampling_ratio, "aligned": aligned}
    layer = layers.Layer(
        op, src, window, output_size, boxes, convention, spatial_scale, sampling, size, out_quant
    )
    print(*files.export(layer.problem(), folder, name, target, cpu, dynamic), sep="\n")


def _refuse_unused(context: typer.Context, op: str) -> None:
    """An option that was ignored would leave another layer than the one that was meant."""
    for name, parameter in inspect.signature(export).parameters.items():
        takers = layers.TAKEN_BY.get(name)
        if takers and op not in takers and context.params[name] != parameter.default:
            raise BadValueError(
                f"--{name.replace('_', '-')} is for {', '.join(takers)}, and not for --op {op}"
            )


def _bounds(text: str) -> tuple[float, float]:
    try:
        low, high = map(float, text.split(","))
    except ValueError:
        raise BadValueError(f"--clamp {text!r} must be two numbers, such as 0,6 or 0,inf") from None
    return low, high


def _quantisation(
    scale: float | None, zero_point: int, out_scale: float | None, out_zero_point: int | None
) -> tuple[pk.Quantization | None, pk.Quantization | None]:
    """Of the input and of the output."""
    if scale is None:
        if zero_point or out_scale is not None or out_zero_point is not None:
            raise BadValueError("each of --zero-point, --out-scale and --out-zero-point needs --scale")
        return None, None
    return pk.Quantization(scale, zero_point), pk.Quantization(
        scale if out_scale is None else out_scale, zero_point if out_zero_point is None else out_zero_point
    )
