"""Whole models before and after ``accelerate``."""

import copy
import pickle
from importlib import resources

import numpy as np
import pytest

from support import needs

pytestmark = pytest.mark.heavy


@pytest.fixture
def torch():
    torch = needs.module("torch")
    torch.manual_seed(0)
    return torch


@pytest.fixture
def ours(torch):
    return needs.module("poolkit.torch")


@pytest.fixture
def photograph(torch):
    with needs.module("PIL.Image").open(resources.files("skimage") / "data/chelsea.png") as image:
        return torch.from_numpy(np.array(image.resize((336, 224)))).permute(2, 0, 1)[None] / 255


def test_what_is_swapped_and_what_is_left(torch, ours, capsys):
    nn, ops = torch.nn, needs.module("torchvision.ops")

    class Blurred(nn.MaxPool2d):
        pass

    kinds = [
        nn.MaxPool2d(2),
        nn.Conv2d(1, 1, 1),
        nn.LPPool2d(3, 2),
        nn.MaxPool3d(2),
        Blurred(2),
        ops.RoIPool(2, 1.0),
    ]
    model, seen = nn.Sequential(*kinds, ops.MultiScaleRoIAlign(["0"], 2, 2)), []
    model[0].register_forward_hook(lambda *_: seen.append(1))
    state = copy.deepcopy(model.state_dict())
    assert ours.accelerate(model, verbose=True) is model
    assert [entry.name for entry in ours.report(model) if entry.swapped] == ["0", "5", "6"]
    assert [line for line in capsys.readouterr().out.splitlines() if "left" in line] == [
        "2 (LPPool2d): left; norm_type=3, and poolkit has only 2",
        "3 (MaxPool3d): left; poolkit has no module of this kind",
        "4 (Blurred): left; it is a subclass, which may do more",
    ]
    model.load_state_dict(state)
    assert model[0](torch.ones(1, 4, 4)).shape == (1, 2, 2) and seen == [1]


def test_pickles_name_only_the_public_module(torch, ours):
    ops = needs.module("torchvision.ops")
    model = torch.nn.ModuleList(
        [torch.nn.AvgPool2d(2), ops.RoIAlign(2, 1.0, 2), ops.MultiScaleRoIAlign(["0"], 2, 2)]
    )
    stored = pickle.dumps(ours.accelerate(model))
    assert b"integrations" not in stored
    for twin in (pickle.loads(stored), copy.deepcopy(model)):
        assert [type(module) for module in twin] == [ours.AvgPool2d, ours.RoIAlign, ours.MultiScaleRoIAlign]
        assert repr(twin) == repr(model)


def test_pretrained_resnet_gives_the_same_logits(torch, ours, photograph):
    model = needs.module("timm").create_model("resnet18.a1_in1k", pretrained=True).eval()
    with torch.no_grad():
        before = model((photograph - 0.45) / 0.226)
        after = ours.accelerate(model)((photograph - 0.45) / 0.226)
    assert [entry.swapped for entry in ours.report(model)] == [True, True]
    torch.testing.assert_close(after, before, rtol=0, atol=1e-5)
    assert 281 <= after.argmax() <= 285  # ImageNet's five domestic cats.


def test_mask_rcnn_pools_the_same_features(torch, ours, photograph):
    detection, pooled = needs.module("torchvision.models.detection"), []
    sizes = {"min_size": 480, "max_size": 720, "rpn_post_nms_top_n_test": 60, "box_detections_per_img": 8}
    model = detection.maskrcnn_resnet50_fpn(weights_backbone=None, box_score_thresh=0, **sizes).eval()
    for pool in (model.roi_heads.box_roi_pool, model.roi_heads.mask_roi_pool):
        pool.register_forward_hook(lambda module, inputs, output: pooled.append((module, inputs, output)))
    with torch.no_grad():
        model([photograph[0]])
        ours.accelerate(model)
        for pool, inputs, before in list(pooled):
            pool.scales = None
            assert type(pool) is ours.MultiScaleRoIAlign and len(before)
            torch.testing.assert_close(pool(*inputs), before, rtol=1e-5, atol=1e-6 * before.abs().max())


def test_a_pyramid_has_the_same_gradients(torch, ours):
    maps = {str(i): torch.randn(2, 5, 128 >> i, 160 >> i, requires_grad=True) for i in range(4)}
    near = torch.rand(2, 40, 2) * 200
    boxes = list(torch.cat([near, near + torch.rand(2, 40, 1) * 600], 2))
    pool = needs.module("torchvision.ops").MultiScaleRoIAlign([*maps], 3, 2)
    gradients = [
        torch.autograd.grad(module(maps, boxes, [(512, 640)] * 2).square().sum(), [*maps.values()])
        for module in (copy.deepcopy(pool), ours.accelerate(pool))
    ]
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


def test_a_segnet_training_step_has_the_same_gradients(torch, ours, photograph):
    nn = torch.nn

    class SegNet(nn.Module):
        def __init__(self):
            super().__init__()
            self.pool, self.unpool = nn.MaxPool2d(2, return_indices=True), nn.MaxUnpool2d(2)
            self.layers = nn.ModuleList(nn.Conv2d(channels, 8, 3, padding=1) for channels in (3, 8, 8, 8))

        def forward(self, x):
            stack = []
            for layer in self.layers[:2]:
                size = x.shape
                x, indices = self.pool(layer(x).relu())
                stack.append((indices, size[2:]))
            for layer in self.layers[2:]:
                x = layer(self.unpool(x, *stack.pop())).relu()
            return x

    model, x = SegNet(), photograph[..., :75, :101]
    before, after = (
        torch.autograd.grad(network(x).square().mean(), [*network.parameters()])
        for network in (model, ours.accelerate(copy.deepcopy(model)))
    )
    assert all(map(torch.equal, before, after))
