"""Writing rasters, so that each file appears whole or not at all, and nothing of an old one stays."""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TypeAlias

from poolkit.cli.files import choosing, formats, storing
from poolkit.cli.files.parts import Draft
from poolkit.cli.files.raster import Raster
from poolkit.cli.notes import note
from poolkit.core.errors import BadValueError, PoolkitError
from poolkit.core.files import remove_dead_drafts, replacing

#: For each file, its levels, finest first.
Outputs: TypeAlias = Mapping[Path, Sequence[Raster]]

_CODECS = {"tiff.writing": "none deflate lzw zstd jpeg", "netcdf": "none deflate"}
_CODECS |= dict.fromkeys(("zarr_store", "ome_zarr"), "none deflate zstd blosc")
#: A compressed output is refused if it would have to shrink more than this in order to fit.
_BEST_RATIO = 100


def check_targets(
    paths: Sequence[Path], inputs: Sequence[Path], force: bool, codec: str | None, is_pyramid: bool
) -> None:
    for number, path in enumerate(paths):
        name = formats.format_of(path, is_pyramid)
        if codec and codec not in (known := _CODECS.get(name, "none").split()):
            raise BadValueError(
                f"--compression {codec} does not go with {path}, which takes {', '.join(known)}"
            )
        _check_target(path, name, force, [*inputs, *paths[:number]])


def _check_target(path: Path, name: str, force: bool, inputs: Sequence[Path]) -> None:
    remove_dead_drafts(path.absolute().parent)  # One may hold the room that is needed, or the old output.
    companions = formats.companions(path)
    sources = [source.resolve() for source in inputs]
    for own in (path, *companions):
        real = own.resolve()
        for source in sources:
            if source.is_relative_to(real) or real.is_relative_to(source):
                raise BadValueError(f"{path} would replace or change {source}; name another output")
        if os.path.lexists(own) and not force:
            raise BadValueError(f"{own} exists; pass --force to replace it")
    namesakes = {file for file in path.absolute().parent.glob("*") if file.stem == path.stem}
    others = namesakes - {path.absolute(), *companions}
    if others and (shared := [file for file in companions if not file.name.startswith(path.name)]):
        raise BadValueError(
            f"{shared[0].name} would describe {path}, and may belong to {min(others).name}; "
            "remove it, or name another output"
        )
    if path.is_dir():
        found = (
            formats.module("zarr_store").foreign(path, name == "ome_zarr") if "zarr" in name else "no file"
        )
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
        is_raw = compression.name == "none" if compression else name == "tiff.writing"
        size = sum(own.data.nbytes for level in levels for own in (level, *level.attached.values()))
        size //= 1 if is_raw or name in ("npy", "picture", "netcdf") else _BEST_RATIO
        disk = folder.stat().st_dev
        needed[disk] = needed.get(disk, 0) + size
        if needed[disk] > (free := shutil.disk_usage(folder).free):
            raise BadValueError(
                f"{path} needs {needed[disk] / 1e9:,.2f} GB or more, and its disk has {free / 1e9:,.2f} GB"
            )


def write(outputs: Outputs, scheduler: str | None = None) -> None:
    """All in one pass over the input."""
    with ExitStack() as stack:
        places = {path: stack.enter_context(replacing(path.absolute())) for path in outputs}
        drafts = {path: _draft(places[path], levels) for path, levels in outputs.items()}
        for path, draft in drafts.items():
            raster = outputs[path][0]
            if lost := [*(name for name in raster.meanings() if name not in draft.keeps), *raster.dropped]:
                note(f"{path} does not keep the {', '.join(lost)}")
        storing.store([store for draft in drafts.values() for store in draft.stores], scheduler)
        for draft in drafts.values():
            draft.finish()
        for path, place in places.items():
            for stale in formats.companions(path):
                stale.unlink()
            for companion in formats.companions(place):
                companion.rename(path.with_name(companion.name))


def _draft(path: Path, levels: Sequence[Raster]) -> Draft:
    name, raster = formats.format_of(path, len(levels) > 1), levels[0]
    if raster.dialect == "cf" and raster.attached and name not in ("netcdf", "zarr_store"):
        variables = {str(raster.name): raster, **raster.attached}
        offer = choosing.offer([*variables], [raster.record[name].dims for name in variables])
        raise BadValueError(f"{path.name} can hold only one of the input's variables; {offer}")
    try:
        draft: Draft = formats.module(name).draft(path, levels)
    except PoolkitError:
        raise
    except (ValueError, TypeError) as error:  # A library's refusal of a type, or of the input's metadata.
        raise BadValueError(f"{path.name} cannot be written: {error}") from None
    return draft
