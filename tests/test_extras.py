"""One real job through each extra. ``make test-oldest`` runs these on the oldest releases that we declare."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import poolkit as pk
from support import needs

pytestmark = pytest.mark.heavy
X = np.random.default_rng(0).integers(0, 256, (64, 96), np.uint8)
POOLED = X.reshape(32, 2, 48, 2).max(axis=(1, 3))


def poolkit(folder, *arguments):
    command = [sys.executable, "-m", "poolkit", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_help_and_the_demo(tmp_path):
    assert "--kernel" in poolkit(tmp_path, "pool", "--help")
    assert poolkit(tmp_path, "demo").count("identical") == 4


def test_a_picture_through_each_format(tmp_path):
    image = needs.module("PIL.Image")
    image.fromarray(X).save(tmp_path / "0.png")
    poolkit(tmp_path, "pool", "0.png", "1.tif", "--op", "max", "--kernel", "2")
    for source, result in (("1.tif", "2.zarr"), ("2.zarr", "3.png")):
        poolkit(tmp_path, "pool", source, result, "--op", "max", "--kernel", "1")
    assert_array_equal(image.open(tmp_path / "3.png"), POOLED)


def test_a_large_compressed_tiff(tmp_path):
    needs.module("tifffile").imwrite(
        tmp_path / "in.tif", np.tile(X, (200, 120)), tile=(512, 512), compression="zstd"
    )
    poolkit(tmp_path, "pool", "in.tif", "out.npy", "--op", "max", "--kernel", "2")
    assert_array_equal(np.load(tmp_path / "out.npy")[-32:, -48:], POOLED)


def test_dask():
    assert_array_equal(pk.max_pool2d(needs.module("dask.array").from_array(X, 25), 2).compute(), POOLED)


def test_pyramids_for_maps_and_microscopes(tmp_path):
    np.save(tmp_path / "in.npy", X)
    for name in ("cog.tif", "out.ome.zarr"):
        poolkit(tmp_path, "pyramid", "in.npy", name, "--op", "max", "--levels", "2")
    assert_array_equal(needs.module("rasterio").open(tmp_path / "cog.tif", overview_level=0).read(1), POOLED)
    assert_array_equal(needs.module("zarr").open_array(tmp_path / "out.ome.zarr" / "1"), POOLED)


def test_xarray():
    x = needs.module("xarray").DataArray(X, dims=("y", "x"))
    assert_array_equal(pk.block_reduce(x, {"y": 2, "x": 2}, "max"), POOLED)


def test_opencl():
    assert_array_equal(pk.max_pool2d(X, 2, device=needs.backend("opencl")), POOLED)


def test_cuda_compiles():
    nvrtc = needs.module("poolkit.gpu.runtime.nvrtc")
    assert nvrtc.compile_source('extern "C" __global__ void nothing() {}', 90).startswith(b"\x7fELF")


def test_onnx():
    text = '<ir_version: 9, opset_import: ["": 19]> g (uint8[1,1,64,96] x) => (uint8[1,1,32,48] y) {%s}'
    model = needs.module("onnx.parser").parse_model(
        text % "y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)"
    )
    evaluator = needs.module("onnx.reference").ReferenceEvaluator(
        model, new_ops=needs.module("poolkit.onnx").OPS
    )
    assert_array_equal(evaluator.run(None, {"x": X[None, None]})[0][0, 0], POOLED)


def test_pytorch_trains_and_compiles():
    torch, ours = needs.module("torch"), needs.module("poolkit.torch")
    x = torch.randn(2, 3, 8, 8, requires_grad=True)
    model = ours.accelerate(torch.nn.Sequential(torch.nn.MaxPool2d(3, 2, 1), torch.nn.AdaptiveAvgPool2d(2)))
    plain = torch.nn.functional.adaptive_avg_pool2d(torch.nn.functional.max_pool2d(x, 3, 2, 1), 2)
    wanted = torch.autograd.grad(plain.sum(), x)

    def direct(x):
        return ours.adaptive_avg_pool2d(ours.max_pool2d(x, (3, 3), 2, 1), 2)

    for run in (model, *(torch.compile(f, fullgraph=True, backend="aot_eager") for f in (model, direct))):
        torch.testing.assert_close(torch.autograd.grad(run(x).sum(), x), wanted)
