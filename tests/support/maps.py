"""Maps as GDAL writes and reads them."""

import numpy as np

from support import needs


def opened(path, mode="r", **options):
    return needs.module("rasterio").open(path, mode, **options)


def geotiff(data, path="in.tif", mask=None, palette=None, transform=(10, 0, 5e5, 0, -10, 4e6), **options):
    data = np.asarray(data).reshape(-1, *np.shape(data)[-2:])
    place = {"crs": "EPSG:32633", "transform": transform and needs.module("rasterio").Affine(*transform)}
    sizes = dict(zip(("count", "height", "width"), data.shape, strict=True))
    with opened(path, "w", dtype=data.dtype, **sizes, **{"driver": "GTiff"} | place | options) as file:
        if palette:
            file.write_colormap(1, palette)
        file.write(data)
        if mask is not None:
            file.write_mask(np.asarray(mask, bool))


def values(path="out.tif", masked=False, **options):
    with opened(path, **options) as file:
        return file.read(masked=masked).tolist()


def described(path):
    """All that GDAL's own copy of a map would say of it besides the pixels, as XML."""
    with needs.module("rasterio").MemoryFile(ext="vrt") as memory:
        needs.module("rasterio.shutil").copy(path, memory.name, "VRT")
        return memory.read().decode()
