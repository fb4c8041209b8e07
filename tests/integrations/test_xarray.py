"""xarray in, xarray out."""

import numpy as np
import pytest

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
    xr.testing.assert_allclose(result, wanted)
    assert (result.name, result.attrs, result.y.attrs) == ("light", {"units": "W"}, {"units": "m"})


def test_a_number_is_for_the_axes_of_the_map(scene):
    assert pk.block_reduce(scene, 2).shape == (5, 4, 5, 3)
    assert pk.block_reduce(scene.rename(y="a", x="b"), 2).shape == (5, 7, 5, 2)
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
