"""The files that commit d02188e wrote still open whole, and ``--force`` still replaces them."""

import shutil

import pytest
from numpy.testing import assert_array_equal

from support import needs
from support.maps import opened

FILES = needs.TESTS / "data" / "released_d02188e"


@pytest.mark.parametrize(
    ("name", "twin"),
    [("map.tif", "map.tif"), ("cog.tif", "cog.tif"), ("map.zarr", "map.tif"), ("map.ome.zarr", "cog.tif")],
)
def test_a_map(run, name, twin):
    assert run(f"pool {FILES / name} out.tif --kernel 1 --op max").count("note") == (name == "map.ome.zarr")
    kept = "nodata scales offsets units descriptions" + " crs transform" * (name != "map.ome.zarr")
    with opened(FILES / twin) as before, opened("out.tif") as after:
        assert_array_equal(after.read(), before.read(), strict=True)
        for field in kept.split():
            assert getattr(after, field) == getattr(before, field), field


@pytest.mark.parametrize("name", ["cells.ome.tif", "cells.ome.zarr"])
def test_a_volume(run, name):
    assert run(f"pool {FILES / name} out.ome.tif --kernel 1") == ""
    pixels, read = (
        needs.module("ome_types").from_tiff("out.ome.tif").images[0].pixels,
        needs.module("tifffile").imread,
    )
    assert [channel.name for channel in pixels.channels] == ["DAPI", "GFP"]
    assert (pixels.physical_size_x, pixels.physical_size_z, pixels.physical_size_z_unit.value) == (
        0.5,
        2,
        "µm",
    )
    assert_array_equal(read("out.ome.tif"), read(FILES / "cells.ome.tif"), strict=True)


@pytest.mark.parametrize(("command", "name"), [("pool", "map.zarr"), ("pyramid", "map.ome.zarr")])
def test_force_replaces_a_store(run, command, name):
    shutil.copytree(FILES / name, name)
    run(f"{command} {FILES / 'cog.tif'} {name} --force --kernel 4")
    assert needs.module("zarr").open(name)["data" if command == "pool" else "1"].size == 2 * 6 * 8
