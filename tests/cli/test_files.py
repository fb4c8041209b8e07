"""The commands, on files as people really have them."""

import asyncio
import time
from contextlib import nullcontext
from itertools import count, pairwise
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import poolkit as pk
from support import needs

RGB = np.random.default_rng(0).integers(0, 256, (40, 52, 3), np.uint8)
GREY, DEEP = RGB[..., 0].copy(), RGB.astype(np.uint16) * 251


def picture(pixels):
    return needs.module("PIL.Image").fromarray(pixels)


def tiff(path, data, **options):
    needs.module("tifffile").imwrite(path, data, **options)


def rotated(path):
    exif = needs.module("PIL.Image").Exif()
    exif[274] = 6
    picture(np.rot90(RGB)).save(path, exif=exif)


def with_damaged_exif(path):
    picture(RGB).save(path, exif=b"Exif\0\0" + b"\xff" * 8)


def lowest_bit_first(path):
    """Some scanners store the bits of each byte in that order."""
    mirrored = np.packbits(np.unpackbits(GREY, axis=1), axis=1, bitorder="little")
    picture(mirrored).save(path, tiffinfo={266: 2})


def palette():
    return picture(RGB).quantize(200)


STACK, BITS = np.stack([GREY, GREY[::-1], GREY // 2] * 2), (GREY > 99) * np.uint8(255)
OPAQUE = np.dstack([RGB, np.full_like(GREY, 255)])
FILES = {
    "grey.PNG": (lambda path: picture(GREY).save(path), lambda: GREY),
    "alpha.png": (lambda path: picture(OPAQUE).save(path), lambda: OPAQUE),
    "palette.png": (lambda path: palette().save(path), lambda: np.asarray(palette().convert("RGB"))),
    "palette.tif": (lambda path: palette().save(path), lambda: np.asarray(palette().convert("RGB"))),
    "deep.png": (lambda path: path.write_bytes(needs.module("imagecodecs").png_encode(DEEP)), lambda: DEEP),
    "deep-grey.png": (lambda path: picture(DEEP[..., 0]).save(path), lambda: DEEP[..., 0]),
    "bits.png": (lambda path: picture(GREY > 99).save(path), lambda: BITS),
    "bits.tif": (lambda path: picture(GREY > 99).save(path), lambda: BITS),
    "appended.tif": (lambda path: [tiff(path, page, append=True) for page in STACK], lambda: STACK),
    "cmyk.tif": (lambda path: picture(RGB).convert("CMYK").save(path), lambda: RGB),
    "rotated.png": (rotated, lambda: RGB),
    "damaged-exif.png": (with_damaged_exif, lambda: RGB),
    "fill-order.tif": (lowest_bit_first, lambda: GREY),
    "rotated.tif": (rotated, lambda: RGB),
    "tiled.TIFF": (lambda path: tiff(path, DEEP, tile=(16, 16), compression="zlib"), lambda: DEEP),
    "strips.tif": (lambda path: tiff(path, RGB, rowsperstrip=7, compression="lzw"), lambda: RGB),
    "planar.tif": (
        lambda path: tiff(path, RGB.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"),
        lambda: RGB,
    ),
    "swapped.tif": (lambda path: tiff(path, DEEP, byteorder=">"), lambda: DEEP),
    "pages.tif": (
        lambda path: picture(GREY).save(path, save_all=True, append_images=map(picture, STACK[1:])),
        lambda: STACK,
    ),
    "fortran.npy": (lambda path: np.save(path, np.asfortranarray(STACK)), lambda: STACK),
    "swapped.npy": (lambda path: np.save(path, DEEP.astype(">u2")), lambda: DEEP),
    "array.zarr": (
        lambda path: needs.module("zarr").create_array(path, data=STACK, chunks=(2, 9, 11)),
        lambda: STACK,
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_each_kind_of_file_pools_as_its_pixels_do(run, any_size, name):
    save, pixels = FILES[name][0], FILES[name][1]()
    save(Path(name))
    run(f"pool {name} out.npy --op avg --kernel 3 --stride 2")
    layout = "HWC" if pixels.shape[-1] <= 4 else None
    assert_array_equal(np.load("out.npy"), pk.avg_pool2d(pixels, 3, 2, layout=layout), strict=True)


@pytest.mark.parametrize("mode", ["RGB", "CMYK", "L"])
def test_jpeg(run, mode):
    flat = picture(np.full((32, 32, 3), (200, 90, 30), np.uint8)).convert(mode)
    flat.save("in.JPG")
    run("pool in.JPG out.jpeg")
    wanted = np.asarray(flat.convert("L" if mode == "L" else "RGB"))[:16, :16]
    assert abs(np.asarray(needs.module("PIL.Image").open("out.jpeg"), int) - wanted).max() < 4


@pytest.mark.parametrize("name", ["out.png", "out.tif", "out.zarr"])
def test_what_is_written_reads_back(run, any_size, name):
    np.save("in.npy", DEEP)
    run(f"pool in.npy {name} --op mean --kernel 3")
    run(f"pool {name} back.npy --kernel 1")
    assert_array_equal(np.load("back.npy"), pk.block_reduce(DEEP, 3, layout="HWC"), strict=True)


def test_five_axes_keep_their_shape(run, any_size):
    np.save("in.npy", STACK.reshape(2, 3, 1, 40, 52))
    run("pool in.npy out.npy")
    assert_array_equal(np.load("out.npy"), pk.max_pool2d(STACK, 2).reshape(2, 3, 1, 20, 26))


def test_gradient(run, any_size):
    tiff("in.tif", np.dstack([RGB, GREY]))
    run("gradient in.tif out.npy --phase phase.npy --size 5")
    assert_array_equal([np.load("out.npy"), np.load("phase.npy")], pk.gradient(RGB, size=5, layout="HWC"))
    np.save("edge.npy", np.repeat([[0.0] * 8 + [1.0] * 8], 8, axis=0))
    run("gradient edge.npy edge.png")
    assert np.asarray(needs.module("PIL.Image").open("edge.png"))[4, [0, 8]].tolist() == [
        [0, 0, 0],
        [255, 0, 0],
    ]


@pytest.mark.parametrize(
    "name", ["grey.PNG", "deep.png", "strips.tif", "pages.tif", "swapped.tif", "swapped.npy"]
)
def test_a_truncated_file_is_refused_in_one_line(run, any_size, name):
    FILES[name][0](Path(name))
    Path(name).write_bytes(Path(name).read_bytes()[: Path(name).stat().st_size * 2 // 3])
    with pytest.raises(SystemExit, match=rf"\Apoolkit: .*{name} cannot be read: .*\Z"):
        run(f"pool {name} out.npy")
    assert [path.name for path in Path().iterdir()] == [name]


def test_a_vrt_of_a_tiff_whose_bits_are_mirrored(run):
    lowest_bit_first("in.tif")
    needs.module("rasterio.shutil").copy("in.tif", "in.vrt", "VRT")
    run("pool in.vrt out.npy --kernel 1")
    assert_array_equal(np.load("out.npy"), GREY)


@pytest.mark.parametrize(
    "quirk",
    [
        lambda data: data.replace(b"\xff\xdb", b"\0\0\0\xff\xdb", 1),
        lambda data: data[:-2] + bytes(40) + data[-2:],
        lambda data: data.replace(b"\x11\0\x3f\0", b"\x11\0\0\0", 1),
        lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\2", 1),
    ],
    ids=["padded header", "padded end", "scan without a range", "unknown revision"],
)
def test_a_cameras_quirk_is_no_damage_but_a_cut_is(run, quirk):
    picture(RGB).save("clean.jpg")
    data = Path("clean.jpg").read_bytes()
    assert quirk(data) != data
    Path("quirky.jpg").write_bytes(quirk(data))
    Path("cut.jpg").write_bytes(quirk(data)[: len(data) * 3 // 4])
    run("pool clean.jpg clean.npy"), run("pool quirky.jpg quirky.npy")
    assert_array_equal(np.load("quirky.npy"), np.load("clean.npy"))
    with pytest.raises(SystemExit, match=r"\Apoolkit: \S*cut.jpg cannot be read: (?!.*cannot be read)"):
        run("pool cut.jpg cut.npy")


def test_pickles_and_missing_files_are_refused(run):
    np.save("objects.npy", np.array([[{}, {}]]), allow_pickle=True)
    for name, cause in (
        ("objects.npy", "pickled"),
        ("none.tif", "does not exist"),
    ):
        with pytest.raises(SystemExit, match=cause):
            run(f"pool {name} out.npy")


def test_an_output_is_replaced_only_by_force_and_only_whole(run, any_size):
    FILES["array.zarr"][0](Path("in.zarr"))
    Path("out.npy").write_text("precious"), Path("folder.zarr").mkdir()
    for target, cause in (
        ("out.npy", "--force"),
        ("in.zarr --force", "would replace"),
        ("folder.zarr --force", "folder"),
    ):
        with pytest.raises(SystemExit, match=cause):
            run(f"pool in.zarr {target}")
    run("pool in.zarr out.zarr"), run("pool in.zarr out.zarr --force --kernel 4")
    assert needs.module("zarr").open("out.zarr").shape == (6, 10, 13)
    Path("in.zarr/c/2/3/3").write_text("damaged")
    with pytest.raises(SystemExit, match="read"):
        run("pool in.zarr out.npy --force")
    assert Path("out.npy").read_text() == "precious" and len([*Path().iterdir()]) == 4


@pytest.mark.heavy
def test_every_format_streams_on_an_existing_cluster(run, monkeypatch):
    parts = needs.module("poolkit.cli.files.parts")
    FILES["tiled.TIFF"][0](Path("in.tif"))
    options = {"n_workers": 2, "host": "127.0.0.1", "dashboard_address": None}
    with needs.module("distributed").LocalCluster(**options) as cluster:
        there = f"--scheduler {cluster.scheduler_address}"
        run(f"pyramid in.tif cog.tif --levels 3 {there}")
        monkeypatch.setattr(parts, "STREAMED_BYTES", 0), monkeypatch.setattr(parts, "CHUNK_BYTES", 4000)
        for source, target in pairwise(
            ["in.tif", "a.png", "a.nc", "a.zarr", "a.ome.zarr", "a.ome.tif", "a.npy"]
        ):
            run(f"pool {source} {target} --kernel 1 {there}")
        run(f"filter a.npy out.npy --op max --layout CHW {there}")
        assert cluster.scheduler.n_tasks
    assert_array_equal(np.load("out.npy"), pk.window_reduce(DEEP.transpose(2, 0, 1), 3, "max"))
    assert_array_equal(needs.module("tifffile").imread("cog.tif", key=1), pk.block_reduce(DEEP, (2, 2, 1)))


@pytest.mark.parametrize(
    ("old", "extra", "new", "is_replaced"),
    [
        ("pool", None, "pool", True),
        ("pyramid", None, "pyramid", True),
        ("pyramid", None, "pool", False),
        ("pool", "notes.txt", "pool", False),
        ("pyramid", "labels/zarr.json", "pyramid", False),
        ("pyramid", "0/c/notes.txt", "pyramid", False),
    ],
)
def test_force_replaces_only_a_store_that_the_command_could_have_written(run, old, extra, new, is_replaced):
    np.save("in.npy", GREY)
    run(f"{old} in.npy out.zarr")
    if extra:
        Path("out.zarr", extra).parent.mkdir(exist_ok=True), Path("out.zarr", extra).touch()
    before = sorted(Path("out.zarr").rglob("*"))
    with nullcontext() if is_replaced else pytest.raises(SystemExit, match="could have written"):
        run(f"{new} in.npy out.zarr --force")
    assert sorted(Path("out.zarr").rglob("*")) == before


def test_force_spares_a_group_of_arrays(run):
    np.save("in.npy", GREY)
    needs.module("zarr").create_group("out.zarr").create_array("results", data=GREY)
    for command in ("pool", "pyramid"):
        with pytest.raises(SystemExit, match="could have written"):
            run(f"{command} in.npy out.zarr --force")


def test_a_failed_write_to_zarr_leaves_no_draft(run, any_size, monkeypatch):
    store, calls = needs.module("zarr.storage").LocalStore, count()
    write = store.set

    async def failing(self, key, value):
        if "c/" in key and next(calls) == 1:
            raise OSError("No space left on device")
        await asyncio.sleep(0.01)
        await write(self, key, value)

    np.save("in.npy", np.ones((40, 2, 8, 8), np.uint8))
    monkeypatch.setattr(store, "set", failing)
    with pytest.raises(SystemExit, match="No space"):
        run("pool in.npy out.zarr --layout TCYX")
    time.sleep(0.1)
    assert [path.name for path in Path().iterdir()] == ["in.npy"]


@pytest.mark.parametrize(
    ("side", "line", "cause"),
    [
        (10**7, "pool in.zarr out.npy --kernel 100000", "limit of 16 TiB"),
        (4 * 10**6, "pool in.zarr out.npy", "disk has"),
        (4 * 10**6, "pyramid in.zarr out.ome.zarr", "disk has"),
    ],
)
def test_a_job_that_cannot_end_is_refused_before_it_is_planned(run, monkeypatch, side, line, cause):
    needs.module("zarr").create_array("in.zarr", shape=(side, side), dtype="u1", chunks=(1000, 1000))
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10**11))
    with pytest.raises(SystemExit, match=cause):
        run(line)


def test_a_narrow_part_of_a_wide_file_is_mapped_in_slabs(tmp_path, monkeypatch):
    parts = needs.module("poolkit.cli.files.parts")
    monkeypatch.setattr(parts, "_MAPPED_BYTES", 300)
    (tmp_path / "raw").write_bytes(bytes(6 + STACK.nbytes))
    stored = parts.Uncompressed(tmp_path / "raw", 6, STACK.shape, STACK.dtype)
    index = (slice(1, 4), slice(3, 38), slice(5, 9))
    stored[index] = STACK[index]
    assert_array_equal(stored[index], STACK[index])
    assert stored[slice(0, 6), slice(0, 40), slice(0, 52)].sum() == STACK[index].sum()


@pytest.mark.heavy
def test_small_files_need_only_the_cli_extra(tmp_path):
    tiff(tmp_path / "in.tif", RGB, compression="lzw")
    script = f"""
        import os, sys
        sys.modules.update(dask=None, zarr=None, yaozarrs=None)
        os.chdir({str(tmp_path)!r})
        sys.argv[1:] = ["pyramid", "in.tif", "out.tif"]
        from poolkit.cli import main
        main()
    """
    needs.python(script)
    assert_array_equal(needs.module("tifffile").imread(tmp_path / "out.tif"), RGB)


@pytest.mark.heavy
def test_a_cluster_reads_along_the_z_curve(run, monkeypatch):
    """Or else the coarse levels of a large file fill its memory."""
    parts, corners = needs.module("poolkit.cli.files.parts"), []
    read = parts.Uncompressed.__getitem__

    def recording(self, index):
        corners.append([part.start for part in index])
        return read(self, index)

    monkeypatch.setattr(parts.Uncompressed, "__getitem__", recording)
    monkeypatch.setattr(parts, "STREAMED_BYTES", 0), monkeypatch.setattr(parts, "CHUNK_BYTES", 256 << 10)
    np.save("in.npy", np.zeros((3072, 3072), np.uint8))
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with needs.module("distributed").LocalCluster(processes=False, protocol="tcp", **options) as cluster:
        run(f"pyramid in.npy out.tif --scheduler {cluster.scheduler_address}")
    places = [parts.priority(("read", row // 512, column // 512)) for row, column in corners]
    queued = places[6:]  # The first few are sent off before the queue is sorted.
    assert len(corners) == 36 and queued == sorted(queued, reverse=True)
