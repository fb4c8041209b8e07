"""Models with chains of norm, activation and pool, or with what only looks like one."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint


class Stem(nn.Module):
    """As ResNet's, unless it is given other steps. They get the module and the convolution's result."""

    def __init__(self, steps=None):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3, padding=1)
        self.norm = nn.BatchNorm2d(4)
        self.relu = nn.ReLU(inplace=True)
        self.pool = nn.MaxPool2d(3, 2, 1)
        self.rest = nn.Sequential(nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4), nn.ReLU())
        self.steps = steps
        nn.init.normal_(self.norm.weight)
        nn.init.normal_(self.norm.bias)

    def forward(self, x):
        if self.steps:
            return self.steps(self, self.conv(x))
        return self.rest(self.pool(self.relu(self.norm(self.conv(x)))))


class LeNet(nn.Module):
    """It takes one size only, and its chains are functions."""

    def __init__(self):
        super().__init__()
        self.last = nn.Linear(4 * 3 * 3, 2)
        self.second = nn.Conv2d(5, 4, 1)
        self.first = nn.Conv2d(3, 5, 1)

    def forward(self, x):
        x = F.max_pool2d(F.relu(self.first(x)), 2)
        x = F.avg_pool2d(self.second(x).relu_(), 2)
        return self.last(x.view(-1, 36))


class Wrapped(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def forward(self, x):
        return self.layer(x)


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x

    @staticmethod
    def backward(_, grad):
        return -grad


def total(x: torch.Tensor):
    return x.sum()


def shared_activation(m, x):
    return m.rest(m.pool(m.relu(m.norm(m.relu(x) - 1))))


def sized_by_its_input(m, x):
    y = F.silu(m.norm(x))
    return F.avg_pool2d(y, y.size()[2:])


def held_in_a_variable(m, x):
    features = m.norm(x)
    return m.rest(F.adaptive_avg_pool2d(F.gelu(features), (2, 3))) + x.mean()


def skip(m, x):
    y = m.relu(m.norm(x))
    return m.rest(m.pool(y)).mean() + y


def branch(m, x):
    y = m.norm(x)
    return y.square().mean() + m.pool(F.relu(y))


def returned(m, x):
    y = m.relu(m.norm(x))
    return m.pool(y), {"middle": y}


def kept(m, x):
    m.kept = m.relu(m.norm(x))
    return m.pool(m.kept)


def aliased(m, x):
    F.relu(x, inplace=True)
    return m.pool(x).mean() + x


def viewed(m, x):
    flat = x.flatten(1)
    return m.pool(m.relu(x)).mean() + flat


def overwritten(m, x):
    y = m.pool(F.relu(x))
    return y.mean() + x.mul_(2)


def interrupted(m, x):
    y = F.relu(m.norm(x))
    shift = m.norm.running_mean.sum()
    return m.pool(y) + shift


def reversed_gradient(m, x):
    y = m.relu(m.norm(x))
    return m.pool(y) + m.pool(Reversal.apply(y))


def scripted(m, x):
    y = m.relu(m.norm(x))
    return m.pool(y) + m.total(y)


def checkpointed(m, x):
    return checkpoint(lambda x: m.pool(m.relu(m.norm(x))), x, use_reentrant=False)


def reentrant(m, x):
    return m.pool(checkpoint(lambda x: m.relu(m.norm(x)), x, use_reentrant=True))


def without_gradients(m, x):
    y = m.relu(m.norm(x))
    with torch.no_grad():
        size = y.abs().mean()
    return m.pool(y) * size


def unpooled(m, x):
    m.norm(x)
    return x


def broken_graph(m, x):
    y = m.norm(x)
    torch._dynamo.graph_break()
    return m.pool(m.relu(y))
