"""Writing rasters, so that each file appears whole or not at all."""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TypeAlias

from poolkit.cli.files import formats, storing
from poolkit.cli.files.parts import Draft
from poolkit.cli.files.raster import Raster
from poolkit.cli.notes import note
from poolkit.core.errors import BadValueError, PoolkitError
from poolkit.core.files import remove_dead_drafts, replacing

#: For each file, its levels, finest first.
Outputs: TypeAlias = Mapping[Path, Sequence[Raster]]

#: A compressed output is refused if it would have to shrink more than this in order to fit.
_BEST_RATIO = 100


def check_target(path: Path, force: bool, *inputs: Path, is_pyramid: bool = False) -> None:
    name = formats.format_of(path, is_pyramid)
    remove_dead_drafts(path.absolute().parent)  # One may hold the room that is needed, or the old output.
    for source in inputs:
        if source.resolve().is_relative_to(path.resolve()) or path.resolve().is_relative_to(source.resolve()):
            raise BadValueError(f"{path} would replace or change {source}; name another output")
    if os.path.lexists(path) and not force:
        raise BadValueError(f"{path} exists; pass --force to replace it")
    if path.is_dir():
        found = formats.module(name).foreign(path) if "zarr" in name else "no file"
        if found:
            raise BadValueError(
                f"{path} is a folder that holds {found}, and --force replaces only what this command "
                "could have written; remove it, or name another output"
            )


def require_room(outputs: Outputs) -> None:
    needed: dict[int, int] = {}
    for path, levels in outputs.items():
        if not (folder := path.absolute().parent).is_dir():
            raise BadValueError(f"{path} cannot be written, since there is no folder {path.parent}")
        name, compression = formats.format_of(path), levels[0].compression
        is_raw = name in ("npy", "picture") or (compression.name == "none" if compression else name == "tiff")
        size = sum(level.data.nbytes for level in levels) // (1 if is_raw else _BEST_RATIO)
        disk = folder.stat().st_dev
        needed[disk] = needed.get(disk, 0) + size
        if needed[disk] > (free := shutil.disk_usage(folder).free):
            raise BadValueError(
                f"{path} needs {needed[disk] / 1e9:,.2f} GB or more, and its disk has {free / 1e9:,.2f} GB"
            )


def write(outputs: Outputs, scheduler: str | None = None) -> None:
    """All in one pass over the input."""
    with ExitStack() as stack:
        drafts = {
            path: _draft(stack.enter_context(replacing(path.absolute())), levels)
            for path, levels in outputs.items()
        }
        for path, draft in drafts.items():
            raster = outputs[path][0]
            if lost := [*(name for name in raster.meanings() if name not in draft.keeps), *raster.dropped]:
                note(f"{path} does not keep the {', '.join(lost)}")
        storing.store([store for draft in drafts.values() for store in draft.stores], scheduler)
        for draft in drafts.values():
            if draft.finish:
                draft.finish()


def _draft(path: Path, levels: Sequence[Raster]) -> Draft:
    try:
        draft: Draft = formats.module(formats.format_of(path, len(levels) > 1)).draft(path, levels)
    except PoolkitError:
        raise
    except (ValueError, TypeError) as error:  # A library's refusal of a type, or of the input's metadata.
        raise BadValueError(f"{path.name} cannot be written: {error}") from None
    return draft
