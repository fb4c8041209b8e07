"""``poolkit gradient``."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import poolkit as pk
from poolkit.cli import jobs, options
from poolkit.cli.arrays import at_once
from poolkit.cli.batch import Batch
from poolkit.cli.files import formats, values, writing
from poolkit.cli.files.axes import Axis
from poolkit.cli.files.parts import LARGEST_PIECE_BYTES
from poolkit.cli.files.raster import Raster
from poolkit.core.errors import BadValueError


def gradient(
    source: options.Input,
    target: Annotated[Path, typer.Argument(metavar="OUT", help="The magnitude; as PNG or JPEG, a picture.")],
    phase: Annotated[Path | None, typer.Option(help="A file for the phase.")] = None,
    operator: Annotated[str, typer.Option(help="sobel or scharr.")] = "sobel",
    size: Annotated[int, typer.Option(help="3, 5 or 7.")] = 3,
    border: Annotated[str, typer.Option(help="reflect, replicate or constant.")] = "reflect",
    norm: Annotated[str, typer.Option(help="l2 or l1.")] = "l2",
    signed: Annotated[bool, typer.Option("--signed/--unsigned", help="A whole turn, or half.")] = True,
    image: options.Image = None,
    nodata: options.NoData = None,
    compression: options.Compression = None,
    layout: options.Layout = None,
    device: options.Device = "cpu",
    scheduler: options.Scheduler = None,
    force: options.Force = False,
) -> None:
    """Find the gradient of each channel. A picture has hue for the phase and brightness for the magnitude."""
    targets = [target, *filter(None, [phase])]
    files = jobs.Files(source, targets, image, layout, nodata, compression, force, scheduler)
    settings = {"operator": operator, "size": size, "border": border, "norm": norm, "signed": signed}

    def job(given: Raster, _: str) -> writing.Outputs:
        strength, angle = _gradient(given, settings, device)
        if formats.format_of(target) == "picture":
            strength = _picture(target, strength, angle, signed)
        return {target: [strength]} | ({phase: [angle]} if phase else {})

    files.run(files.read().without_alpha(), "gradient", job)


def _gradient(raster: Raster, settings: dict[str, Any], device: str) -> tuple[Raster, Raster]:
    """A raster with holes gives floats, which are NaN wherever the operator reaches a hole."""
    batch = Batch.of_planes(raster.kinds)
    where: dict[str, Any] = {"layout": batch.layout, "device": device}
    image, valid = raster.data, values.validity(raster)
    if image.dtype.name not in ("uint8", "uint16", "float32") or valid is not None:
        image = image.astype(np.float32)
    results = [batch.unfold(y, image) for y in pk.gradient(batch.fold(image), **settings, **where)]
    if valid is not None:
        whole = batch.unfold(pk.min_pool2d(batch.fold(valid), settings["size"], 1, "same", **where), valid)
        results = [np.where(whole, y, np.float32(np.nan)) for y in results]
    has_holes = raster.valid is not None or raster.nodata is not None
    raster = replace(raster, valid=None, nodata=math.nan if has_holes else None)
    strength = values.derived(raster, results[0])
    channels = tuple(replace(own, record=()) for own in raster.channels)
    return replace(strength, channels=channels), values.derived(raster, results[1])


def _picture(target: Path, strength: Raster, angle: Raster, signed: bool) -> Raster:
    from poolkit.cli import pictures

    if len(strength.axes) > 3 or 8 * strength.data.size > LARGEST_PIECE_BYTES:
        raise BadValueError(f"{target} cannot show shape {strength.shape}; use .tif or .npy")
    strength, angle = strength.ordered("YX"), angle.ordered("YX")
    draw = partial(pictures.of_gradient, layout="CHW"[-len(strength.axes) :], signed=signed)
    data = at_once(draw, [strength.data, angle.data], (*strength.shape[-2:], 3), np.uint8)
    return Raster(data, (*strength.axes[-2:], Axis("S")), place=strength.place, colours="rgb")
