"""A microscope's records are carried whole, and only their sizes change."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support import needs
from support.maps import opened

PLANES = np.random.default_rng(0).integers(0, 4096, (2, 8, 12), np.uint16)


@pytest.fixture
def tifffile():
    return needs.module("tifffile")


def record(path):
    return needs.module("ome_types").from_tiff(path, validate=False)


def test_imagej_writes_no_compression_tag_and_a_ramp_is_no_palette(run, tifffile):
    ramp = np.zeros((3, 256), np.uint16)
    ramp[0] = np.arange(256) * 257
    metadata = {"unit": "um", "cf": 0, "c0": -5.0, "c1": 2.0, "vunit": "OD", "Info": "lens 40x"}
    tifffile.imwrite(
        "in.tif",
        np.uint8([[10, 20], [30, 40]]),
        imagej=True,
        colormap=ramp,
        resolution=(4, 4),
        metadata=metadata,
    )
    with tifffile.TiffFile("in.tif") as tiff:
        at = tiff.pages.first.tags["Compression"].offset
    content = Path("in.tif").read_bytes()
    Path("in.tif").write_bytes(content[:at] + (260).to_bytes(2, "little") + content[at + 2 :])
    run("pyramid in.tif cog.tif")
    assert run("pool in.tif out.tif --op mean") == ""
    assert tifffile.imread("cog.tif", key=1).tolist() == tifffile.imread("out.tif").tolist() == [[25]]
    with tifffile.TiffFile("out.tif") as tiff:
        assert tiff.imagej_metadata.items() >= metadata.items() and tiff.pages.first.resolution == (2, 2)
        assert_array_equal(tiff.pages.first.colormap, ramp)


def test_a_pyramid_of_a_stack_keeps_its_planes_apart(run, tifffile):
    metadata = {"axes": "ZYX", "unit": "um", "spacing": 2.5}
    tifffile.imwrite("in.tif", PLANES, imagej=True, resolution=(4, 4), metadata=metadata)
    assert run("pyramid in.tif out.tif --levels 1") == ""
    pixels = record("out.tif").images[0].pixels
    assert (pixels.size_z, pixels.physical_size_z, pixels.physical_size_x) == (2, 2.5, 0.25)


def test_an_ome_record_is_carried(run, tifffile):
    dyes = {"Name": ["DAPI", "GFP"], "Fluor": ["a", "b"], "EmissionWavelength": [461.0, 509.0]}
    metadata = {"axes": "CYX", "Name": "Zelle ä", "AcquisitionDate": "2020-01-02T03:04:05", "Channel": dyes}
    tifffile.imwrite("in.ome.tif", PLANES, metadata=metadata | {"PhysicalSizeX": 0.25})
    assert run("pool in.ome.tif out.ome.tif") == ""
    (before,), (after,) = record("in.ome.tif").images, record("out.ome.tif").images
    assert (after.name, after.acquisition_date) == (before.name, before.acquisition_date)
    assert after.pixels.channels == before.pixels.channels
    assert (after.pixels.size_x, after.pixels.physical_size_x) == (6, 0.5)


def test_a_set_of_files_is_spared_and_must_be_whole(run, tifffile):
    parts = "".join(
        f'<TiffData FirstC="{i}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{i}.ome.tif">urn:uuid:{i}</UUID></TiffData>'
        for i in range(2)
    )
    sizes = 'DimensionOrder="XYCZT" Type="uint16" SizeX="12" SizeY="8" SizeC="2" SizeZ="1" SizeT="1"'
    for i, plane in enumerate(PLANES):
        xml = (
            f'<?xml version="1.0"?>'
            f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{i}">'
            f'<Image ID="Image:0"><Pixels ID="Pixels:0" {sizes}>{parts}</Pixels></Image></OME>'
        )
        tifffile.imwrite(f"{i}.ome.tif", plane, description=xml, metadata=None)
    run("pool 0.ome.tif out.ome.tif --kernel 1")
    assert_array_equal(tifffile.imread("out.ome.tif"), PLANES)
    with pytest.raises(SystemExit, match="would replace"):
        run("pool 0.ome.tif 1.ome.tif --force")
    Path("1.ome.tif").unlink()
    with pytest.raises(SystemExit, match="set of files"):
        run("pool 0.ome.tif other.npy")


def test_nan_under_lerc_in_a_stack(run, tifffile, any_size):
    stack = np.float32([[[8, np.nan]] * 2] * 5)
    tifffile.imwrite("in.tif", stack, compression="lerc", photometric="minisblack", metadata={"axes": "ZYX"})
    run("pool in.tif out.npy --op mean")
    assert np.load("out.npy").ravel().tolist() == [8] * 5


def test_a_slide_is_its_scan_and_other_images_are_chosen(run, tifffile):
    for path, names in (("slide.ome.tif", ["label image", "scan", "macro image"]), ("two.ome.tif", "ab")):
        with tifffile.TiffWriter(path) as tiff:
            for size, name in enumerate(names, start=1):
                tiff.write(PLANES[0] // size, metadata={"Name": name, "PhysicalSizeX": size})
    with pytest.raises(SystemExit, match="--image: 0 or 'a'"):
        run("pool two.ome.tif out.ome.tif")
    for source in ("slide.ome.tif", "two.ome.tif --image b", "two.ome.tif --image 1"):
        run(f"pool {source} out.ome.tif --kernel 1 --force")
        assert_array_equal(tifffile.imread("out.ome.tif"), PLANES[0] // 2)
        assert record("out.ome.tif").images[0].pixels.physical_size_x == 2


def test_aperio(run, tifffile):
    scan, text = np.full((32, 48, 3), 99, np.uint8), "Aperio Image Library v12\n48x32|AppMag = 20|MPP = 0.5"
    with tifffile.TiffWriter("in.svs") as tiff:
        tiff.write(scan, tile=(16, 16), description=text, metadata=None)
        tiff.write(scan[::4, ::4], description=text, metadata=None)
        tiff.write(
            scan[:5, :5], description="Aperio Image Library v12\nlabel 5x5", subfiletype=1, metadata=None
        )
    run("pyramid in.svs out.ome.tif")
    found = record("out.ome.tif")
    assert (found.images[0].pixels.size_x, found.images[0].pixels.physical_size_x) == (48, 0.5)
    assert found.structured_annotations[0].value["AppMag"] == "20"


def test_planar_colours_and_a_time_stack(run, tifffile):
    data = np.arange(2 * 3 * 8 * 8, dtype=np.uint16).reshape(2, 3, 8, 8)
    tifffile.imwrite("in.tif", data, photometric="rgb", planarconfig="separate", metadata={"axes": "ZCYX"})
    np.save("times.npy", data.reshape(6, 8, 8))
    run("pool in.tif out.ome.tif --kernel 1"), run("pool times.npy out.tif --layout TYX")
    pixels = record("out.ome.tif").images[0].pixels
    with tifffile.TiffFile("out.ome.tif") as tiff, opened("out.tif") as file:
        assert (pixels.size_z, pixels.size_c, pixels.tiff_data_blocks[0].plane_count) == (
            2,
            3,
            len(tiff.pages),
        )
        assert tiff.asarray().sum() == data.sum() and file.count == 6


@pytest.mark.parametrize(("shape", "name"), [((3, 8, 8), "out.ome.zarr"), ((64, 64, 6), "out.npy")])
def test_axes_are_not_guessed_where_it_matters(run, shape, name):
    np.save("in.npy", np.ones(shape, np.uint8))
    with pytest.raises(SystemExit, match="--layout"):
        run(f"pool in.npy {name}")


def ome_zarr(path, data, shared=(), **more):
    group = needs.module("zarr").create_group(path)
    group.create_array("0", data=data, dimension_names=[*"cyx"[-data.ndim :]])
    image = {
        "name": "embryo",
        "axes": [
            {"name": name, "type": "channel" if name == "c" else "space"} for name in "cyx"[-data.ndim :]
        ],
        "datasets": [
            {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1] * data.ndim}]}
        ],
    }
    image |= {"coordinateTransformations": shared} if shared else {}
    group.attrs.update({"ome": {"version": "0.5", "multiscales": [image], **more}, "own": {"day": 3}})
    return group


@pytest.mark.parametrize("command", ["pyramid", "pool --op mean", "filter"])
def test_an_ome_zarr_keeps_its_record_and_its_labels(run, any_size, command):
    window = {"min": 0, "max": 9, "start": 1, "end": 5}
    shown = {
        "rdefs": {"model": "color"},
        "channels": [{"active": False, "color": "00FF00", "window": window}] * 2,
    }
    group, labels = (
        ome_zarr("in.zarr", PLANES, [{"type": "identity"}], omero=shown),
        PLANES[0] % 2 * np.uint32(900),
    )
    group.create_group("labels", attributes={"ome": {"version": "0.5", "labels": ["cells"]}})
    ome_zarr("in.zarr/labels/cells", labels, **{"image-label": {"colors": [{"label-value": 900}]}})
    assert run(f"{command} in.zarr out.ome.zarr") + run(f"{command} in.zarr out.ome.zarr --force") == ""
    out, level = needs.module("zarr").open_group("out.ome.zarr"), str(int(command == "pyramid"))
    assert (out.attrs["own"], out.attrs["ome"]["omero"]) == ({"day": 3}, shown)
    assert out.attrs["ome"]["multiscales"][0]["name"] == "embryo"
    found = out[f"labels/cells/{level}"][...]
    assert {*found.flat} == {0, 900} and found.shape == out[level].shape[1:]
    assert command != "filter" or (found == labels).all()
    assert out["labels/cells"].attrs["ome"]["image-label"]["colors"] == [{"label-value": 900}]
    assert "labels" in run(f"{command} in.zarr out.ome.tif")


def test_a_plate_lists_its_fields(run):
    plate = needs.module("zarr").create_group("in.zarr", attributes={"ome": {"plate": {}}})
    for number, path in enumerate(("A/1/0", "B/2/0")):
        plate.create_group(path[:3])
        ome_zarr(f"in.zarr/{path}", PLANES[number])
    with pytest.raises(SystemExit, match="1 or 'B/2/0'"):
        run("pool in.zarr out.npy")
    run("pool in.zarr out.npy --image B/2/0 --kernel 1")
    assert_array_equal(np.load("out.npy"), PLANES[1])
