"""``poolkit roi``."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import poolkit as pk
from poolkit.cli import boxes as box_files
from poolkit.cli import jobs, methods, options
from poolkit.cli.arrays import Array
from poolkit.cli.batch import Batch
from poolkit.cli.files import formats, writing
from poolkit.cli.files.axes import plain
from poolkit.cli.files.parts import LARGEST_PIECE_BYTES
from poolkit.cli.files.raster import Raster
from poolkit.cli.reducing import reduced
from poolkit.core import checks
from poolkit.core.errors import BadValueError
from poolkit.ops.roi.problem import MAP_TYPES


def roi(
    source: options.Input,
    boxes: Annotated[
        Path, typer.Argument(metavar="BOXES", help="CSV, JSON or .npy rows; COCO's, YOLO's or ImageJ's file.")
    ],
    target: Annotated[Path, typer.Argument(metavar="OUT", help="One item a box; a picture stacks them.")],
    op: Annotated[str, typer.Option(help="max pools each bin; align averages bilinear samples.")] = "max",
    output_size: Annotated[str, typer.Option(help="The bins of a box: 7, or 7x5.")] = "7",
    spatial_scale: Annotated[float, typer.Option(help="From the boxes' units to pixels.")] = 1.0,
    box_format: Annotated[str | None, typer.Option(help="xyxy, xywh, coco or yolo.")] = None,
    sampling_ratio: Annotated[int, typer.Option(help="Samples along a bin; -1 is one for each cell.")] = -1,
    aligned: Annotated[bool, typer.Option("--aligned", help="A cell's centre is at 0.5, and not 0.")] = False,
    convention: options.Convention = "torch",
    image: options.Image = None,
    nodata: options.NoData = None,
    compression: options.Compression = None,
    layout: options.Layout = None,
    device: options.Device = "cpu",
    force: options.Force = False,
) -> None:
    """Pool each box of an image to a fixed size."""
    if checks.choice("--op", op, ("max", "align")) == "max" and (aligned or sampling_ratio != -1):
        raise BadValueError("--aligned and --sampling-ratio are for --op align")
    if box_format is not None:
        checks.choice("--box-format", box_format, (*box_files.FORMATS,))
    bins = options.integers("output-size", output_size)
    raster = jobs.Files(source, [target], image, layout, nodata, compression, force).read(boxes)
    raster = jobs.prepared(raster, op)
    if raster.data.nbytes > LARGEST_PIECE_BYTES:
        raise BadValueError(
            f"{source} is past the limit of 1 GiB, since boxes need the whole image in memory"
        )
    images, order = _as_images(raster)
    count, height, width = map(images.size, "NYX")
    rois = box_files.read(
        boxes, box_files.Subject(source.name, count, height, width, spatial_scale), box_format
    )
    function = (
        pk.roi_pool if op == "max" else partial(pk.roi_align, sampling_ratio=sampling_ratio, aligned=aligned)
    )

    def gather(x: Array, _: str) -> Any:
        return function(x, rois, bins, spatial_scale, layout=order, convention=convention, device=device)

    (crops,) = reduced(
        images, methods.Gathering(gather, "max" if op == "max" else "mean", {}, MAP_TYPES, device)
    )
    outputs = {target: [_stacked(crops) if formats.format_of(target) == "picture" else crops]}
    writing.require_room(outputs)
    writing.write(outputs)


def _as_images(raster: Raster) -> tuple[Raster, str]:
    """In memory, with four axes, and their layout. Crops have no one place or pixel size."""
    batch = Batch.of_planes(raster.kinds)
    planes = raster.kinds[batch.channels[-1]] if batch.channels else "Q"
    valid = None if raster.valid is None else np.broadcast_to(np.asarray(raster.valid), raster.shape)
    lost = [name for name in raster.meanings() if name in ("georeferencing", "pixel sizes", "labels")]
    if raster.dialect == "cf" and raster.attached:
        raise BadValueError(f"boxes are cut from one variable; name it with --image, such as {raster.name}")
    images = replace(
        raster,
        data=batch.fold(np.asarray(raster.data)),
        valid=None if valid is None else batch.fold(valid),
        axes=plain("NYXS" if batch.layout == "NHWC" else f"N{planes}YX"),
        place=None,
        dialect=None,
        recorded=(),
        attached={},
        dropped=(*raster.dropped, *raster.recorded, *lost),
    )
    return images, batch.layout


def _stacked(crops: Raster) -> Raster:
    """One above the other."""
    return replace(crops, data=np.concatenate(crops.data, crops.kinds.index("Y") - 1), axes=crops.axes[1:])
