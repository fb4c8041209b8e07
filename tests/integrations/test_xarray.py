"""xarray in, xarray out. Reducing and then decoding equals decoding and then reducing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import poolkit as pk
from support import needs


@pytest.fixture
def xr():
    return needs.module("xarray")


@pytest.fixture
def scene(xr):
    values = np.random.default_rng(0).random((5, 7, 9, 3))
    values[values < 0.2] = np.nan
    coords = {
        "time": np.datetime64("2020-01-01", "ns") + np.arange(5) * np.timedelta64(1, "D"),
        "y": ("y", 100 - 10 * np.arange(7), {"units": "m"}),
        "x": np.arange(9) + 0.5,
        "band": ["r", "g", "b"],
        "height": (("y", "x"), np.arange(63.0).reshape(7, 9)),
        "sensor": "a",
    }
    return xr.DataArray(values, coords, ("time", "y", "x", "band"), "light", {"units": "W"})


@pytest.mark.parametrize(("edge", "boundary"), [("keep", "pad"), ("trim", "trim")])
@pytest.mark.parametrize("op", ["mean", "max", "median"])
@pytest.mark.filterwarnings("ignore:All-NaN")
def test_equals_coarsen(xr, scene, op, edge, boundary):
    block = {"x": 2, "y": 3, "time": 2}
    result = pk.block_reduce(scene, block, op, edge=edge)
    wanted = getattr(scene.coarsen(block, boundary), op)()
    if edge == "keep":  # The last cell of a map is as large as the others.
        wanted = wanted.assign_coords(y=[90, 60, 30], x=[1, 3, 5, 7, 9])
    xr.testing.assert_allclose(result, wanted)
    assert (result.name, result.attrs, result.y.attrs) == ("light", {"units": "W"}, {"units": "m"})


def test_a_number_is_for_the_axes_of_the_map(scene):
    assert pk.block_reduce(scene, 2).shape == (5, 4, 5, 3)
    with pytest.raises(ValueError, match="give the sizes by name"):
        pk.block_reduce(scene.rename(y="a", x="b"), 2)
    assert pk.block_reduce(scene, (1, 1, 1, 2)).band.values.tolist() == ["r", "b"]
    with pytest.raises(ValueError, match="names 'z'"):
        pk.block_reduce(scene, {"z": 2})
    with pytest.raises(TypeError, match="pass its data"):
        pk.max_pool2d(scene, 2)


def test_stacked_dimensions(scene):
    stacked = scene.stack(sample=("time", "band"))
    assert pk.block_reduce(stacked, 2).sample.equals(stacked.sample)
    assert pk.block_reduce(stacked, {"sample": 3}).time.values.tolist() == scene.time.values.tolist()


def test_a_lazy_pyramid_of_a_data_set(xr, scene):
    needs.module("dask.array")
    data = xr.Dataset({"light": scene.chunk(y=4, x=4), "gain": ("band", [1, 2, 3])}, attrs={"title": "t"})
    levels = pk.pyramid(data, 3)
    assert all(level.light.chunks and level.attrs == data.attrs for level in levels)
    for number, level in enumerate(levels, 1):
        xr.testing.assert_allclose(level.light.compute(), pk.block_reduce(scene, 2**number))
        xr.testing.assert_identical(level.gain, data.gain)


def test_no_data_and_the_transform_come_from_attributes(xr):
    reference = xr.Variable((), 0, {"GeoTransform": "500.0 10.0 0.0 900.0 0.0 -10.0"})
    values = np.array([[100, 100], [100, -9999]], np.int16)
    x = xr.DataArray(values, {"spatial_ref": reference}, ("y", "x"), attrs={"_FillValue": np.int16(-9999)})
    result = pk.block_reduce(x, {"y": 2, "x": 4}, dtype="float32")
    assert result.item() == 100 and result.attrs["_FillValue"].dtype == np.float32
    assert result.spatial_ref.attrs["GeoTransform"] == "500.0 40.0 0.0 900.0 0.0 -20.0"
    assert x.spatial_ref.attrs == reference.attrs


def stored_variable(xr, rng):
    """Numbers as a file holds them, with some of the attributes that say how to read them."""
    dtype = np.dtype(rng.choice(["int8", "uint8", "int16", "int32", "float32", "float64"]))
    values = rng.integers(-5 if dtype.kind != "u" else 0, 6, (2, *rng.integers(3, 12, 2))).astype(dtype)
    if dtype.kind == "f":
        values[rng.random(values.shape) < 0.2] = np.nan
    choices = {
        "_FillValue": dtype.type(0),
        "missing_value": dtype.type(rng.choice([0, 3])),
        "scale_factor": rng.choice([0.5, -2.0, 1.0]),
        "add_offset": rng.choice([273.0, 0.0]),
    }
    attrs = {key: value for key, value in choices.items() if rng.random() < 0.5}
    if dtype == np.int8 and rng.random() < 0.5:
        attrs["_Unsigned"] = "true"
    return xr.Dataset({"v": (("time", "y", "x"), values, attrs)})


@pytest.mark.filterwarnings("ignore:.*multiple fill values", "ignore::RuntimeWarning")
@pytest.mark.parametrize("op", ["mean", "sum", "max", "min", "median", "std"])
@pytest.mark.parametrize("seed", range(40))
def test_reducing_commutes_with_decoding(xr, seed, op):
    needs.module("dask")
    rng = np.random.default_rng(seed)
    stored, block = stored_variable(xr, rng), {"y": int(rng.integers(1, 4)), "x": 2}
    blocks = xr.decode_cf(stored).v.coarsen(block, "pad")
    wanted = getattr(blocks, op)().where(blocks.count() > 0)
    for source in (stored, xr.decode_cf(stored), stored.chunk(x=3)):
        result = xr.decode_cf(pk.block_reduce(source, block, op, device="reference").compute())
        assert_allclose(result.v, wanted, 1e-6, 1e-4 * (op == "std"))


@pytest.mark.filterwarnings("ignore:.*multiple fill values", "ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(24))
def test_a_sliding_statistic_is_that_of_rolling_after_decoding(xr, seed):
    needs.module("dask")
    rng = np.random.default_rng(seed)
    stored, size = stored_variable(xr, rng), {"y": int(rng.integers(1, 4)), "x": int(rng.integers(2, 4))}
    min_count, center = int(rng.integers(1, 3)), bool(seed % 2)
    windows = xr.decode_cf(stored).v.astype(float).rolling(size, min_count, center)
    options = {"align": "center" if center else "end", "min_count": min_count}
    for number, op in enumerate(["mean", "sum", "max", "min", "median", "var", "std"]):
        source = (stored, xr.decode_cf(stored), stored.chunk(x=3))[(seed + number) % 3]
        result = pk.window_reduce(source, size, op, device="reference" if seed else "cpu", **options)
        assert_allclose(xr.decode_cf(result.compute()).v, getattr(windows, op)(), 1e-6, 1e-9, err_msg=op)


def test_a_sliding_statistic_keeps_the_grid(xr, scene):
    counts = pk.window_reduce(scene, 3, "count")
    xr.testing.assert_identical(counts.coords.to_dataset(), scene.coords.to_dataset())
    assert counts.dtype == np.int64 and "units" not in counts.attrs
    marked = grid(xr, np.int16([-4, 0, -2]), _FillValue=np.int16(0))
    assert pk.window_reduce(marked, {"x": 3}, border="constant").values.tolist() == [[-2, -3, -1]]


def grid(xr, values, **attrs):
    return xr.DataArray(np.atleast_2d(values), dims=("y", "x"), attrs=attrs, name="v")


def test_every_mark_and_nan_are_missing(xr, device):
    x = grid(xr, np.float32([1, -999, 3, -9999, np.nan]), _FillValue=-9999, missing_value=-999)
    assert pk.block_reduce(x, 5, device=device).item() == 2


def test_a_sum_of_packed_values(xr, device):
    x = grid(xr, np.int16([1, 1, 1, 1]), add_offset=np.float32(273), scale_factor=np.float32(1))
    assert xr.decode_cf(pk.block_reduce(x, 4, "sum", device=device).to_dataset()).v.item() == 1096


def test_a_mean_is_not_rounded(xr, device):
    assert pk.block_reduce(grid(xr, [True, False, False, False]), 4, device=device).item() == 0.25
    assert pk.block_reduce(grid(xr, np.int16([1, 2])), 2, dtype="int16", device=device).dtype == np.int16


def test_a_sum_never_reads_as_a_hole(xr, device):
    x = grid(xr, np.int16([-3, 3, -1, 1, 0, 0, 0, 0]), _FillValue=np.int16(0))
    for sums in (pk.block_reduce(x, 4, "sum", device=device), pk.pyramid(x, 2, 2, "sum", device=device)[1]):
        assert_array_equal(xr.decode_cf(sums.to_dataset()).v, [[0, np.nan]])


def test_a_pyramid_of_medians_knows_the_holes_of_each_level(xr, monkeypatch):
    needs.module("dask")
    monkeypatch.setattr("poolkit.integrations.dask.blocks._SMALL_TILE", 1)
    x = grid(xr, np.int16([1, 2, *[-1] * 6]), _FillValue=-1)
    for source in (x, x.chunk(x=2)):
        assert pk.pyramid(source, 3, 2, "median", device="reference")[2].values == 1.5


def test_labels_keep_their_type_and_their_mark(xr):
    x = grid(xr, np.int64([2**62 + 1, -1, -1, -1]), _FillValue=-1, scale_factor=1.0, add_offset=0.0)
    result = pk.block_reduce(x, 2, "mode")
    assert result.values.tolist() == [[2**62 + 1, -1]] and result.attrs == x.attrs


@pytest.mark.heavy
def test_a_file_holds_the_result_whatever_its_packing_was(xr, tmp_path):
    needs.module("netCDF4")
    grid(xr, np.int16([30000, 30000, -3, 3]), _FillValue=np.int16(0)).to_netcdf(tmp_path / "in.nc")
    with xr.open_dataset(tmp_path / "in.nc") as opened:
        for op, wanted in {"sum": [60000, 0], "mean": [30000, 0], "max": [30000, 3]}.items():
            pk.block_reduce(opened, 2, op).to_netcdf(tmp_path / f"{op}.nc")
            assert xr.load_dataset(tmp_path / f"{op}.nc").v.values.tolist() == [wanted]


def test_time_is_not_taken_for_an_axis_of_the_map(xr):
    cube = xr.DataArray(np.ones((4, 6, 8)), dims=("rlat", "rlon", "time"))
    assert pk.block_reduce(cube, 2).shape == (2, 3, 8)
    data = xr.Dataset({"land": cube[..., 0], "tas": cube.transpose("time", ...)})
    assert pk.block_reduce(data, (2, 3)).tas.shape == (8, 2, 2)
    marked = {"a": ("a", np.arange(4), {"axis": "Y"}), "b": ("b", np.arange(6), {"units": "degrees_east"})}
    assert pk.block_reduce(cube.rename(rlat="a", rlon="b").assign_coords(marked), 2).shape == (2, 3, 8)
    with pytest.raises(ValueError, match="give the sizes by name"):
        pk.block_reduce(cube[0].rename(rlon="station"), 2)


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
@pytest.mark.heavy
def test_bounds_are_those_of_the_blocks(xr, calendar):
    needs.module("cftime")
    edges, time = np.arange(5.0), {"units": "days since 2000-01-01", "calendar": calendar, "bounds": "span"}
    pairs = np.stack([edges[:-1], edges[1:]], -1)
    stored = xr.Dataset(
        {
            "v": (("time", "lat", "lon"), np.ones((4, 4, 4))),
            "lat_bnds": (("lat", "nv"), pairs),
            "lon_bnds": (("lon", "nv"), pairs[::-1]),
            "span": (("time", "nv"), pairs),
        },
        {"time": ("time", edges[:-1] + 0.5, time), "lat": edges[:-1] + 0.5, "lon": edges[:0:-1] - 0.5},
    )
    block = {"time": 2, "lat": 2, "lon": 2}
    result = pk.block_reduce(stored, block, "sum")
    assert result.lat_bnds.values.tolist() == result.span.values.tolist() == [[0, 2], [2, 4]]
    assert result.lon_bnds.values.tolist() == [[2, 4], [0, 2]]
    xr.testing.assert_identical(pk.block_reduce(xr.decode_cf(stored), block, "sum"), xr.decode_cf(result))
    short = pk.block_reduce(stored, 3)
    assert short.lat_bnds.values.tolist() == [[0, 3], [3, 6]] and short.lat.values.tolist() == [1.5, 4.5]


def test_a_curved_grid_across_the_date_line(xr):
    corners = np.add.outer(100 * np.arange(3), np.arange(5))
    vertices = np.stack([corners[:-1, :-1], corners[:-1, 1:], corners[1:, 1:], corners[1:, :-1]], -1)
    coords = {
        "nav_lat": (("j", "i"), np.zeros((2, 4)), {"units": "degrees_north", "bounds": "corners"}),
        "nav_lon": (("j", "i"), [[175.0, 177, 179, -177]] * 2, {"units": "degrees_east"}),
    }
    data = xr.Dataset(
        {"v": (("j", "i", "k"), np.ones((2, 4, 3))), "corners": (("j", "i", "n"), vertices)}, coords
    )
    result = pk.block_reduce(data, 2)
    assert result.nav_lon.values.tolist() == [[176, -179]] and result.v.shape == (1, 2, 3)
    assert result.corners.values.tolist() == [[[0, 2, 202, 200], [2, 4, 204, 202]]]


@pytest.mark.parametrize("as_data", [False, True])
@pytest.mark.heavy
def test_a_raster_gets_larger_cells_from_the_same_corner(xr, tmp_path, as_data):
    rasterio, _ = needs.module("rasterio"), needs.module("rioxarray")
    centres = 10 * np.arange(5) + 5.0
    x = grid(xr, np.ones((5, 5)), res=(10, 10)).assign_coords(y=900 - centres, x=500 + centres)
    data = x.rio.write_crs(32633).rio.write_transform().to_dataset()
    result = pk.block_reduce(data.reset_coords("spatial_ref") if as_data else data, 2)
    assert result.spatial_ref.attrs["GeoTransform"] == "500.0 20.0 0.0 900.0 0.0 -20.0"
    assert "res" not in result.v.attrs and "res" in data.v.attrs
    assert data.spatial_ref.attrs["GeoTransform"] == "500.0 10.0 0.0 900.0 0.0 -10.0"
    result.set_coords("spatial_ref").v.rio.to_raster(tmp_path / "half.tif")
    with rasterio.open(tmp_path / "half.tif") as written:
        assert tuple(written.transform)[:6] == (20, 0, 500, 0, -20, 900)


@pytest.mark.heavy
def test_control_points_move_with_the_cells(xr):
    control, _ = needs.module("rasterio.control"), needs.module("rioxarray")
    x = grid(xr, np.ones((8, 8))).rio.write_gcps([control.GroundControlPoint(4, 8, 1.0, 2.0, 0.0)], 4326)
    (point,) = pk.block_reduce(x, (2, 4)).rio.get_gcps()
    assert (point.row, point.col, point.x) == (2, 2, 1)


def test_times_as_data(xr):
    days = np.array(["2020-01-01", "2020-01-03", "NaT", "NaT"], "M8[ns]")
    assert_array_equal(pk.block_reduce(grid(xr, days), 2), np.array([["2020-01-02", "NaT"]], "M8[ns]"))
