"""What several commands take."""

import re
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer

from poolkit.core.errors import BadValueError

COMPRESSIONS = ("none", "deflate", "lzw", "zstd", "jpeg", "blosc")

Input: TypeAlias = Annotated[
    Path, typer.Argument(metavar="IN", help="A map, a TIFF, a picture, or a NetCDF, Zarr or .npy file.")
]
Image: TypeAlias = Annotated[
    str | None, typer.Option(help="Which of the file's images or variables: its name, or its number from 0.")
]
Force: TypeAlias = Annotated[bool, typer.Option("--force", help="Replace an output that exists.")]
Layout: TypeAlias = Annotated[
    str | None, typer.Option(help="The input's axes, such as HWC, CHW or TZYX, if the file does not say.")
]
Scheduler: TypeAlias = Annotated[
    str | None, typer.Option(help="The address of a Dask cluster that sees the files.")
]
NoData: TypeAlias = Annotated[
    str | None, typer.Option(help="A value to skip, nan, or none. The default is the file's own.")
]
Compression: TypeAlias = Annotated[
    str | None, typer.Option(help=f"{', '.join(COMPRESSIONS)}. The default is the input's.")
]
Convention: TypeAlias = Annotated[str, typer.Option(help="Whose arithmetic: torch, onnx, tflite or acl.")]
Device: TypeAlias = Annotated[
    str, typer.Option(help="cpu, opencl, cuda or reference; see 'poolkit devices'.")
]
Kernel: TypeAlias = Annotated[str, typer.Option(help="The window: 3, or 3x5 as height and width.")]
Stride: TypeAlias = Annotated[str | None, typer.Option(help="The default is the window.")]
Padding: TypeAlias = Annotated[str, typer.Option(help="1, 1x2, top,bottom,left,right, or 'same'.")]


def integers(name: str, text: str) -> tuple[int, ...]:
    """Numbers written as ``3``, ``3x5`` or ``3,5``."""
    if not re.fullmatch(r"[0-9]{1,12}([x,][0-9]{1,12})*", text):
        raise BadValueError(f"--{name} {text!r} must be whole numbers, such as 3 or 3x5")
    return tuple(map(int, re.split("[x,]", text)))


def window(kernel: str, stride: str | None, padding: str) -> dict[str, Any]:
    """The keywords of a pooling function."""
    return {
        "kernel_size": integers("kernel", kernel),
        "stride": integers("stride", stride or kernel),
        "padding": padding if padding[:1].isalpha() else integers("padding", padding),
    }
