"""``poolkit roi``."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import poolkit as pk
from poolkit.cli import boxes as box_files
from poolkit.cli import jobs, methods, options
from poolkit.cli.arrays import Array, is_lazy
from poolkit.cli.files import formats, values, writing
from poolkit.cli.files.axes import plain
from poolkit.cli.files.parts import LARGEST_PIECE_BYTES
from poolkit.cli.files.raster import Raster
from poolkit.cli.reducing import reduced
from poolkit.core import checks
from poolkit.core.errors import BadValueError
from poolkit.ops.roi.problem import MAP_TYPES


@jobs.command
def roi(
    job: jobs.Job,
    boxes: Annotated[Path, Argument(metavar="BOXES", help="CSV, JSON, .npy, or COCO's, YOLO's or ImageJ's.")],
    target: Annotated[Path, Argument(metavar="OUT", help="One item a box; a picture stacks them.")],
    op: Annotated[str, Option(help="max pools each bin; align averages bilinear samples.")] = "max",
    output_size: Annotated[str, Option(help="The bins of a box: 7, or 7x5.")] = "7",
    spatial_scale: Annotated[float, Option(help="From the boxes' units to pixels.")] = 1.0,
    box_format: Annotated[str | None, Option(help="xyxy, xywh, coco or yolo.")] = None,
    sampling_ratio: Annotated[int, Option(help="Samples along a bin; -1 is one for each cell.")] = -1,
    aligned: Annotated[bool, Option("--aligned", help="A cell's centre is at 0.5, and not 0.")] = False,
    convention: options.Convention = "torch",
) -> None:
    """Pool each box of an image to a fixed size."""
    if checks.choice("--op", op, ("max", "align")) == "max" and (aligned or sampling_ratio != -1):
        raise BadValueError("--aligned and --sampling-ratio are for --op align")
    box_format = box_format and checks.choice("--box-format", box_format, (*box_files.FORMATS,))
    bins = options.integers("output-size", output_size)
    raster = job.read([target], boxes)
    if job.scheduler or raster.data.nbytes > LARGEST_PIECE_BYTES:
        raise BadValueError("boxes need the image in memory, so they take at most 1 GiB, and no --scheduler")
    if raster.dialect == "cf" and raster.attached:
        raise BadValueError(f"boxes are cut from one variable; name it with --image, such as {raster.name}")
    reduction = op.replace("align", "mean")
    images = _as_images(values.prepared(raster, reduction))
    count, height, width = map(images.size, "NYX")
    subject = box_files.Subject(job.source.name, count, height, width, spatial_scale)
    rois = box_files.read(boxes, subject, box_format)
    align = partial(pk.roi_align, sampling_ratio=sampling_ratio, aligned=aligned)
    function = align if op == "align" else pk.roi_pool
    layout = "NHWC" if images.kinds.endswith("S") else "NCHW"

    def gather(x: Array, _: str) -> Any:
        return function(x, rois, bins, spatial_scale, layout=layout, convention=convention, device=job.device)

    (crops,) = reduced(images, methods.weighing(gather, MAP_TYPES, job.device, {}), reduction)
    outputs = {target: [_stacked(crops) if formats.format_of(target) == "picture" else crops]}
    writing.require_room(outputs)
    writing.write(outputs)


def _as_images(raster: Raster) -> Raster:
    """In memory, as a batch of images with channels. Crops have no one place or pixel size."""
    lost = [name for name in raster.meanings() if name in ("georeferencing", "pixel sizes", "labels")]
    after = raster.kinds[max(map(raster.kinds.index, "YX")) + 1 :]
    raster = raster.ordered(f"YX{after}")
    data, rows = raster.data.compute() if is_lazy(raster.data) else raster.data, raster.kinds.index("Y")
    sides, planes = data.shape[rows : rows + 2], raster.kinds[:rows][-1:].strip("N")
    if after:
        data = data.reshape(math.prod(data.shape[:rows]), *sides, -1)
    else:
        data = data.reshape(-1, data.shape[-3] if planes else 1, *sides)
    raster = replace(raster, data=data, axes=plain("NYXS" if after else f"N{planes or 'Q'}YX"), place=None)
    return replace(raster, dialect=None, attached={}, dropped=(*raster.dropped, *lost))


def _stacked(crops: Raster) -> Raster:
    """One above the other."""
    crops = crops.ordered("NYX" if crops.kinds.endswith("X") else "NYXS")
    at = crops.kinds.index("N")
    data = crops.data.reshape(*crops.shape[:at], -1, *crops.shape[at + 2 :])
    return replace(crops, data=data, axes=crops.axes[:at] + crops.axes[at + 1 :])
