"""NetCDF and Zarr data sets mean what xarray says, and open in it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from support import needs
from support.maps import geotiff, opened, values

KELVINS = 250 + np.random.default_rng(0).integers(0, 100, (3, 8, 12)) / 2
KELVINS[:, :2, :3] = np.nan


def climate(name):
    """Packed, with holes, times, bounds and a second variable."""
    xr, lat = needs.module("xarray"), 50.5 - np.arange(8)
    coords = {
        "time": np.arange("2020-01", "2020-04", dtype="M8[M]").astype("M8[ns]"),
        "lat": ("lat", lat, {"units": "degrees_north", "bounds": "lat_bnds"}),
        "lon": ("lon", 0.5 + np.arange(12), {"units": "degrees_east"}),
    }
    variables = {
        "tas": (("time", "lat", "lon"), KELVINS, {"units": "K", "long_name": "Air temperature"}),
        "land": (
            ("lat", "lon"),
            np.int8(KELVINS[0] > 270) * 4,
            {"flag_values": [0, 4], "flag_meanings": "sea land"},
        ),
        "lat_bnds": (("lat", "two"), lat[:, None] + [0.5, -0.5]),
        "co2": ("time", [410, 411, 412]),
    }
    dataset = xr.Dataset(variables, coords, {"title": "A model"})
    packing = {"tas": {"dtype": "int16", "scale_factor": 0.5, "add_offset": 250, "_FillValue": -1}}
    (dataset.to_netcdf if name.endswith(".nc") else dataset.to_zarr)(name, encoding=packing)
    return dataset


def read(name):
    return needs.module("xarray").load_dataset(name, engine="netcdf4" if name.endswith(".nc") else "zarr")


@pytest.mark.parametrize(("source", "target"), [("in.nc", "out.zarr"), ("in.zarr", "out.nc")])
def test_every_variable_and_coordinate_comes_along(run, any_size, source, target):
    given = climate(source)
    assert run(f"pool {source} {target}") == ""
    found = read(target)
    assert_array_equal(found.tas, given.tas.coarsen(lat=2, lon=2).max())
    assert_array_equal(found.lat_bnds[0], [51, 49])
    assert found.lat[0] == 50 and found.time.equals(given.time) and found.co2.equals(given.co2)
    assert (found.title, found.land.flag_meanings) == ("A model", "sea land")
    assert found.tas.encoding["dtype"] == np.int16 and given.tas.long_name == found.tas.long_name
    assert run(f"filter {source} {target} --force") == ""
    assert read(target).lat_bnds.equals(given.lat_bnds) and {*read(target).land.values.flat} == {0, 4}


def test_windows_lie_at_their_centres(run):
    climate("in.nc")
    assert "bounds" in run("pool in.nc out.nc --kernel 4 --stride 2")
    assert_allclose(read("out.nc").lon, [2, 4, 6, 8, 10])


@pytest.mark.parametrize("source", ["in.nc --image tas", "in.zarr --image tas", "in.zarr/tas"])
def test_a_variable_becomes_a_map_with_a_band_for_each_time(run, source):
    name = source.replace("/", " ").split()[0]
    climate(name)
    with pytest.raises(SystemExit, match=r"--image: .*'tas'"):
        run(f"pyramid {name} out.tif")
    run(f"pyramid {source} out.tif")
    with opened("out.tif") as file:
        assert (file.crs.to_epsg(), file.bounds, file.units) == (4326, (0, 43, 12, 51), ("K",) * 3)
        assert_array_equal(
            (file.read(masked=True) * file.scales[2] + file.offsets[2]).filled(np.nan), KELVINS
        )


@pytest.mark.parametrize("name", ["out.zarr", "out.nc"])
def test_a_map_opens_in_xarray_and_comes_back(run, name):
    geotiff(np.int16([[1, 3, -9, -9]] * 4), nodata=-9)
    assert run(f"pool in.tif {name} --op mean") + run(f"pyramid {name} back.tif") == ""
    found = read(name)
    assert_array_equal(found.data, [[2, np.nan]] * 2)
    assert found.x.values.tolist() == [5e5 + 10, 5e5 + 30] and "33N" in found.spatial_ref.crs_wkt
    with opened("back.tif") as file:
        assert (file.crs.to_epsg(), file.res, file.nodata) == (32633, (20, 20), -9)


def test_fill_values(run):
    xr, zarr = needs.module("xarray"), needs.module("zarr")
    dataset = xr.Dataset({"v": (("y", "x"), np.int16([[0, 4], [0, 8]]))})
    dataset.to_zarr("in.zarr", zarr_format=2, encoding={"v": {"_FillValue": 0}})
    zarr.create_array("bare.zarr", data=np.int16([[-9999, 4]]), fill_value=-9999)
    run("pool in.zarr out.tif --op mean"), run("pool bare.zarr out.zarr --op mean")
    assert values() == [[[6]]]
    assert (zarr.open("out.zarr")[...].tolist(), zarr.open("out.zarr").fill_value) == ([[4]], -9999)


def test_longitudes_across_the_seam(run):
    coords = {"lon": [177.0, 179, -179, -177], "lat": [1.0, 0]}
    needs.module("xarray").Dataset({"v": (("lat", "lon"), np.ones((2, 4)))}, coords).to_netcdf("in.nc")
    run("pool in.nc out.nc --stride 1")
    assert read("out.nc").lon.values.tolist() == [178, 180, -178]


def test_gdals_zarr_keeps_its_crs(run):
    geotiff(np.ones((4, 4), np.uint8)), needs.module("rasterio.shutil").copy("in.tif", "in.zarr", "Zarr")
    run("pool in.zarr out.tif")
    with opened("out.tif") as file:
        assert (file.crs.to_epsg(), file.res) == (32633, (20, 20))


def test_a_text_with_a_fill_value_opens_in_zarr(run):
    dataset = climate("plain.nc").assign(source=("time", np.bytes_(["model", "buoy", "ship"])))
    dataset.to_netcdf("in.nc", encoding={"source": {"_FillValue": b" "}})
    run("pool in.nc out.zarr")
    assert read("out.zarr").source.values.tolist() == [b"model", b"buoy", b"ship"]
