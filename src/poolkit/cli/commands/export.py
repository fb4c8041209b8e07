"""``poolkit export``."""

from pathlib import Path
from typing import Annotated

import typer

import poolkit as pk
from poolkit.cli import layers, options
from poolkit.core.errors import BadValueError
from poolkit.cpu.export import files, header, targets


def export(
    name: Annotated[str, typer.Argument(help="Of the C function, and of NAME.o and NAME.h.")],
    shape: layers.Shape,
    folder: Annotated[Path, typer.Option(help="Where the two files go.")] = Path(),
    target: Annotated[
        str | None, typer.Option(help=f"{', '.join(targets.TRIPLES)}. The default is this machine.")
    ] = None,
    cpu: Annotated[str | None, typer.Option(help="Such as cortex-a53, neoverse-n1 or x86-64-v3.")] = None,
    op: layers.Op = "max",
    dtype: str = "float32",
    layout: layers.Layout = None,
    scale: Annotated[float | None, typer.Option(help="Of quantised input and output.")] = None,
    zero_point: int = 0,
    kernel: options.Kernel = "3",
    stride: options.Stride = None,
    padding: options.Padding = "0",
    ceil_mode: bool = False,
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
    if scale is None and zero_point:
        raise BadValueError(f"--zero-point {zero_point} needs --scale")
    quant = None if scale is None else pk.Quantization(scale, zero_point)
    src = pk.TensorInfo(options.integers("shape", shape), dtype, layout, quant)
    window = options.window(kernel, stride, padding) | {
        "ceil_mode": ceil_mode,
        "count_include_pad": count_include_pad,
    }
    sampling = {"sampling_ratio": sampling_ratio, "aligned": aligned}
    layer = layers.Layer(op, src, window, output_size, boxes, convention, spatial_scale, sampling, size)
    print(*files.export(layer.problem(), folder, name, target, cpu), sep="\n")
