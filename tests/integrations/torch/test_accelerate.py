"""Whole models before and after ``accelerate``."""

import copy
from importlib import resources

import numpy as np
import pytest

from support import needs

pytestmark = pytest.mark.heavy


@pytest.fixture
def photograph(torch):
    with needs.module("PIL.Image").open(resources.files("skimage") / "data/chelsea.png") as image:
        return torch.from_numpy(np.array(image.resize((336, 224)))).permute(2, 0, 1)[None] / 255


def test_pretrained_resnet_gives_the_same_logits(torch, ours, photograph):
    model = needs.module("timm").create_model("resnet18.a1_in1k", pretrained=True).eval()
    with torch.no_grad():
        before = model((photograph - 0.45) / 0.226)
        after = ours.accelerate(model)((photograph - 0.45) / 0.226)
    assert [entry.name for entry in ours.report(model) if entry.swapped] == ["maxpool", "global_pool.pool"]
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
            assert ours.report(pool)[0].swapped and len(before)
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


IMAGE, CLIP = (1, 3, 64, 64), (1, 3, 16, 32, 32)
SLIM = {"init_weights": False, "aux_logits": False}
DETECTION = {"weights_backbone": None, "min_size": 64, "max_size": 64, "rpn_post_nms_top_n_test": 8}
ZOO = {
    "torchvision resnet18": (IMAGE, {}),
    "torchvision squeezenet1_1": (IMAGE, {}),
    "torchvision densenet121": (IMAGE, {}),
    "torchvision googlenet": (IMAGE, SLIM),
    "torchvision inception_v3": ((1, 3, 75, 75), SLIM),
    "torchvision mobilenet_v2": (IMAGE, {}),
    "torchvision shufflenet_v2_x0_5": (IMAGE, {}),
    "torchvision lraspp_mobilenet_v3_large": (IMAGE, {"weights_backbone": None}),
    "torchvision deeplabv3_mobilenet_v3_large": (IMAGE, {"weights_backbone": None}),
    "torchvision fasterrcnn_mobilenet_v3_large_fpn": (IMAGE, DETECTION),
    "torchvision maskrcnn_resnet50_fpn": (IMAGE, DETECTION),
    "torchvision s3d": ((1, 3, 16, 224, 224), {}),
    "torchvision mc3_18": (CLIP, {}),
    "timm poolformer_s12": (IMAGE, {}),
    "timm resnest14d": (IMAGE, {}),
    "timm resnet10t": (IMAGE, {"global_pool": "catavgmax"}),
    "timm resnetaa34d": (IMAGE, {"global_pool": "avgmax"}),
    "timm densenetblur121d": (IMAGE, {}),
    "timm dla34": (IMAGE, {}),
    "timm ese_vovnet19b_dw": (IMAGE, {}),
    "timm legacy_xception": (IMAGE, {}),
    "timm tf_mixnet_s": (IMAGE, {}),
    "timm nest_tiny_jx": (IMAGE, {"img_size": 64}),
}


def tensors_in(torch, value):
    if isinstance(value, torch.Tensor):
        return [value]
    return [
        t for item in (value.values() if isinstance(value, dict) else value) for t in tensors_in(torch, item)
    ]


@pytest.mark.parametrize("name", ZOO)
def test_every_pooling_call_of_a_well_known_model_is_ours(torch, ours, name, monkeypatch):
    (library, model_name), (shape, options) = name.split(), ZOO[name]
    models = needs.module("timm" if library == "timm" else "torchvision.models")
    model = (models.create_model if library == "timm" else models.get_model)(model_name, **options).eval()
    monkeypatch.setattr("poolkit.integrations.torch.acceleration.report._ROUNDS", 1)
    x = torch.rand(shape)
    with torch.no_grad():
        before = tensors_in(torch, model(x))
        calls = ours.report(ours.accelerate(model), x)
        after = tensors_in(torch, model(x))
    assert calls and [str(call) for call in calls if not call.swapped] == []
    for a, b in zip(after, before, strict=True):
        assert a.shape == b.shape and a.stride() == b.stride()
        if "rcnn" not in name:  # Among boxes of nearly equal scores, the last bit decides the order.
            torch.testing.assert_close(a, b, rtol=1e-3, atol=1e-4 * b.abs().max())
