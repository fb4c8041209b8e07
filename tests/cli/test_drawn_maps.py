"""Random maps that GDAL wrote, against GDAL's own overviews and metadata."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from support import needs
from support.maps import geotiff, opened

TYPES = ("uint8", "uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64")
SYSTEMS = (
    "EPSG:32633",
    "EPSG:4326",
    "EPSG:2263",
    "ESRI:54009",
    "+proj=ob_tran +o_proj=longlat +o_lon_p=0 +o_lat_p=39.25 +lon_0=18 +R=6371229",
    None,
)
KEPT = "shape dtypes crs transform nodatavals scales offsets units descriptions colorinterp mask_flag_enums"
LEVELS = 3


def draw(rng):
    """Writes in.tif, and gives the operator that it should get."""

    def pick(*items):
        return items[rng.integers(len(items))]

    dtype, count = np.dtype(pick(*TYPES)), pick(1, 1, 2, 3, 5)
    sides = [pick(8 * rng.integers(2, 7), rng.integers(9, 60)) for _ in range(2)]
    has_palette = dtype == np.uint8 and count == 1 and rng.random() < 0.6
    bits = pick(None, 8 * dtype.itemsize - 3) if dtype.name in ("uint8", "uint16") else None
    data = rng.uniform(1, 5 if has_palette else 30, (count, *sides)).astype(dtype)
    holes = rng.random(sides) < 0.2
    holes[: sides[0] // 2, : sides[1] // 2] = True
    options = pick(
        {}, {"nodata": pick(0, 31)}, {"mask": ~holes}, {"nodata": np.nan if dtype.kind == "f" else 0}
    )
    data[:, holes] = options.get("nodata", 7)
    options |= {"nbits": bits} if bits else {}
    options |= {"palette": {i: (50 * i, 9, 0, 255) for i in range(5)}} if has_palette else {}
    options |= pick({}, {"compress": "deflate"}, {"tiled": True, "blockxsize": 16, "blockysize": 16})
    options |= pick({}, {}, {"profile": "BASELINE", "tfw": True})  # All else goes in companions.
    transform = (0.5, pick(0, 0.125), 10, 0, pick(-0.5, -0.25, 0.5), 40)
    with needs.module("rasterio").Env(GDAL_TIFF_INTERNAL_MASK=pick(True, False)):
        geotiff(data, transform=transform, crs=pick(*SYSTEMS), interleave=pick("band", "pixel"), **options)
    if rng.random() < 0.6 and "profile" not in options:
        with opened("in.tif", "r+") as file:
            file.scales, file.offsets = rng.integers(1, 9, (2, count)) / 4
            file.units, file.descriptions = ["°C"] * count, [f"<{i}> & é" for i in range(count)]
            file.update_tags(SENSOR="MSI", AREA_OR_POINT=pick("Area", "Point"))
            file.update_tags(count, WAVE="490"), file.update_tags(ns="PROCESSING", level="2A")
    return "mode" if has_palette else "mean"


def is_a_mode(found, finer):
    """GDAL breaks a tie in another way, so each value is only held to be among the commonest."""
    for row, column in np.argwhere(~np.ma.getmaskarray(found)):
        spans = zip((row, column), finer.shape, found.shape, strict=True)
        counts = np.bincount(
            finer[*(slice(i * n // m, -(-(i + 1) * n // m)) for i, n, m in spans)].compressed()
        )
        assert counts[found[row, column]] == counts.max()


@pytest.mark.parametrize("seed", range(60))
def test_a_pyramid_is_gdals(run, monkeypatch, seed):
    if seed % 3 == 2:
        monkeypatch.setattr(needs.module("poolkit.cli.files.parts"), "STREAMED_BYTES", 0)
        monkeypatch.setattr(needs.module("poolkit.cli.files.parts"), "CHUNK_BYTES", 2000)
    op = draw(np.random.default_rng(seed))
    assert run(f"pyramid in.tif out.tif --levels {LEVELS} {'--op mean' * (op == 'mean')}") == ""
    with opened("in.tif") as before, opened("out.tif") as after:
        for name in KEPT.split():
            assert str(getattr(after, name)) == str(getattr(before, name)) or name == "crs", name
        assert after.crs == before.crs
        assert after.tags().items() >= before.tags().items()
        assert after.tags(ns="PROCESSING") == before.tags(ns="PROCESSING")
        for band in before.indexes:
            assert after.tags(band) == before.tags(band)
            assert after.tags(band, "IMAGE_STRUCTURE") == before.tags(band, "IMAGE_STRUCTURE")
        assert op != "mode" or after.colormap(1) == before.colormap(1)
        assert_array_equal(after.read(), before.read())
        assert_array_equal(after.read_masks(), before.read_masks())
        finest = finer = before.read(masked=True)
    for level in range(LEVELS):
        with opened("out.tif", overview_level=level) as file:
            ours = file.read(masked=True)
        assert ours.shape[1:] == tuple(-(-side // 2) for side in finer.shape[1:])
        divides = all(side % (2 << level) == 0 for side in finest.shape[1:])
        theirs = average(finest if divides and op == "mean" else finer, ours.shape)
        assert_array_equal(np.ma.getmaskarray(ours), np.ma.getmaskarray(theirs))
        if op == "mode":
            is_a_mode(ours[0], finer[0])
        else:
            assert_allclose(
                ours.compressed(), theirs.compressed(), atol=1e-4 + 0.5 * (ours.dtype.kind != "f")
            )
        finer = ours


def average(finer, shape):
    """GDAL's overview of that size, not rounded."""
    geotiff(finer.astype(np.float64).filled(-1), "finer.tif", nodata=-1)
    with opened("finer.tif", "r+") as file:
        factor = max(-(-old // new) for old, new in zip(finer.shape[1:], shape[1:], strict=True))
        file.build_overviews([factor], needs.module("rasterio.enums").Resampling.average)
    with opened("finer.tif", overview_level=0) as file:
        return file.read(masked=True)
