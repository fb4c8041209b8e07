"""``poolkit gradient``."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

import poolkit as pk
from poolkit.cli import jobs, tiles
from poolkit.cli.arrays import as_batch, each_chunk, is_lazy
from poolkit.cli.files import formats, values, writing
from poolkit.cli.files.axes import plain
from poolkit.cli.files.parts import LARGEST_PIECE_BYTES
from poolkit.cli.files.raster import Raster
from poolkit.core import checks
from poolkit.core.errors import BadValueError
from poolkit.ops.pooling.geometry import Axis


@jobs.command
def gradient(
    job: jobs.Job,
    target: Annotated[Path, Argument(metavar="OUT", help="The magnitude; as PNG or JPEG, a picture.")],
    phase: Annotated[Path | None, Option(help="A file for the phase.")] = None,
    operator: Annotated[str, Option(help="sobel or scharr.")] = "sobel",
    size: Annotated[int, Option(help="3, 5 or 7.")] = 3,
    border: Annotated[str, Option(help="reflect, replicate or constant.")] = "reflect",
    norm: Annotated[str, Option(help="l2 or l1.")] = "l2",
    signed: Annotated[bool, Option("--signed/--unsigned", help="A whole turn, or half.")] = True,
) -> None:
    """Find the gradient of each channel. A picture has hue for the phase and brightness for the magnitude."""
    checks.choice("--border", border, ("reflect", "symmetric", "replicate", "constant"))
    settings: dict[str, Any] = {"operator": operator, "size": size, "border": border, "norm": norm}
    function: Any = partial(pk.gradient, **settings, signed=signed, layout="NCHW", device=job.device)

    def tile(plane: Sequence[int], spans: Sequence[tiles.Span], x: Any) -> list[Any]:
        results = as_batch(function, x, plane)
        if x.dtype.kind == "f" and (holes := np.isnan(x)).any():  # The operator gives some cells no weight.
            sides = [size if i in plane else 1 for i in range(x.ndim)]
            results = [np.where(pk.window_reduce(holes, sides, "max"), np.float32("nan"), y) for y in results]
        return [y[*(span.place(span.results) for span in spans)] for y in results]

    def work(raster: Raster, _: str) -> writing.Outputs:
        x, plane = raster.data, [*map(raster.kinds.index, "YX")]
        if x.dtype.name not in ("uint8", "uint16") or raster.has_holes:
            x = each_chunk(partial(values.as_floats, raster.skipped, math.nan, dtype=np.float32), x)
        types = [y.dtype for y in function(np.zeros((1, 1, 8, 8), x.dtype))]
        axes = {i: Axis(x.shape[i], x.shape[i], size, 1, 1, size // 2, size // 2) for i in plane}
        raster = replace(raster, nodata=math.nan if raster.has_holes else None)
        results = tiles.mapped(partial(tile, plane), x, axes, types)
        strength, angle = (values.derived(raster, y) for y in results)
        strength = replace(strength, channels=tuple(replace(own, tags={}) for own in raster.channels))
        if formats.format_of(target) == "picture":
            strength = _picture(target, strength, angle, signed)
        return {target: [strength]} | ({phase: [angle]} if phase else {})

    job.run(job.read([target, *filter(None, [phase])]).without_alpha(), "gradient", work, pools=False)


def _picture(target: Path, strength: Raster, angle: Raster, signed: bool) -> Raster:
    from poolkit.cli import pictures

    if len(strength.axes) > 3 or 8 * strength.data.size > LARGEST_PIECE_BYTES:
        raise BadValueError(f"{target} cannot show shape {strength.shape}; use .tif or .npy")
    strength, angle = strength.ordered("YX"), angle.ordered("YX")
    draw = partial(pictures.of_gradient, layout="CHW"[-len(strength.axes) :], signed=signed)
    if is_lazy(strength.data):
        import dask
        import dask.array as da

        drawn = dask.delayed(draw)(strength.data, angle.data)
        data = da.from_delayed(drawn, (*angle.shape[-2:], 3), np.uint8)
    else:
        data = draw(strength.data, angle.data)
    return Raster(data, (*strength.axes[-2:], *plain("S")), place=strength.place, colours="rgb")
