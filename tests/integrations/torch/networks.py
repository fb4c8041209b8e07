"""Modules that pool in each of the ways that people write. Pickles and TorchScript need them at top level."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.functional import adaptive_max_pool2d


def halve(x):
    return F.avg_pool2d(x, 2)


class Functional(nn.Module):
    def forward(self, x):
        y = torch.nn.functional.max_pool2d(x, kernel_size=3, stride=1, padding=1)
        return halve(y + torch.max_pool2d(x, 3, 1, 1)) + adaptive_max_pool2d(x, 1)


class Padded(nn.AvgPool2d):
    def forward(self, x):
        return super().forward(F.pad(x, (0, 1, 0, 1)))


class Renamed(nn.MaxPool2d):
    pass


class Derived(Functional):
    @torch.enable_grad()
    def forward(self, x):
        return sum([self.smooth(super(Derived, self).forward(x), side) for side in (1, 3)])

    @staticmethod
    def smooth(x, side):
        return (F.max_pool2d if side == 1 else F.avg_pool2d)(x, side, 1, side // 2)


class Held(nn.Module):
    def __init__(self):
        super().__init__()
        self.pool = F.max_pool2d

    def forward(self, x):
        return self.pool(x, 2) * (2 if self.pool is F.max_pool2d else 3)


class Indirect(nn.Module):
    def forward(self, x):
        return getattr(F, "avg_pool" + "2d".lower())(x, 1)


class Plugin(nn.Module):
    registry = {}  # noqa: RUF012

    def __init_subclass__(cls):
        assert cls.registry.setdefault(cls.__name__, cls) is cls


class Registered(Plugin):
    def forward(self, x):
        return F.max_pool2d(x, 2)


class Net(nn.Module):
    """Every tool of PyTorch's takes it."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)
        self.body = nn.Sequential(Renamed(3, 1, 1), Functional(), nn.ReLU(inplace=True), nn.AvgPool2d(2, 1))
        self.line, self.head = nn.MaxPool1d(2), nn.Linear(4, 2)

    def forward(self, x):
        y = self.body(self.norm(self.conv(x)))
        return self.head(F.adaptive_avg_pool1d(self.line(y.flatten(2)), 1).flatten(1))


class Detector(nn.Module):
    def __init__(self, pool):
        super().__init__()
        self.pool = pool

    def forward(self, x, boxes):
        return self.pool(x, boxes).view(boxes.shape[0], -1)


class Unpooled(nn.Module):
    def __init__(self, rank, *window):
        super().__init__()
        self.pool = getattr(nn, f"MaxPool{rank}d")(*window, return_indices=True)
        self.unpool = getattr(nn, f"MaxUnpool{rank}d")(*window)

    def forward(self, x):
        return self.unpool(*self.pool(x))


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(3, 1, 1))

    def forward(self, x):
        return F.avg_pool2d(x * self.weight, 2)


def call_inner(module, x):
    return module.inner(x)
