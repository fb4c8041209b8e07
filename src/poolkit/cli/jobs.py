"""``poolkit pool``, ``poolkit gradient`` and ``poolkit roi``: from files to files."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import numpy as np
import typer

import poolkit as pk
from poolkit.cli import boxes as box_files
from poolkit.cli import options, pictures
from poolkit.cli.files import reading, writing
from poolkit.cli.files.raster import LARGEST_PIECE_BYTES, Raster, format_of
from poolkit.core import checks
from poolkit.core.errors import BadValueError
from poolkit.ops.edges.sobel import IMAGE_TYPES
from poolkit.ops.pooling.problem import FEATURE_TYPES

Input: TypeAlias = Annotated[Path, typer.Argument(metavar="IN", help="A PNG, JPEG, TIFF, .npy or Zarr file.")]
Output: TypeAlias = Annotated[Path, typer.Argument(metavar="OUT", help="Its extension sets the format.")]
Force: TypeAlias = Annotated[bool, typer.Option("--force", help="Replace an output that exists.")]
Layout: TypeAlias = Annotated[str | None, typer.Option(help="The axes of an array, such as HWC or CHW.")]
Scheduler: TypeAlias = Annotated[
    str | None, typer.Option(help="The address of a Dask cluster that sees the files.")
]


def _read(source: Path, layout: str | None, scheduler: str | None) -> Raster:
    raster = reading.read(source, layout)
    if scheduler and isinstance(raster.data, np.ndarray):
        import dask.array as da

        return replace(raster, data=da.from_array(raster.data))
    return raster


def pool(
    source: Input,
    target: Output,
    op: Annotated[
        str, typer.Option(help="max, min, avg or l2; mean or sum of blocks, short ones too.")
    ] = "max",
    kernel: options.Kernel = "2",
    stride: options.Stride = None,
    padding: options.Padding = "0",
    ceil_mode: Annotated[
        bool, typer.Option("--ceil-mode", help="Keep a last window that overhangs.")
    ] = False,
    nodata: Annotated[float | None, typer.Option(help="A value to skip, or nan. It reduces blocks.")] = None,
    layout: Layout = None,
    device: options.Device = "cpu",
    scheduler: Scheduler = None,
    force: Force = False,
) -> None:
    """Pool an image or a raster of any size."""
    checks.choice("--op", op, ("max", "min", "avg", "l2", "mean", "sum"))
    window = options.window(kernel, stride, padding)
    info, in_blocks = pk.PoolingInfo("max", **window), op in ("mean", "sum") or nodata is not None
    if in_blocks and (op == "l2" or info.stride != info.kernel_size or info.padding != (0, 0, 0, 0)):
        raise BadValueError(
            "--nodata, --op mean and --op sum reduce blocks, which have no stride, padding or l2"
        )
    writing.check_target(target, force, source)
    raster = _read(source, layout, scheduler)
    x = raster.data
    if in_blocks:
        y = pk.block_reduce(
            x,
            window["kernel_size"],
            op.replace("avg", "mean"),
            nodata=nodata,
            layout=raster.layout,
            device=device,
        )
    else:
        x = x.astype(np.float32) if op == "l2" and x.dtype.kind != "f" else x
        y = getattr(pk, f"{op}_pool2d")(x, **window, ceil_mode=ceil_mode, layout=raster.layout, device=device)
    writing.write({target: replace(raster, data=y)}, scheduler)


def gradient(
    source: Input,
    target: Annotated[Path, typer.Argument(metavar="OUT", help="The magnitude; as PNG or JPEG, a picture.")],
    phase: Annotated[Path | None, typer.Option(help="A file for the phase.")] = None,
    operator: Annotated[str, typer.Option(help="sobel or scharr.")] = "sobel",
    size: Annotated[int, typer.Option(help="3, 5 or 7.")] = 3,
    border: Annotated[str, typer.Option(help="reflect, replicate or constant.")] = "reflect",
    norm: Annotated[str, typer.Option(help="l2 or l1.")] = "l2",
    signed: Annotated[bool, typer.Option("--signed/--unsigned", help="A whole turn, or half.")] = True,
    layout: Layout = None,
    device: options.Device = "cpu",
    scheduler: Scheduler = None,
    force: Force = False,
) -> None:
    """Find the gradient of each channel. A picture has hue for the phase and brightness for the magnitude."""
    writing.check_target(target, force, source)
    if phase:
        writing.check_target(phase, force, source, target)
    raster = _read(source, layout, scheduler)
    image = raster.data[..., :-1] if raster.has_alpha else raster.data
    image = image if image.dtype.name in IMAGE_TYPES else image.astype(np.float32)
    settings: dict[str, Any] = {
        "operator": operator,
        "size": size,
        "border": border,
        "norm": norm,
        "signed": signed,
    }
    results = [
        replace(raster, data=y, has_alpha=False)
        for y in pk.gradient(image, **settings, layout=raster.layout, device=device)
    ]
    if format_of(target) in ("png", "jpeg"):
        if "N" in raster.layout or 8 * image.size > LARGEST_PIECE_BYTES:
            raise BadValueError(
                f"{target} cannot show shape {image.shape} as {raster.layout}; use .tif or .npy"
            )
        results[0] = Raster(
            pictures.of_gradient(
                np.asarray(results[0].data), np.asarray(results[1].data), raster.layout, signed
            ),
            "HWC",
        )
    writing.write(
        {path: result for path, result in zip((target, phase), results, strict=True) if path}, scheduler
    )


def roi(
    source: Input,
    boxes: Annotated[Path, typer.Argument(metavar="BOXES", help="CSV, JSON or .npy rows of x1, y1, x2, y2.")],
    target: Annotated[Path, typer.Argument(metavar="OUT", help="One item a box; a picture stacks them.")],
    op: Annotated[str, typer.Option(help="max pools each bin; align averages bilinear samples.")] = "max",
    output_size: Annotated[str, typer.Option(help="The bins of a box: 7, or 7x5.")] = "7",
    spatial_scale: Annotated[float, typer.Option(help="From the boxes' units to pixels.")] = 1.0,
    box_format: Annotated[str | None, typer.Option(help="xyxy, xywh, coco or yolo.")] = None,
    layout: Layout = None,
    device: options.Device = "cpu",
    force: Force = False,
) -> None:
    """Pool each box of an image to a fixed size."""
    function = pk.roi_pool if checks.choice("--op", op, ("max", "align")) == "max" else pk.roi_align
    writing.check_target(target, force, source, boxes)
    raster = reading.read(source, layout)
    if raster.data.nbytes > LARGEST_PIECE_BYTES:
        raise BadValueError(
            f"{source} is past the limit of 1 GiB, since boxes need the whole image in memory"
        )
    x = np.asarray(raster.data)
    sizes = dict(zip(raster.layout, x.shape, strict=False))
    subject = box_files.Subject(source.name, sizes.get("N", 1), sizes["H"], sizes["W"], spatial_scale)
    rois = box_files.read(
        boxes, subject, box_format and checks.choice("--box-format", box_format, (*box_files.FORMATS,))
    )
    wide = x if x.dtype.name in FEATURE_TYPES else x.astype(np.float32 if x.itemsize < 4 else np.float64)
    y = function(
        wide,
        rois,
        options.integers("output-size", output_size),
        spatial_scale,
        layout=raster.layout,
        device=device,
    )
    y = y if wide is x else np.rint(y).astype(x.dtype.newbyteorder("="))
    result = Raster(y, "NHWC" if raster.layout.endswith("C") else "NCHW", raster.has_alpha)
    if format_of(target) in ("png", "jpeg"):
        result = Raster(np.concatenate(y, axis=result.layout.index("H") - 1), result.layout[1:])
    writing.write({target: result})
