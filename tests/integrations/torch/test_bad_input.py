"""Bad boxes and indices: the CPU raises at once, and CUDA gives NaN and raises at a later call."""

import math

import pytest

from support import needs

pytestmark = pytest.mark.heavy

BAD_ROW = 2


@pytest.fixture(params=["direct", "accelerated", "compiled"])
def library(request, torch, ours, at_any_size):
    """From the name of a module and its arguments to something that calls it."""

    def build(name, *arguments):
        theirs = needs.module("torchvision.ops") if "RoI" in name else torch.nn
        if request.param == "accelerated":
            return ours.accelerate(getattr(theirs, name)(*arguments))
        module = getattr(ours, name)(*arguments)
        torch.compiler.reset()
        return module if request.param == "direct" else torch.compile(module, backend="aot_eager")

    return build


def boxes_on(torch, place, is_bad):
    boxes = torch.tensor([[0, 1, 1, 6, 5.5], [0, 0, 2, 30, 30], [0, 2, 2, 4, 4], [0, 1, 1, 3, 3]])
    boxes[BAD_ROW, 3] = math.nan if is_bad else 4
    return boxes.to(place)


def assert_reported(torch, place, run, message):
    """``run`` takes whether its input is bad."""
    good = run(False)
    if place == "cpu":
        with pytest.raises(ValueError, match=message):
            run(True)
        return
    marked = run(True)
    torch.cuda.synchronize()
    assert marked[BAD_ROW].isnan().all() and torch.equal(marked[:BAD_ROW], good[:BAD_ROW])
    with pytest.raises(ValueError, match=message):
        run(False)
    assert torch.equal(run(False), good)


@pytest.mark.parametrize("name", ["RoIAlign", "RoIPool", "PSRoIAlign", "PSRoIPool"])
def test_a_bad_box(torch, library, place, name):
    pool = library(name, 2, 1.0, *[2] * ("Align" in name))
    x = torch.rand(1, 4, 8, 8, device=place, requires_grad=True)
    assert_reported(torch, place, lambda is_bad: pool(x, boxes_on(torch, place, is_bad)), r"rois\[2\]")


@pytest.mark.parametrize("kind", ["one level", "two levels", "own mapper"])
def test_a_bad_box_in_a_pyramid(torch, library, place, kind):
    maps = {
        str(i): torch.rand(1, 4, 32 >> i, 32 >> i, device=place) for i in range(1 + (kind != "one level"))
    }
    pool = library("MultiScaleRoIAlign", [*maps], 2, 2)
    if kind == "own mapper":
        pool.scales = [1.0, 0.5]
        pool.map_levels = lambda boxes: torch.arange(4, device=place) % 2

    def run(is_bad):
        return pool(maps, [boxes_on(torch, place, is_bad)[:, 1:]], [(32, 32)])

    assert_reported(torch, place, run, r"rois\[2\]")


def test_an_index_that_was_spoilt_behind_autograds_back(torch, ours, library, place):
    unpool = library("MaxUnpool2d", 2)
    x = torch.rand(3, 1, 2, 2, device=place)

    def run(is_bad):
        values, indices = ours.max_pool2d(x, 2, return_indices=True)
        indices.data[BAD_ROW] += 4 * is_bad
        return unpool(values, indices)

    assert_reported(torch, place, run, r"indices(.flatten\(\))?\[2")


def test_a_caller_may_wait_or_take_zeros(torch, ours, place):
    x = torch.rand(1, 4, 8, 8, device=place)
    with pytest.raises(ValueError, match=r"rois\[2\]"):
        ours.roi_align(x, boxes_on(torch, place, True), 2, check=True)
    assert not ours.roi_align(x, boxes_on(torch, place, True), 2, check=False)[BAD_ROW].any().item()
    assert ours.roi_align(x, boxes_on(torch, place, False), 2)[BAD_ROW].all()


def test_no_call_waits_for_the_gpu(torch, ours):
    x = torch.rand(1, 4, 8, 8, device=needs.backend("cuda"), requires_grad=True)
    boxes = boxes_on(torch, "cuda", False)
    indices = torch.nn.functional.max_pool2d(x, 2, return_indices=True)[1]
    for is_busy in (False, False, True):  # The second turn loads the kernel that accumulates a gradient.
        torch.cuda._sleep(400_000_000 * is_busy)
        ours.roi_align(ours.max_unpool2d(x[..., :4, :4], indices, 2), boxes, 2).sum().backward()
    assert not torch.cuda.current_stream().query()
