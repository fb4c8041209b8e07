"""What several commands take."""

import re
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import numpy as np
import typer

from poolkit.core import checks
from poolkit.core.errors import BadValueError

Output: TypeAlias = Annotated[Path, typer.Argument(metavar="OUT", help="Its extension sets the format.")]
Force: TypeAlias = Annotated[bool, typer.Option("--force", help="Replace an output that exists.")]
Floats: TypeAlias = Annotated[str | None, typer.Option(help="float32 or float64, for results not rounded.")]
Window: TypeAlias = Annotated[str, typer.Option(help="3; 3x5 as height and width; 2,4,4 with depth first.")]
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


def floats(dtype: str | None, op: str) -> Any:
    """The type of a result, if it is not the usual one. Classes keep theirs, and a count needs no 64 bits."""
    name = dtype and checks.choice("--dtype", dtype, ("float32", "float64"))
    name = {"mode": None, "count": name or "int32"}.get(op, name)
    return name and np.dtype(name)


def window(kernel: str, stride: str | None, padding: str) -> dict[str, Any]:
    """The keywords of a pooling function."""
    return {
        "kernel_size": integers("kernel", kernel),
        "stride": integers("stride", stride or kernel),
        "padding": padding if padding[:1].isalpha() else integers("padding", padding),
    }
