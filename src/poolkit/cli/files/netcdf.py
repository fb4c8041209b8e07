"""NetCDF files, through xarray."""

from collections.abc import Sequence
from pathlib import Path

import xarray as xr

from poolkit.cli.files import cf, parts
from poolkit.cli.files.gdal import opening
from poolkit.cli.files.parts import Draft, Uncompressed
from poolkit.cli.files.raster import Raster


def read(path: Path, image: str | None) -> Raster:
    opening.require_own_arrays(path)
    return cf.read(xr.open_groups(path, engine="netcdf4", **cf.AS_STORED), image)


def draft(path: Path, levels: Sequence[Raster]) -> Draft:
    """HDF5 takes one writer at a time, so the pixels wait in scratch files."""
    dataset, images, keeps = cf.laid_out(levels[0])
    stores = []
    for number, (raster, _, _) in enumerate(images.values()):
        data = raster.data.astype("float32") if raster.data.dtype == "float16" else raster.data
        (scratch := path.with_name(str(number))).touch()
        stores.append((data, Uncompressed(scratch, 0, data.shape, data.dtype)))
    is_large = sum(data.nbytes for data, _ in stores) > parts.STREAMED_BYTES

    def finish() -> None:
        encoding: dict[str, dict[str, object]] = {
            name: {"_FillValue": None}
            for name, own in dataset.variables.items()
            if "_FillValue" not in own.attrs
        }
        for (name, (raster, dims, attrs)), (_, pixels) in zip(images.items(), stores, strict=True):
            plain = {
                key.replace("/", "_"): str(value) if isinstance(value, dict | bool | None) else value
                for key, value in attrs.items()
            }
            dataset[name] = (dims, parts.loaded(pixels, raster.kinds, None, is_large), plain)
            is_deflated = raster.compression is not None and raster.compression.name != "none"
            encoding[name] = {"_FillValue": raster.nodata, "zlib": is_deflated}
        dataset.to_netcdf(path, engine="netcdf4", encoding=encoding)

    return Draft(stores, keeps, finish)
