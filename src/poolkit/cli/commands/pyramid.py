"""``poolkit pyramid``."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from poolkit.cli import jobs, methods, options
from poolkit.cli.files import formats, writing
from poolkit.cli.files.raster import Raster
from poolkit.cli.overviews import overviews
from poolkit.cli.reducing import reduced
from poolkit.core import checks
from poolkit.core.errors import BadValueError

_COARSEST_SIDE = 512


def pyramid(
    source: options.Input,
    target: Annotated[
        Path,
        typer.Argument(metavar="OUT", help="A .tif is a cloud-optimised GeoTIFF; or .ome.zarr, or .ome.tif."),
    ],
    op: Annotated[
        str | None,
        typer.Option(help="mean, max, min, mode or median. The default is mean, and mode for classes."),
    ] = None,
    levels: Annotated[
        int | None,
        typer.Option(min=1, help="How many, besides the input. The default ends within 512 x 512."),
    ] = None,
    kernel: Annotated[
        str, typer.Option(help="From one level to the next: 2, or 2,2,2 to reduce Z too.")
    ] = "2",
    convention: options.Convention = "torch",
    image: options.Image = None,
    nodata: options.NoData = None,
    compression: options.Compression = None,
    layout: options.Layout = None,
    device: options.Device = "cpu",
    scheduler: options.Scheduler = None,
    force: options.Force = False,
) -> None:
    """Write a raster or a volume with all its coarser levels, from one read."""
    if op is not None:
        checks.choice("--op", op, ("mean", "max", "min", "mode", "median"))
    sizes = options.integers("kernel", kernel)
    files = jobs.Files(source, [target], image, layout, nodata, compression, force, scheduler)
    finest, block = jobs.block_of(files.read(is_pyramid=True), sizes)
    most = _levels_to(1, finest, block, "ZYX")
    if (levels or 1) > most:
        raise BadValueError(
            f"--levels {levels or 1} is too many: --kernel {kernel} shrinks {finest.shape} {most} times"
        )
    count = levels or max(_levels_to(_COARSEST_SIDE, finest, block, "YX"), 1)
    settings = {"convention": convention, "device": device}

    def job(raster: Raster, op: str) -> writing.Outputs:
        raster, block = jobs.block_of(raster, sizes)
        if formats.format_of(target) == "tiff.writing":
            return {target: overviews(raster, block, op, count, **settings)}
        return {target: [raster, *reduced(raster, methods.pyramid(block, op, count, **settings))]}

    files.run(finest, op, job, default="mean")


def _levels_to(side: int, raster: Raster, block: Sequence[int], kinds: str) -> int:
    """How many it takes until none of those axes that shrinks is longer than ``side``."""
    shrinking = [
        (length, size)
        for kind, length, size in zip(raster.kinds, raster.shape, block, strict=True)
        if kind in kinds and size > 1
    ]
    count = 0
    while any(length > side * size**count for length, size in shrinking):
        count += 1
    return count
