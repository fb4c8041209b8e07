"""Picking one of the images in a file."""

import re
from collections.abc import Sequence

_EXTRA = re.compile(r"(label|macro|thumbnail|overview)( image)?", re.IGNORECASE)
_MOST_LISTED = 12


def chosen(names: Sequence[str], shapes: Sequence[object], image: str | None) -> int:
    """``image`` is a name, or a number from 0. Without it there must be one, besides a slide's labels."""
    if image is None:
        scans = [number for number, name in enumerate(names) if not _EXTRA.fullmatch(name)]
        if len(names) == 1 or len(scans) == 1:
            return (*scans, 0)[0]
    elif names.count(image) == 1:
        return names.index(image)
    elif image.isdecimal() and int(image) < len(names):
        return int(image)
    if not names:
        raise ValueError("it holds no image")
    problem = f"it holds {len(names)} images" if image is None else f"it has no single image {image!r}"
    raise ValueError(f"{problem}; {offer(names, shapes)}")


def offer(names: Sequence[str], shapes: Sequence[object]) -> str:
    choices = [
        f"{number} {f'or {name!r} ' if name else ''}{shape}"
        for number, (name, shape) in enumerate(zip(names, shapes, strict=True))
    ]
    if len(choices) > _MOST_LISTED:
        choices[_MOST_LISTED - 1 : -1] = ["..."]
    return f"choose with --image: {', '.join(choices)}"
