"""Volumes keep their axes, pixel sizes and channels, as the microscopy tools see them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import poolkit as pk
from support import needs

CELLS = np.random.default_rng(0).integers(0, 4096, (2, 4, 3, 20, 36), np.uint16)
SIZES = {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 2.0, "TimeIncrement": 30.0}
NAMES = ["DAPI", "α-tubulin", "R&D"]  # noqa: RUF001


def ome_tiff(axes="TZCYX", **options):
    data = CELLS[tuple(slice(None) if letter in axes else 0 for letter in "TZCYX")]
    metadata = {"axes": axes, **SIZES, "Channel": {"Name": NAMES, "Color": [65535, 16711935, -16776961]}}
    needs.module("tifffile").imwrite(
        "in.ome.tif", data, photometric="minisblack", metadata=metadata, **options
    )
    return data


def ome_pixels(path):
    tifffile = needs.module("tifffile")
    with tifffile.TiffFile(path) as tiff:
        pixels = tifffile.xml2dict(tiff.ome_metadata)["OME"]["Image"]["Pixels"]
        return tiff.series[0].axes, pixels, [level.asarray() for level in tiff.series[0].levels]


@pytest.mark.parametrize("name", ["out.ome.tif", "out.tif"])
@pytest.mark.parametrize("axes", ["ZYX", "TZYX", "TZCYX"])
def test_ome_tiff_keeps_its_axes(run, axes, name):
    data = ome_tiff(axes)
    assert run(f"pool in.ome.tif {name} --op mean --kernel 2,2,4") == ""
    found, pixels, (result,) = ome_pixels(name)
    assert found == axes and [pixels[f"PhysicalSize{letter}"] for letter in "ZYX"] == [4, 0.5, 1]
    assert_array_equal(result, pk.block_reduce(data, tuple({"Z": 2, "Y": 2, "X": 4}.get(a, 1) for a in axes)))


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_a_pyramidal_ome_tiff(run, any_size, compression):
    data = ome_tiff(compression=compression)
    run("pyramid in.ome.tif out.ome.tif --levels 2")
    axes, pixels, levels = ome_pixels("out.ome.tif")
    assert axes == "TZCYX" and pixels.items() >= SIZES.items()
    assert [(c["Name"], c["Color"]) for c in pixels["Channel"]][1:] == [
        (NAMES[1], 16711935),
        ("R&D", -16776961),
    ]
    for level, size in zip(levels, (1, 2, 4), strict=True):
        assert_array_equal(level, pk.block_reduce(data, (1, 1, 1, size, size)), strict=True)
    with pytest.raises(SystemExit, match=r"use \.ome\.zarr"):
        run("pyramid in.ome.tif flat.ome.tif --kernel 2,2,2")


@pytest.mark.heavy
def test_an_ome_zarr_validates_and_reads_back(run, any_size):
    data = ome_tiff().swapaxes(1, 2)
    assert run("pyramid in.ome.tif out.ome.zarr --levels 2 --kernel 2,2,2") == ""
    needs.module("ome_zarr_models.v05").Image.from_zarr(
        needs.module("zarr").open_group("out.ome.zarr", mode="r")
    )
    (node,) = needs.module("ome_zarr.reader").Reader(needs.module("ome_zarr.io").parse_url("out.ome.zarr"))()
    assert [(a["name"], a.get("unit")) for a in node.metadata["axes"]][:3] == [
        ("t", "second"),
        ("c", None),
        ("z", "micrometer"),
    ]
    scale, shift = node.metadata["coordinateTransformations"][2]
    assert (scale["scale"], shift["translation"]) == ([30, 1, 8, 1, 1], [0, 0, 3, 0.375, 0.375])
    assert node.metadata["channel_names"] == NAMES
    for level, size in zip(node.data, (1, 2, 4), strict=True):
        assert_array_equal(level.compute(), pk.block_reduce(data, (1, 1, size, size, size)), strict=True)

    assert run("pool out.ome.zarr back.ome.tif --kernel 1") == ""
    axes, pixels, (back,) = ome_pixels("back.ome.tif")
    assert axes == "TCZYX" and pixels.items() >= SIZES.items() and pixels["Channel"][0]["Name"] == "DAPI"
    assert_array_equal(back, data)


def test_the_root_of_an_older_ome_zarr_is_its_finest_level(run):
    root = needs.module("zarr").create_group("in.zarr", zarr_format=2)
    (
        root.create_array("s0", data=np.uint32([[[7, 7], [1, 9]]] * 5)),
        root.create_array("s1", shape=(5, 1, 1), dtype="u4"),
    )
    levels = [
        {"path": f"s{i}", "coordinateTransformations": [{"type": "scale", "scale": [3, 1 + i, 1 + i]}]}
        for i in (0, 1)
    ]
    axes = [{"name": name, "type": "space", "unit": "nanometer"} for name in "zyx"]
    root.attrs.update(
        {"multiscales": [{"version": "0.4", "axes": axes, "datasets": levels}], "image-label": {}}
    )
    run("pyramid in.zarr out.ome.tif")
    found, pixels, (_, modes) = ome_pixels("out.ome.tif")
    assert (found, pixels["PhysicalSizeZ"], pixels["PhysicalSizeZUnit"]) == ("ZYX", 3, "nm")
    assert modes.ravel().tolist() == [7] * 5


def test_an_imagej_hyperstack_stays_one(run):
    tifffile = needs.module("tifffile")
    metadata = {"axes": "TZCYX", "unit": "um", "spacing": 2.0, "finterval": 30.0}
    tifffile.imwrite("in.tif", CELLS, imagej=True, resolution=(4, 4), metadata=metadata)
    assert run("pool in.tif out.tif --kernel 2,2,2") + run("pool in.tif out.ome.tif") == ""
    with tifffile.TiffFile("out.tif") as tiff:
        assert (tiff.series[0].axes, tiff.pages[0].resolution) == ("TZCYX", (2, 2))
        assert tiff.imagej_metadata.items() >= {"unit": "um", "spacing": 4, "finterval": 30}.items()
    assert ome_pixels("out.ome.tif")[1].items() >= {"PhysicalSizeX": 0.5, "PhysicalSizeXUnit": "µm"}.items()


@pytest.mark.parametrize("options", ["--op mean", "--stride 2 --kernel 3 --padding 1"])
@pytest.mark.parametrize(
    ("names", "shape"), [("y x band", (8, 10, 6)), ("lat time lon", (8, 20, 3)), ("x y z", (8, 10, 6))]
)
def test_zarr_is_pooled_by_the_names_of_its_axes(run, any_size, names, shape, options):
    zarr = needs.module("zarr")
    data = np.ones((16, 20, 6), np.float32)
    zarr.create_array("in.zarr", data=data, dimension_names=names.split(), attributes={"units": "K"})
    run(f"pool in.zarr out.zarr {options}")
    out = zarr.open("out.zarr")
    assert (out.shape, out.metadata.dimension_names, out.attrs["units"]) == (shape, (*names.split(),), "K")


@pytest.mark.parametrize(
    "name", ["out.tif", "out.tif --compression deflate", "out.ome.tif", "out.zarr", "out.ome.zarr"]
)
@pytest.mark.parametrize(
    ("layout", "shape"), [("CHW", (3, 8, 2)), ("HWC", (2, 8, 6)), ("HWC", (8, 6, 1)), ("TZYX", (2, 3, 5, 1))]
)
def test_our_outputs_read_back_with_their_axes(run, layout, shape, name):
    data = np.arange(np.prod(shape), dtype=np.uint8).reshape(shape)
    np.save("in.npy", data)
    run(f"pool in.npy {name} --kernel 1 --layout {layout}")
    run(f"pool {name.split()[0]} back.npy --kernel 100 --op max --ceil-mode")
    wanted = data.max(axis=tuple(i for i, letter in enumerate(layout) if letter in "HWYX"))
    assert np.load("back.npy").ravel().tolist() == wanted.ravel().tolist()


def test_zarr_keeps_its_packing_and_holes_and_drops_stale_geometry(run):
    zarr = needs.module("zarr")
    attributes = {"_FillValue": -1, "scale_factor": 0.5, "add_offset": 3, "resolution": [10, 10]}
    zarr.create_array("in.zarr", data=np.int16([[-1, -1, 4, -1]]), attributes=attributes)
    assert "attribute 'resolution'" in run("pool in.zarr out.zarr --op mean")
    out = zarr.open("out.zarr")
    assert out[...].tolist() == [[-1, 4]] and {**out.attrs, "resolution": [10, 10]} == attributes
    run("pool out.zarr out.tif --kernel 1")
    with needs.module("rasterio").open("out.tif") as file:
        assert (file.nodata, file.scales, file.offsets) == (-1, (0.5,), (3,))
