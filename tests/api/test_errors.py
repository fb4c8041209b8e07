"""Bad input gets an error that names the argument, the value and the rule."""

import re

import numpy as np
import pytest

import poolkit as pk

X = np.zeros((1, 2, 6, 6), np.float32)
BYTES, INDICES, BOX = X.astype(np.uint8), X.astype(np.int64), [[0, 0, 0, 3, 3]]
QUANT = pk.Quantization(0.5, 3)

WRONG_VALUES = {
    "kernel_size=0 must lie between 1": lambda: pk.max_pool2d(X, 0),
    "stride[1]=-1": lambda: pk.max_pool2d(X, 2, (1, -1)),
    "padding=(1, 1, 1) must be": lambda: pk.max_pool2d(X, 2, 2, (1, 1, 1)),
    "padding='full' must be one of": lambda: pk.max_pool2d(X, 2, 2, "full"),
    "without an input cell": lambda: pk.avg_pool2d(X, 2, 1, 2),
    "dilation=16777217 must lie between 1 and 16777216": lambda: pk.max_pool2d(X, 2, dilation=2**24 + 1),
    "must cover under 2**31 cells": lambda: pk.max_pool2d(X, 2**16, 1, 2**15),
    "past the limit of 2**48 bytes": lambda: pk.adaptive_avg_pool2d(X, 2**24),
    "layout='HWC' has 3 axes": lambda: pk.max_pool2d(X, 2, layout="HWC"),
    "x has shape (6,)": lambda: pk.max_pool2d(X[0, 0, 0], 2),
    "height and width must lie between 1": lambda: pk.max_pool2d(X[:, :, :0], 2),
    "convention='caffe'": lambda: pk.max_pool2d(X, 2, convention="caffe"),
    "device='tpu'": lambda: pk.max_pool2d(X, 2, device="tpu"),
    "scale=0 must be positive": lambda: pk.Quantization(0, 1),
    "zero_point=-3; uint8 holds": lambda: pk.avg_pool2d(BYTES, 2, quant=pk.Quantization(1, -3)),
    "needs the input's quant": lambda: pk.avg_pool2d(BYTES, 2, out_quant=QUANT),
    "out has shape (1, 2, 6, 6)": lambda: pk.max_pool2d(X, 2, out=X.copy()),
    "out overlaps x": lambda: pk.max_pool2d(X, 1, out=X),
    "out is read-only": lambda: pk.max_pool2d(X, 1, out=np.broadcast_to(X.copy(), X.shape)),
    "indices has shape (1, 1, 6, 6)": lambda: pk.max_unpool2d(X, INDICES[:, :1], 2),
    "rois has shape (1, 4)": lambda: pk.roi_pool(X, np.zeros((1, 4)), 2),
    "output_size=2000 must be at most 1024": lambda: pk.roi_pool(X, BOX, 2000),
    "spatial_scale=nan": lambda: pk.roi_pool(X, BOX, 2, float("nan")),
    "sampling_ratio=5000": lambda: pk.roi_align(X, BOX, 2, sampling_ratio=5000),
    "gy has shape (2, 6, 6)": lambda: pk.magnitude(X, X[0]),
    "norm='l3'": lambda: pk.magnitude(X, X, norm="l3"),
    "n=0": lambda: pk.set_num_threads(0),
}
WRONG_TYPES = {
    "kernel_size=2.0 must be an integer": lambda: (pk.max_pool2d(X, 2), pk.max_pool2d(X, 2.0)),
    "kernel_size[0]=2.5 must be an integer": lambda: pk.max_pool2d(X, (2.5, 2)),
    "ceil_mode='yes'": lambda: pk.max_pool2d(X, 2, ceil_mode="yes"),
    "x must be an array": lambda: pk.max_pool2d("a picture", 1),
    "x has dtype complex64": lambda: pk.max_pool2d(X.astype(np.complex64), 2),
    "x has dtype object": lambda: pk.max_pool2d(X.astype(object), 2),
    "x has dtype uint8": lambda: pk.l2_pool2d(BYTES, 2),
    "masked array": lambda: pk.max_pool2d(np.ma.masked_equal(X, 0), 2),
    "applies to uint8 and int8": lambda: pk.avg_pool2d(X, 2, quant=QUANT),
    "quant must be a Quantization": lambda: pk.avg_pool2d(BYTES, 2, quant=(0.5, 3)),
    "out has dtype uint8": lambda: pk.max_pool2d(X, 1, out=BYTES),
    "indices has dtype float32": lambda: pk.max_unpool2d(X, X, 2),
    "gy has dtype int16": lambda: pk.phase(X, X.astype(np.int16)),
}


@pytest.mark.parametrize("message", WRONG_VALUES | WRONG_TYPES)
def test_refusal(message):
    with pytest.raises(
        ValueError if message in WRONG_VALUES else TypeError, match=re.escape(message)
    ) as caught:
        (WRONG_VALUES | WRONG_TYPES)[message]()
    assert isinstance(caught.value, pk.PoolkitError)


@pytest.mark.parametrize("index", [-1, 144, 2**32 + 5, -(2**63)])
def test_an_index_outside_the_output(device, index):
    x, indices = pk.max_pool2d(np.ones((1, 2, 12, 12), np.float32), 2, return_indices=True)
    indices[0, 1, 2, 3] = index
    with pytest.raises(
        ValueError, match=re.escape(f"indices[0, 1, 2, 3]={index} must lie between 0 and 143")
    ):
        pk.max_unpool2d(x, indices, 2, device=device)
    if device != "reference":
        assert pk.max_unpool2d(x, indices, 2, device=device, check=False).sum() == x.size - 1


@pytest.mark.parametrize("name", ["cuda:99", "opencl:99"])
def test_a_missing_device_is_never_replaced(name):
    with pytest.raises(pk.DeviceError, match=name[:-3]):
        pk.max_pool2d(X, 2, device=name)


def test_float64_is_refused_on_a_gpu(gpu):
    with pytest.raises(TypeError, match="float64"):
        pk.max_pool2d(X.astype(np.float64), 2, device=gpu)
