"""``poolkit pyramid``."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from poolkit.cli import jobs, methods, options
from poolkit.cli.files import formats, writing
from poolkit.cli.files.raster import Raster
from poolkit.cli.overviews import overviews
from poolkit.cli.reducing import reduced
from poolkit.core import checks
from poolkit.core.errors import BadValueError

_OPS = ("mean", "max", "min", "mode", "median")
_COARSEST_SIDE = 512


@jobs.command
def pyramid(
    job: jobs.Job,
    target: Annotated[Path, Argument(metavar="OUT", help="A cloud-optimised .tif, .ome.zarr or .ome.tif.")],
    op: Annotated[str | None, Option(help=f"{', '.join(_OPS)}; else mean, or mode for classes.")] = None,
    levels: Annotated[int | None, Option(min=1, help="How many to add; else down to 512 x 512.")] = None,
    kernel: Annotated[str, Option(help="From one level to the next: 2, or 2,2,2 to reduce Z too.")] = "2",
    convention: options.Convention = "torch",
) -> None:
    """Write a raster or a volume with all its coarser levels, from one read."""
    op = op and checks.choice("--op", op, _OPS)
    sizes = options.integers("kernel", kernel)
    finest, block = jobs.block_of(job.read([target], is_pyramid=True), sizes)
    most = _levels_to(1, finest, block, "ZYX")
    if (levels or 1) > most:
        raise BadValueError(
            f"--levels {levels or 1} is too many: --kernel {kernel} shrinks {finest.shape} {most} times"
        )
    count = levels or max(_levels_to(_COARSEST_SIDE, finest, block, "YX"), 1)
    settings = {"convention": convention, "device": job.device}

    def work(raster: Raster, op: str) -> writing.Outputs:
        raster, block = jobs.block_of(raster, sizes)
        if formats.format_of(target) == "tiff.writing" and not _levels_to(1, raster, block, "Z"):
            return {target: overviews(raster, block, op, count, **settings)}
        return {target: [raster, *reduced(raster, methods.pyramid(block, count, **settings), op)]}

    job.run(finest, op, work, default="mean")


def _levels_to(side: int, raster: Raster, block: Sequence[int], kinds: str) -> int:
    """How many it takes until none of those axes that shrinks is longer than ``side``."""
    shrinking = [i for i, kind in enumerate(raster.kinds) if kind in kinds and block[i] > 1]
    return next(n for n in range(64) if all(raster.shape[i] <= side * block[i] ** n for i in shrinking))
