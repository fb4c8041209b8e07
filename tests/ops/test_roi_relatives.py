"""The reference's position-sensitive, rotated, 3-D and max operators, against independent formulations."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import poolkit as pk
from poolkit import ps_roi_align, ps_roi_pool, roi_align3d, roi_align_rotated
from poolkit.api.call import call
from poolkit.api.requests.backward import Backward
from poolkit.api.requests.roi import AlignBoxes, PoolBoxes
from poolkit.ops.roi.angles import MAX_ANGLE, rotation
from support import needs
from support.cases.roi import boxes

REFERENCE = {"device": "reference"}
RAMP = np.arange(16.0).reshape(4, 4)


def assert_like(request, x, rois, peer, tolerance):
    """The result and the gradient are those of a PyTorch function of x."""
    torch = needs.module("torch")
    leaf = torch.from_numpy(x).requires_grad_()
    wanted = peer(leaf)
    grad = np.random.default_rng(0).standard_normal(wanted.shape).astype(x.dtype)
    wanted.backward(torch.from_numpy(grad))
    assert_allclose(call(request, (x, rois), "reference"), wanted.detach(), atol=tolerance)
    assert_allclose(
        call(Backward(request, x.shape, False), (grad, rois), "reference"), leaf.grad, atol=tolerance
    )


def test_the_gradient_of_ps_roi_pool_is_its_slope_at_the_far_edges(device):
    shape, rois = (1, 4, 5, 6), np.float32([[0, 1, 1, 6, 5], [0, 3, 2, 9, 9], [0, 5, 4, 6, 5]])
    request, grad = PoolBoxes(2, position_sensitive=True), np.arange(1, 13, dtype="f4").reshape(3, 1, 2, 2)
    cells = np.eye(math.prod(shape), dtype="f4").reshape(-1, *shape)
    slopes = [(call(request, (cell, rois), "reference") * grad).sum() for cell in cells]
    assert_allclose(call(Backward(request, shape, False), (grad, rois), device).ravel(), slopes, rtol=1e-6)


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(6))
def test_position_sensitive_operators_equal_torchvisions(seed):
    torch, ops, rng = needs.module("torch"), needs.module("torchvision.ops"), np.random.default_rng(seed)
    bins, ratio = tuple(rng.integers(1, 4, 2).tolist()), [-1, 1, 2][seed % 3]
    x = rng.standard_normal((2, 3 * math.prod(bins), 11, 14), np.float32)
    rois = boxes(rng, 9, 2, (11, 14), 0.5).astype(np.float32)
    request, rows = PoolBoxes(bins, 0.5, position_sensitive=True), torch.from_numpy(rois)
    assert_allclose(
        call(request, (x, rois), "reference"),
        ops.ps_roi_pool(torch.from_numpy(x), rows, bins, 0.5),
        atol=1e-5,
    )
    inner = np.minimum(rois, 18)  # At the far edges, torchvision's gradient is not its result's slope.
    assert_like(request, x, inner, lambda x: ops.ps_roi_pool(x, torch.from_numpy(inner), bins, 0.5), 1e-5)
    rois[:, 1:] = np.sort(rois[:, 1:].reshape(-1, 2, 2), axis=1).reshape(-1, 4)
    request = AlignBoxes(bins, 0.5, ratio, True, position_sensitive=True)
    assert_like(request, x, rois, lambda x: ops.ps_roi_align(x, rows, bins, 0.5, ratio), 2e-5)


def resampled(x, image, frame, centre, extents, bins, ratio):
    """One box through ``grid_sample``. The columns of ``frame`` are its axes; all vectors are (x, y, z)."""
    torch = needs.module("torch")
    counts = [
        ratio if ratio > 0 else math.ceil(extent / n) for extent, n in zip(extents[::-1], bins, strict=True)
    ]
    matrix = torch.from_numpy(np.column_stack([frame * extents / 2, centre]))[None]
    points = torch.nn.functional.affine_grid(matrix, (1, 1, *np.multiply(bins, counts).tolist()), False)
    sides = torch.tensor(x.shape[:1:-1])
    samples = torch.nn.functional.grid_sample(
        x[int(image), None], 2 * points / (sides - 1) - 1, padding_mode="border", align_corners=True
    )
    inside = ((points >= -1) & (points <= sides)).all(-1)
    return getattr(torch.nn.functional, f"avg_pool{len(bins)}d")(samples * inside, counts)


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(8))
def test_rotated_boxes_equal_grid_sample(seed):
    torch, rng = needs.module("torch"), np.random.default_rng(seed)
    aligned, clockwise, ratio = seed % 2 == 1, seed // 2 % 2 == 1, [-1, 2][seed // 4]
    x, rois = rng.standard_normal((2, 3, 11, 14)), boxes(rng, 7, 2, (11, 14), 0.5, rotated=True)
    rois[:, 3:5] = abs(rois[:, 3:5])
    rois[:, 5] = rng.uniform(-7, 7, len(rois))

    def one(x, row):
        turn = np.exp(1j * row[5] * (1 if clockwise else -1))
        frame = np.array([[turn.real, -turn.imag], [turn.imag, turn.real]])
        extents = np.maximum(row[3:5] / 2, not aligned)
        return resampled(x, row[0], frame, row[1:3] / 2 - aligned / 2, extents, (3, 2), ratio)

    request = AlignBoxes((3, 2), 0.5, ratio, aligned, rotated=True, clockwise=clockwise)
    assert_like(request, x, rois, lambda x: torch.cat([one(x, row) for row in rois]), 1e-12)


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(4))
def test_cuboids_equal_grid_sample(seed):
    torch = needs.module("torch")
    rng = np.random.default_rng(seed)
    aligned = seed % 2
    ratio = [-1, 2][seed // 2]
    x, rois = rng.standard_normal((2, 3, 6, 9, 7)), boxes(rng, 5, 2, (6, 9, 7), 0.5)
    rois[:, 1:] = np.sort(rois[:, 1:].reshape(-1, 2, 3), axis=1).reshape(-1, 6)

    def one(x, row):
        near, extents = row[1:4] / 2 - aligned / 2, np.maximum((row[4:] - row[1:4]) / 2, not aligned)
        return resampled(x, row[0], np.eye(3), near + extents / 2, extents, (2, 3, 1), ratio)

    request = AlignBoxes((2, 3, 1), 0.5, ratio, aligned, rank=3)
    assert_like(request, x, rois, lambda x: torch.cat([one(x, row) for row in rois]), 1e-12)


@pytest.mark.heavy
@pytest.mark.parametrize("ratio", [0, 2])
def test_max_mode_equals_onnxs(ratio):
    operator, rng = needs.module("onnx.reference.ops.op_roi_align").RoiAlign, np.random.default_rng(ratio)
    x, rois = rng.standard_normal((2, 3, 11, 14)), boxes(rng, 9, 2, (11, 14), 0.5)
    wanted, images = np.empty((9, 3, 3, 2)), rois[:, 0].astype(int)
    operator.roi_align_forward(
        wanted.shape,
        x.ravel(),
        0.5,
        11,
        14,
        ratio,
        rois[:, 1:].ravel(),
        4,
        wanted.ravel(),
        "max",
        True,
        images,
    )
    ours = pk.roi_align(x, rois, (3, 2), 0.5, sampling_ratio=ratio, aligned=True, mode="max", **REFERENCE)
    assert_allclose(ours, wanted, atol=1e-12)


def test_max_modes_gradient_is_its_slope():
    rng, request = np.random.default_rng(0), AlignBoxes((3, 2), 0.5, mode="max", trains=True)
    (x, step), rois = rng.standard_normal((2, 2, 3, 11, 14)), boxes(rng, 9, 2, (11, 14), 0.5)
    (y, indices), (moved, _) = (call(request, (at, rois), "reference") for at in (x, x + 1e-7 * step))
    grad = rng.standard_normal(y.shape)
    found = call(Backward(request, x.shape, False), (grad, rois, indices), "reference")
    assert (found * step).sum() == pytest.approx(((moved - y) * grad).sum() / 1e-7, rel=1e-5)


@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_cosines_and_sines_are_within_a_rounding(real):
    angles = (np.random.default_rng(0).uniform(-1, 1, 300) * np.geomspace(1e-3, MAX_ANGLE, 300)).astype(real)
    exact = np.exp(1j * angles.astype(np.float64))
    assert_allclose(
        [*map(rotation, angles)], np.column_stack([exact.real, exact.imag]), 0, np.finfo(real).eps
    )


def test_a_large_bin_of_16_bit_values_is_within_a_step():
    """One running sum would be off by 14."""
    x = np.full((120, 130), 65521, np.uint16)
    assert pk.roi_align(x, [[0, 0, 0, 128, 118]], 1, **REFERENCE).item() == pytest.approx(65521, abs=1)


def test_lists_of_boxes_have_each_operators_columns():
    row, volume = [0, 2, 2, 3, 1, 0.4], np.arange(27.0).reshape(3, 3, 3)
    wanted = roi_align_rotated(RAMP, np.array([row]), 2, **REFERENCE)
    assert_array_equal(roi_align_rotated(RAMP, [np.array([row[1:]])], 2, **REFERENCE), wanted)
    assert roi_align3d(volume, [np.array([[0, 0, 0, 2, 2, 2]])], 1, **REFERENCE).item() == 13


ERRORS = {
    "1 channels.*multiple of the 4": lambda: ps_roi_pool(RAMP, [[0, 0, 0, 1, 1]], 2),
    "multiple of the 6": lambda: ps_roi_align(np.ones((4, 3, 3)), [[0, 0, 0, 1, 1]], (2, 3)),
    "6 numbers in each row: batch, cx": lambda: roi_align_rotated(RAMP, [[0, 0, 0, 1, 1]], 2),
    r"rois\[0\].*within 4096 radians": lambda: roi_align_rotated(
        RAMP, [[0, 1, 1, 1, 1, 5e3]], 2, **REFERENCE
    ),
    r"\(boxes, 7\): batch, x1, y1, z1": lambda: roi_align3d(np.ones((2, 2, 2)), np.zeros((1, 5)), 2),
    "3, 4 or 5 axes": lambda: roi_align3d(RAMP, np.zeros((1, 7)), 2),
    "mode='min' must be one of": lambda: pk.roi_align(RAMP, np.zeros((1, 5)), 2, mode="min"),
    "max and rotated cannot be combined": lambda: pk.RoiAlignInfo(2, mode="max", rotated=True),
    "clockwise=True needs rotated": lambda: pk.RoiAlignInfo(2, clockwise=True),
    "sampling_ratio=102 must be at most 101": lambda: pk.RoiAlignInfo(2, sampling_ratio=102, rank=3),
    "bins in all": lambda: pk.RoiAlignInfo(128, rank=3),
}


@pytest.mark.parametrize("message", ERRORS)
def test_errors_name_the_rule(message):
    with pytest.raises(ValueError, match=message):
        ERRORS[message]()


def test_descriptions_survive_pickling():
    info = pk.RoiAlignInfo(2, rotated=True, clockwise=True)
    assert pickle.loads(pickle.dumps(info)) == info != pk.RoiAlignInfo(2, rotated=True)
