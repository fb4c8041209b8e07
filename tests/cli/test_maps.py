"""A map means what GDAL says, whichever file says it."""

import logging
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from support import needs
from support.maps import described, geotiff, opened, values

CLASSES = np.random.default_rng(0).choice(np.uint8([10, 20, 50, 90]), (9, 13))
PALETTE = {value: (value, 255 - value, 7, 255) for value in (10, 20, 50, 90)}


def companion(band, path="in.tif"):
    Path(f"{path}.aux.xml").write_text(
        f'<PAMDataset><PAMRasterBand band="1">{band}</PAMRasterBand></PAMDataset>'
    )


@pytest.mark.parametrize("op", ["mean", "median", "min", "max", "mode"])
def test_overviews_lie_where_gdal_puts_them(run, op):
    width = 10980
    geotiff(np.tile(np.arange(width, dtype=np.float32) + 0.5, (2, 1)))
    run(f"pyramid in.tif out.tif --op {op}")
    for level in range(5):
        found = np.ravel(values(overview_level=level))
        edges = np.linspace(0, width, len(found) + 1)
        wanted = {"min": edges[:-1], "max": edges[1:]}.get(op, (edges[:-1] + edges[1:]) / 2)
        if op == "mode":  # Of cells that all differ it is the first, and a level's first may reach further.
            assert abs(found - edges[:-1]).max() <= width / len(found)
        else:
            assert abs(found - wanted).max() <= (0.5 if op != "mean" else 0.25) + 1e-3


def test_nothing_of_an_old_output_describes_the_new(run):
    geotiff(np.full((8, 8), 7, np.uint8)), geotiff(np.ones((8, 8), np.uint8), "out.tif")
    with needs.module("rasterio").Env(TIFF_USE_OVR=True), opened("out.tif", "r+") as file:
        file.build_overviews([2])
    companion("<NoDataValue>7</NoDataValue>", "out.tif"), Path("out.TFW").write_text("1\n0\n0\n-1\n0\n0\n")
    run("pool in.tif out.tif --kernel 1 --force")
    assert sorted(path.name for path in Path().iterdir()) == ["in.tif", "out.tif"]
    Path("out.tfw").touch(), Path("out.jpg").touch()
    with pytest.raises(SystemExit, match=r"may belong to out\.jpg"):
        run("pool in.tif out.tif --force")


def late_palette():
    with opened("in.tif", "r+") as file:
        file.write_colormap(1, PALETTE)


def thematic():
    with opened("in.tif", "r+") as file:
        file.update_tags(1, LAYER_TYPE="thematic")


ENTRIES = "".join(f'<Entry c1="{i}" c2="{255 - i}" c3="7" c4="255"/>' for i in range(91))
TABLE = (
    '<GDALRasterAttributeTable tableType="thematic">'
    '<FieldDefn index="0"><Name>Count</Name><Type>0</Type><Usage>1</Usage></FieldDefn>'
    '<FieldDefn index="1"><Name>Cover</Name><Type>2</Type><Usage>2</Usage></FieldDefn>'
    '<Row index="0"><F>117</F><F>forest</F></Row></GDALRasterAttributeTable>'
)
MARKS = {
    'c1="50" c2="205"': late_palette,
    'c1="20" c2="235"': lambda: companion(f"<ColorTable>{ENTRIES}</ColorTable>"),
    "thematic": thematic,
    "water": lambda: companion("<CategoryNames><Category>water</Category></CategoryNames>"),
    "forest": lambda: companion(TABLE),
}


@pytest.mark.parametrize("command", ["pyramid", "pool", "filter"])
@pytest.mark.parametrize("kept", MARKS)
def test_classes_take_the_mode_and_keep_their_records(run, kept, command):
    geotiff(CLASSES), MARKS[kept]()
    assert run(f"{command} in.tif out.tif") == ""
    assert {*np.ravel(values(**{"overview_level": 0} if command == "pyramid" else {}))} == {*PALETTE}
    assert kept in described("out.tif")
    assert ("<F>117</F>" in described("out.tif")) == (kept == "forest" and command != "pool")


def test_classes_are_not_invented(run):
    geotiff(np.uint32([[0, 7], [900, 7]]), "mask.tif"), geotiff(np.ones((9, 9), np.int32), "labels.tif")
    geotiff(CLASSES, palette=PALETTE)
    for line, cause in (
        ("pyramid mask.tif out.tif", "--op mode"),
        ("filter labels.tif out.tif", "--op mode"),
        ("pool in.tif out.tif --op mode --compression jpeg", "blur classes"),
        ("pool in.tif out.jpg", "blur classes"),
    ):
        with pytest.raises(SystemExit, match=cause):
            run(line)


def test_a_mask_overrules_no_data(run):
    geotiff(np.uint8([[0, 0], [132, 0]]), mask=np.ones((2, 2)), nodata=0)
    run("pool in.tif out.tif --op mean"), run("pool in.tif chosen.tif --op mean --nodata 0")
    assert (values(masked=True), values("chosen.tif")) == ([[[33]]], [[[132]]])


def test_samples_of_few_bits(run):
    geotiff(np.ones((2, 2), np.uint8), nbits=1), geotiff(np.full((2, 2), 15, np.uint8), "white.tif", nbits=4)
    run("pool in.tif out.tif --op sum"), run("pool white.tif out.png"), run("pool white.tif same.tif")
    assert (values(), values("out.png"), values("same.tif")) == ([[[4]]], [[[255]]], [[[15]]])
    assert 'NBITS">4' in described("same.tif")


def test_polynomials_and_a_long_world_file(run):
    ones = [1.0] + [0.0] * 19
    sizes = {
        f"{name}_{part}": 8.0
        for name in ("line", "samp", "lat", "long", "height")
        for part in ("off", "scale")
    }
    terms = {f"{name}_{part}_coeff": ones for name in ("line", "samp") for part in ("num", "den")}
    rpcs = needs.module("rasterio.rpc").RPC(**sizes, **terms)
    geotiff(CLASSES, transform=None, crs=None, rpcs=rpcs, profile="BASELINE")
    (
        needs.module("tifffile").imwrite("scan.tiff", CLASSES),
        Path("scan.tiffw").write_text("2\n0\n0\n-2\n1\n9\n"),
    )
    assert Path("in.RPB").exists()
    run("pool in.tif out.tif"), run("pool scan.tiff placed.tif")
    with opened("out.tif") as file, opened("placed.tif") as placed:
        assert (file.rpcs.line_off, file.rpcs.samp_scale, file.rpcs.lat_off) == (3.75, 4, 8)
        assert tuple(placed.transform)[:6] == (4, 0, 0, 0, -4, 10)


def test_what_geotiff_keys_cannot_hold_goes_in_a_companion(run):
    point = needs.module("rasterio.control").GroundControlPoint
    pole = "+proj=ob_tran +o_proj=longlat +o_lon_p=0 +o_lat_p=39.25 +lon_0=18 +R=6371229"
    geotiff(CLASSES, "pole.tif", crs=pole)
    geotiff(CLASSES, transform=None, gcps=[point(i / 2000, 2, i, i % 7) for i in range(12100)])
    assert run("pyramid pole.tif turned.tif") + run("pool in.tif out.tif") == ""
    with opened("pole.tif") as before, opened("turned.tif") as after, opened("out.tif") as file:
        assert after.crs == before.crs and "ob_tran" in after.crs.to_proj4()
        assert (len(file.gcps[0]), file.gcps[0][4000].row) == (12100, 1)


def test_a_control_point_of_a_map_of_points_stays(run):
    point = needs.module("rasterio.control").GroundControlPoint
    geotiff(CLASSES, transform=None, gcps=[point(0, 0, 1, 2), point(8, 0, 3, 4), point(0, 8, 5, 6)])
    with opened("in.tif", "r+") as file:
        file.update_tags(AREA_OR_POINT="Point")
    run("pyramid in.tif out.tif")
    with opened("in.tif") as before, opened("out.tif") as after:
        assert [(p.row, p.col) for p in after.gcps[0]] == [(p.row, p.col) for p in before.gcps[0]]


@pytest.mark.parametrize("options", [{}, {"nodata": -9999}])
def test_nan_is_always_a_hole(run, options):
    geotiff(np.where(np.random.default_rng(0).random((33, 64)) < 0.02, np.nan, 5).astype("f4"), **options)
    run("pyramid in.tif out.tif --levels 4"), run("pool in.tif small.tif --op mean --output-size 5")
    assert {*np.ravel(values(overview_level=3)), *np.ravel(values("small.tif"))} == {5}


@pytest.mark.parametrize("name", ["out.npy", "out.ome.zarr", "out.ome.tif", "out.zarr", "out.nc", "out.png"])
@pytest.mark.parametrize("holes", [{"mask": [[1, 0]]}, {"nodata": 99}])
def test_holes_stay_holes_in_every_format(run, name, holes):
    geotiff(np.uint8([[5, 99]] * 2), **{key: own * 2 if key == "mask" else own for key, own in holes.items()})
    run(f"pool in.tif {name} --kernel 1"), run(f"pool {name} back.tif --op mean")
    assert values("back.tif")[0] == [[5]]


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_edges(run, dtype):
    np.save("flat.npy", np.full((5, 5), 100, dtype)), np.save("line.npy", np.ones((16, 1201), dtype))
    window = "--op avg --kernel 3 --stride 1 --padding 1"
    run(f"pool flat.npy out.npy {window}"), run(f"pool flat.npy counted.npy {window} --count-include-pad")
    assert (np.load("out.npy") == 100).all() and int(np.load("counted.npy")[0, 0]) == 44
    for options, width in (("", 76), ("--nodata 9", 76), ("--op avg", 76), ("--edge trim", 75)):
        run(f"pool line.npy out.npy --kernel 16 --force {options}")
        assert np.load("out.npy").shape == (1, width)


@pytest.mark.parametrize("options", ["", "--stride 1", "--output-size 1"])
def test_one_rule_for_a_mean_that_would_be_no_data(run, options):
    np.save("in.npy", np.int16([[-3, 2], [-2, 2]]))
    run(f"pool in.npy out.npy --op avg --nodata 0 {options}")
    assert np.load("out.npy").tolist() == [[-1]]


@pytest.mark.parametrize(("op", "real"), [("sum", 408), ("mean", 102), ("std", 1), ("var", 1), ("count", 4)])
def test_packed_values_decode_to_the_real_result(run, op, real):
    geotiff(np.int16([[2, 6], [6, 2]]), nodata=8)
    with opened("in.tif", "r+") as file:
        file.scales, file.offsets = [0.5], [100]
    run(f"pool in.tif out.tif --op {op} --dtype float32")
    with opened("out.tif") as file:
        assert_allclose(file.read(masked=True).filled(0) * file.scales[0] + file.offsets[0], real, rtol=1e-6)


def test_a_good_run_is_silent_and_so_is_gdal(run, caplog, monkeypatch):
    lowest = float(np.finfo(np.float32).min)
    geotiff(np.float32([[1, lowest], [3, lowest]]), nodata=lowest)
    with opened("in.tif", "r+") as file:
        (
            file.update_tags(TIFFTAG_IMAGEDESCRIPTION="Höhen", SENSOR="MSI"),
            file.update_tags(ns="OTHER", key="kept"),
        )
    with monkeypatch.context() as patch:
        patch.setattr(logging.root, "handlers", [])  # As in a real run, where a stray record is printed.
        assert run("pyramid in.tif out.tif") == ""
    with caplog.at_level(logging.WARNING), opened("out.tif") as file:
        assert (file.tags()["TIFFTAG_IMAGEDESCRIPTION"], file.tags(ns="OTHER")) == ("Höhen", {"key": "kept"})
    assert not caplog.records and values(overview_level=0) == [[[2]]]


@pytest.mark.parametrize(
    ("name", "driver"),
    [
        ("in.img", "HFA"),
        ("in.asc", "AAIGrid"),
        ("in.jp2", "JP2OpenJPEG"),
        ("in.bil", "EHdr"),
        ("in.png", "PNG"),
        ("in.vrt", "VRT"),
    ],
)
def test_other_formats(run, any_size, name, driver):
    geotiff(data := np.arange(40 * 50, dtype=np.uint16).reshape(40, 50), "source.tif")
    needs.module("rasterio.shutil").copy(
        "source.tif", name, driver, **{"REVERSIBLE": True, "QUALITY": 100} if "JP2" in driver else {}
    )
    run(f"pyramid {name} out.tif")
    with opened("out.tif") as file:
        assert (file.crs.to_epsg(), file.bounds) == (32633, (5e5, 4e6 - 400, 5e5 + 500, 4e6))
        assert_array_equal(file.read(1), data)
