"""The commands' options, and the commands that take no raster."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import poolkit as pk
from support import needs

VOLUME = np.random.default_rng(0).integers(0, 256, (6, 21, 26), np.uint8)
RGB = VOLUME[:3].transpose(1, 2, 0).copy()
OPTIONS = {
    "--kernel 3 --stride 1 --dilation 2": lambda x: pk.max_pool2d(x, 3, 1, dilation=2),
    "--op avg --padding 1 --no-count-include-pad": lambda x: pk.avg_pool2d(
        x, 2, 2, 1, count_include_pad=False
    ),
    "--op avg --convention acl": lambda x: pk.block_reduce(x, 2, convention="acl"),
    "--op avg --ceil-mode": lambda x: pk.avg_pool2d(x, 2, ceil_mode=True),
    "--op avg --stride 1 --dtype float32": lambda x: pk.avg_pool2d(x.astype(np.float32), 2, 1),
    "--op lp --norm-type 3": lambda x: pk.lp_pool2d(x.astype(np.float32), 3, 2),
    "--op l2": lambda x: pk.l2_pool2d(x.astype(np.float32), 2),
    "--op avg --output-size 4x5": lambda x: pk.adaptive_avg_pool2d(x, (4, 5)),
    "--op mean --edge trim --dtype float32": lambda x: pk.avg_pool2d(x.astype(np.float32), 2),
    "--op sum --kernel 1,2,3": lambda x: pk.block_reduce(x, (1, 2, 3), "sum"),
    "--op mode --kernel 2,2,2": lambda x: pk.block_reduce(x, (2, 2, 2), "mode"),
    "--op avg --stride 1 --padding 1 --count-include-pad": lambda x: pk.avg_pool2d(x, 2, 1, 1),
    "--op avg --kernel 3 --stride 2 --ceil-mode": lambda x: pk.avg_pool2d(x, 3, 2, ceil_mode=True),
    "--op median --kernel 3 --stride 2": lambda x: pk.window_reduce(x, 3, "median")[:, 1:-1:2, 1:-1:2],
    "--op std": lambda x: pk.block_reduce(x, 2, "std"),
    "--op count --kernel 4": lambda x: pk.block_reduce(x, 4, "count", dtype="int32"),
    "--op median --kernel 3": lambda x: pk.block_reduce(x, 3, "median"),
    "--kernel 3,3,3 --stride 2": lambda x: pk.max_pool3d(x[None], 3, 2, device="reference")[0],
    "--op avg --kernel 3 --padding 1 --border reflect": lambda x: pk.avg_pool2d(
        x, 3, 3, 1, border="reflect", device="reference"
    ),
}


@pytest.mark.parametrize("options", OPTIONS)
def test_each_option_reaches_the_library(run, options):
    np.save("in.npy", VOLUME)
    run(f"pool in.npy out.npy {options}")
    assert_array_equal(np.load("out.npy"), OPTIONS[options](VOLUME), strict=True)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("pool in.npy out.npy --op mode --stride 1 --dilation 2", "--op mode does not go"),
        ("pool in.npy out.npy --op lp", "--norm-type"),
        ("pool in.npy out.npy --output-size 3 --kernel 3", "--output-size takes"),
        ("pool in.npy out.npy --stride 1 --count-include-pad", "--count-include-pad does not go"),
        ("pool in.npy out.npy --kernel 2,2,2", "no Z"),
        ("pool in.npy out.npy --kernel 0", "--kernel"),
        ("pool in.npy out.npy --layout HW", "a letter for each axis"),
        ("pool in.npy out.npy --nodata 300", "uint8 can hold"),
        ("pool in.npy out.npy --nodata 1,5", "must be a number"),
        ("pool in.npy out.zarr --compression lzw", "does not go with out.zarr"),
        ("pool in.npy out.tif --op sum --compression jpeg", "uint8"),
        ("pool in.npy nowhere/out.npy", "no folder"),
        ("pyramid in.npy out.png", "cannot hold a pyramid"),
        ("pyramid in.npy out.tif --levels 6", "5 times"),
    ],
)
def test_a_refusal_names_its_cause(run, tmp_path, line, cause):
    np.save("in.npy", RGB)
    with pytest.raises(SystemExit, match=cause):
        run(line)
    assert len([*tmp_path.iterdir()]) == 1


@pytest.mark.parametrize("dtype", ["uint32", "uint64", "int64"])
def test_wide_labels_are_exact(run, dtype):
    top = np.iinfo(dtype).max
    np.save("in.npy", np.array([[top - 1, top - 1, 1], [top - 1, top - 5, 1]], dtype))
    for op, wanted in (("max", [top - 1, 1]), ("mode", [top - 1, 1]), ("mean", [top - 2, 1])):
        run(f"pool in.npy {op}.npy --op {op}")
        assert np.load(f"{op}.npy").tolist() == [wanted]
    run("pool in.npy out.npy --stride 1 --op min")
    assert np.load("out.npy").tolist() == [[top - 5, 1]]
    if dtype != "uint32":
        with pytest.raises(SystemExit, match=r"past 2\*\*53"):
            run("pool in.npy adaptive.npy --output-size 1x2")


def test_crops_of_16_bits_from_a_stack(run):
    np.save("in.npy", VOLUME.astype(np.uint16) * 257), np.save("boxes.npy", [[4, 2, 3, 5, 6]])
    run("roi in.npy boxes.npy out.npy --layout NHW --output-size 1")
    assert np.load("out.npy").tolist() == [[[[int(VOLUME[4, 3:7, 2:6].max()) * 257]]]]


def test_demo(run, device):
    assert run(f"demo --device {device}").count("identical") == 4
    needs.module("PIL.Image").fromarray(RGB[:3, :2, 0]).save("tiny.png")
    assert run("demo tiny.png --output tiny-demo.png").count("identical") == 4
    assert np.asarray(needs.module("PIL.Image").open("poolkit-demo.png")).std() > 50


def test_devices(run):
    printed = run("devices")
    assert all(name in printed for name in ("cpu", "opencl", "cuda", "reference"))


def test_tune(run, gpu, tuning_file):
    assert "0 candidates rejected" in run(f"tune --op unpool --shape 2,4,8,8 --kernel 2 --device {gpu}")
    (layers,) = json.loads(tuning_file.read_text())["devices"].values()
    assert [*layers] == ["unpool2d_k2s2d1p0o8_k2s2d1p0o8_f32_nchw_2x4x8x8"]
