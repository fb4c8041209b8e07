"""Turning results into pictures for people to look at."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from poolkit.core.dtypes import NDArray
from poolkit.core.errors import BadValueError
from poolkit.core.files import replacing

_PANEL, _LABEL, _GAP, _COLUMNS = 320, 30, 8, 3


def photograph(path: Path, longest_side: int) -> NDArray:
    """An upright RGB image of at most that size."""
    try:
        with Image.open(path) as opened:
            image = ImageOps.exif_transpose(opened)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise BadValueError(f"{path} cannot be read as an image: {error}") from None
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(brightness(np.asarray(image)))
    image = image.convert("RGB")
    image.thumbnail((longest_side, longest_side))
    return np.array(image)


def brightness(values: NDArray) -> NDArray:
    """As uint8, with the brightest hundredth at full white."""
    levels = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    white = float(np.percentile(levels, 99)) or float(levels.max()) or 1.0
    return np.asarray(np.clip(levels * (255 / white), 0, 255), np.uint8)


def hues(magnitude: NDArray, turns: NDArray) -> NDArray:
    """RGB, with hue for the direction and brightness for the magnitude."""
    hue = (np.nan_to_num(turns) * 256 % 256).astype(np.uint8)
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
