"""Turning results into pictures for people to look at."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from poolkit.cli.files import picture, reading
from poolkit.cli.files.parts import LARGEST_PIECE_BYTES
from poolkit.core.dtypes import NDArray
from poolkit.core.errors import BadValueError
from poolkit.core.files import replacing

_PANEL, _LABEL, _GAP, _COLUMNS = 320, 30, 8, 3


def photograph(path: Path, longest_side: int) -> NDArray:
    """An upright RGB image of at most that size."""
    raster = picture.as_seen(reading.read(path))
    if raster.kinds not in ("YX", "YXS") or raster.data.nbytes > LARGEST_PIECE_BYTES:
        raise BadValueError(f"{path} has shape {raster.data.shape}; it must be one photograph of under 1 GiB")
    pixels = np.atleast_3d(np.asarray(raster.data))
    pixels = pixels[..., [0, 1, 2] if pixels.shape[2] > 2 else [0, 0, 0]]
    image = Image.fromarray(np.ascontiguousarray(pixels if pixels.dtype == np.uint8 else brightness(pixels)))
    image.thumbnail((longest_side, longest_side))
    return np.array(image)


def brightness(values: NDArray) -> NDArray:
    """As uint8, with the brightest hundredth at full white."""
    levels = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    white = float(np.percentile(levels, 99)) or float(levels.max()) or 1.0
    return np.asarray(np.clip(levels * (255 / white), 0, 255), np.uint8)


def of_gradient(magnitude: NDArray, phase: NDArray, layout: str = "HW", signed: bool = True) -> NDArray:
    """RGB, with hue for the phase and brightness for the magnitude, from each pixel's strongest channel."""
    if "C" in layout:
        axis = layout.index("C")
        strongest = magnitude.argmax(axis, keepdims=True)
        magnitude, phase = (np.take_along_axis(y, strongest, axis).squeeze(axis) for y in (magnitude, phase))
    turn = (256 if signed else 180) if phase.dtype == np.uint8 else np.pi * (1 + signed)
    hue = (np.nan_to_num(phase) * np.float32(256 / turn) % 256).astype(np.uint8)
    bands = [Image.fromarray(band) for band in (hue, np.full_like(hue, 255), brightness(magnitude))]
    return np.asarray(Image.merge("HSV", bands).convert("RGB"))


def outlined(photo: NDArray, boxes: NDArray) -> NDArray:
    image = Image.fromarray(photo)
    for box in boxes:
        ImageDraw.Draw(image).rectangle(box.tolist(), outline="#ffe14d", width=max(image.width // 160, 1))
    return np.asarray(image)


def save_sheet(panels: Mapping[str, NDArray], path: Path) -> None:
    """A PNG of labelled panels."""
    across, down = _PANEL + _GAP, _PANEL + _LABEL + _GAP
    sheet = Image.new("RGB", (_COLUMNS * across + _GAP, -(-len(panels) // _COLUMNS) * down), "#16181d")
    for number, (label, pixels) in enumerate(panels.items()):
        left, top = number % _COLUMNS * across + _GAP, number // _COLUMNS * down
        image = Image.fromarray(pixels)
        scale = _PANEL / max(image.size)
        size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
        method = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.LANCZOS
        sheet.paste(image.resize(size, method), (left, top + _LABEL))
        ImageDraw.Draw(sheet).text((left, top + 6), label, "white", ImageFont.load_default(16))
    with replacing(path) as draft:
        sheet.save(draft, "PNG", optimize=True)
