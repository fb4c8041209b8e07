"""Random small models before and after ``accelerate``: values, strides and gradients."""

import copy
import os
import random
from contextlib import suppress

import numpy as np
import pytest

pytestmark = pytest.mark.heavy

MODELS = int(os.environ.get("POOLKIT_RANDOM_MODELS", "40"))


def spelt(rng, values):
    """One of the ways to write a size for each axis."""
    ways = [tuple(values), list(values), tuple(map(np.int64, values))]
    return rng.choice(ways + [values[0], np.int64(values[0])] * (len({*values}) == 1))


def draw_layer(rng, nn, networks, rank):
    def sizes(low, high):
        return (
            [rng.randint(low, high) for _ in range(rank)]
            if rng.random() < 0.5
            else [rng.randint(low, high)] * rank
        )

    kernel, ceil = sizes(1, 3), rng.random() < 0.3
    stride = rng.choice([None, spelt(rng, sizes(1, 2))])
    window = spelt(rng, kernel), stride, spelt(rng, [rng.randint(0, k // 2) for k in kernel])
    kind = rng.choice(["MaxPool", "AvgPool", "LPPool", "AdaptiveAvgPool", "AdaptiveMaxPool", "Unpool"])
    if kind == "Unpool":
        return networks.Unpooled(rank, *window)
    divisor = [rng.choice([None, None, 1, 5])] * (rank > 1)
    outputs = [rng.choice([None, size]) if rank > 1 and rng.random() < 0.3 else size for size in sizes(1, 5)]
    arguments = {
        "MaxPool": (*window, rng.choice([1, 1, 2]), False, ceil),
        "AvgPool": (*window, ceil, rng.random() < 0.5, *divisor),
        "LPPool": (rng.choice([2, 2.0, 4]), kernel[0] if rank == 1 else window[0], stride, ceil),
    }.get(kind, (outputs if None in outputs else spelt(rng, outputs),))
    return getattr(nn, f"{kind}{rank}d")(*arguments)


def draw_input(rng, torch, rank):
    shape = [rng.choice([1, 2]), rng.choice([1, 3, 8]), *(rng.randint(4, 9) for _ in range(rank))]
    shape = shape[rng.random() < 0.15 :]
    axes = [*range(len(shape))]
    order = rng.choice([axes, [0, *axes[2:], 1], [0, *axes[2:], 1], rng.sample(axes, len(axes))])
    step = rng.choice([1, 1, 2])
    stored = torch.randn([shape[axis] * step for axis in order])
    return stored[(slice(None, None, step),) * len(shape)].permute(*map(order.index, axes))


def outcome(torch, model, x, trains):
    x = x.detach().requires_grad_(trains)
    y = model(x)
    strides = [stride for stride, size in zip(y.stride(), y.shape, strict=True) if size > 1]
    weights = torch.linspace(-1, 1, y.numel(), device=y.device).view(y.shape)
    return strides, y, torch.autograd.grad(y, x, weights) if trains else ()


def draw_case(rng, torch, networks):
    """Only what PyTorch itself runs. That is tried on the CPU, since on CUDA a bad index ends the process."""
    nn = torch.nn
    while True:
        rank, layers = rng.randint(1, 3), []
        for _ in range(rng.randint(1, 2)):
            layers.append(draw_layer(rng, nn, networks, rank))
            layers += [nn.LeakyReLU(0.5, inplace=True)] * rng.randint(0, 1)
        model, x, trains = nn.Sequential(*layers), draw_input(rng, torch, rank), rng.random() < 0.7
        with suppress(RuntimeError, TypeError, ValueError):
            outcome(torch, model, x, trains)
            return model, x, trains


@pytest.mark.parametrize("seed", range(MODELS))
def test_a_random_model(torch, ours, networks, place, at_any_size, seed):
    original, x, trains = draw_case(random.Random(seed), torch, networks)
    # Values come from the CPU: on CUDA, PyTorch 2.11's gradient of a padded channels-last mean is wrong.
    _, *wanted = outcome(torch, original, x, trains)
    x = torch.empty_strided(x.shape, x.stride(), device=place).copy_(x)
    model, case = ours.accelerate(copy.deepcopy(original)), f"{original} of {x.shape}, strides {x.stride()}"
    strides, *found = outcome(torch, model, x, trains)
    assert strides == outcome(torch, original, x, trains)[0], case
    torch.testing.assert_close(
        found, wanted, rtol=1e-4, atol=1e-4, check_device=False, msg=lambda text: f"{case}: {text}"
    )
    for call in ours.report(model, x.requires_grad_(trains)):
        assert call.swapped or "indices may repeat" in call.reason, (case, call)
