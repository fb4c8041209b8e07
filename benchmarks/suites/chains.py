"""`FusedPool` against its three modules, run eagerly and, with ``--compile``, under ``torch.compile``.

The forward mode is inference: the modules are in evaluation, and nothing needs a gradient. A batch norm keeps
its parameters in float32, as under autocast. A frozen norm has the input's type.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from benchmarks import draws
from benchmarks.autograd import compiled
from benchmarks.checks import Disagrees
from benchmarks.layers import Layer, noise
from benchmarks.options import Options
from benchmarks.race import Call, race, settled
from benchmarks.results import OURS, ROOF, Result
from benchmarks.roof import roof
from poolkit.torch import FusedPool

_NORMS = "training", "evaluation", "frozen", "none"
_ACTIVATIONS = "ReLU", "ReLU6", "LeakyReLU", "SiLU", "GELU", "Hardswish", "Identity"
_POOLS = {"max_pool": "MaxPool", "avg_pool": "AvgPool", "adaptive_avg_pool": "AdaptiveAvgPool"}


class FrozenBatchNorm2d(nn.Module):
    """As a detector's, for any rank."""

    eps = 1e-5

    def __init__(self, norm: nn.Module) -> None:
        super().__init__()
        for name in "weight", "bias", "running_mean", "running_var":
            self.register_buffer(name, getattr(norm, name).detach())

    def forward(self, x: Tensor) -> Tensor:
        weight, bias, mean, variance = (buffer.view(-1, *[1] * (x.ndim - 2)) for buffer in self.buffers())
        scale = weight * (variance + self.eps).rsqrt()
        return x * scale + (bias - mean * scale)


@dataclass(frozen=True)
class Chain:
    norm: str
    activation: str
    pool: Layer

    def __str__(self) -> str:
        return f"{self.pool} behind {self.norm}, {self.activation}"

    def modules(self, device: str, mode: str) -> nn.Sequential:
        pool = self.pool
        torch.manual_seed(0)
        norm = getattr(nn, f"BatchNorm{pool.rank}d")(pool.shape[1])
        nn.init.uniform_(norm.weight, 0.5, 1.5)
        nn.init.uniform_(norm.bias, -0.5, 0.5)
        norm.train(self.norm == "training" and mode == "training")
        others = {"frozen": FrozenBatchNorm2d(norm).to(getattr(torch, pool.dtype)), "none": nn.Identity()}
        last = getattr(nn, f"{_POOLS[pool.op]}{pool.rank}d")(*pool.arguments)
        return nn.Sequential(others.get(self.norm, norm), getattr(nn, self.activation)(), last).to(device)


def drawn(seed: int, number: int, scale: draws.Scale, rank: int) -> Chain:
    dice = draws.Dice(seed, number, rank)
    kind = ("max", "avg", "global")[number % 3]
    layer = draws.pooling(dice, "avg" if kind == "global" else kind, rank, scale)
    if kind == "global":
        layer = replace(layer, op="adaptive_avg_pool", arguments=(1,))
    dtype = dice.pick(*scale.dtypes)
    layer = replace(layer, name=f"#{number}", kind=kind, dtype=dtype, channels_last=dice.pick(False, True))
    return Chain(dice.pick(*_NORMS), dice.pick(*_ACTIVATIONS), layer)


def named(device: str) -> list[Chain]:
    """The chains of real networks. A CPU gets a sixty-fourth of each batch."""
    rows = [
        ("stem", "training", "ReLU", "max_pool", (256, 64, 112, 112), (3, 2, 1)),
        ("vgg", "none", "ReLU", "max_pool", (128, 64, 224, 224), (2,)),
        ("head", "training", "SiLU", "adaptive_avg_pool", (512, 1280, 7, 7), (1,)),
        ("video", "training", "ReLU", "max_pool", (16, 64, 16, 112, 112), ((1, 3, 3), (1, 2, 2), (0, 1, 1))),
    ]
    dtype, share = ("bfloat16", 1) if device == "cuda" else ("float32", 64)
    return [
        Chain(
            norm,
            activation,
            Layer(name, "named", op, (math.ceil(n / share), *rest), window, {}, None, dtype, True),
        )
        for name, norm, activation, op, (n, *rest), window in rows
    ]


def step(model: nn.Module, x: Tensor, mode: str) -> Call:
    """Returns the result, or the gradients. That of the result is in the result's own memory order."""
    if mode == "forward":
        return torch.no_grad()(lambda: (model(x),))
    leaves = x.detach().requires_grad_(), *model.parameters()
    y = model(leaves[0])
    grad = torch.empty_like(y).copy_(noise((y.numel(),), torch.bfloat16, y.device, seed=1).view(y.shape))
    return lambda: torch.autograd.grad(model(leaves[0]), leaves, grad)


def _check(ours: Call, eager: Call, exact: Call) -> None:
    """A rounding can move a maximum's gradient to another cell, so PyTorch's own error is the measure."""
    for found, theirs, truth in zip(ours(), eager(), exact(), strict=True):
        error, their_error = (float((result - truth).norm()) for result in (found, theirs))
        allowed = 4 * their_error + max(0.01, 8 * torch.finfo(found.dtype).eps) * float(truth.norm())
        if not error <= allowed:
            raise Disagrees(f"off by {error:.3g}, where {allowed:.3g} is allowed")


def _contenders(chain: Chain, result: Result, options: Options) -> dict[str, Call]:
    (x,) = chain.pool.tensors(options.device)
    modules = partial(chain.modules, options.device, result.mode)
    ours, eager = (step(model, x, result.mode) for model in (FusedPool(*modules()), modules()))
    # On CUDA, PyTorch's padded averages give wrong gradients if the channels are last.
    _check(ours, eager, step(modules().float(), x.float().flatten().view(x.shape), result.mode))
    calls = {OURS: settled(ours) if x.is_cuda else ours, "PyTorch": eager}
    # The roof reads the input in each pass, and writes the result and the gradient.
    pooled = modules()[2](x).nbytes
    moved = (x.nbytes, pooled) if result.mode == "forward" else (2 * x.nbytes + pooled, x.nbytes + pooled)
    calls[ROOF] = roof(options.device, *moved)
    if options.compile:
        with result.noting("torch.compile"):
            call = step(compiled(modules()), x, result.mode)  # type: ignore[arg-type]
            call()
            calls["torch.compile"] = call
    return calls


def chosen(options: Options) -> list[Chain]:
    if "named" in options.only:
        return [chain for n, chain in enumerate(named(options.device)) if n in (options.rows or [n])]
    scale = draws.GPU if options.device == "cuda" else draws.CPU
    ranks = options.rank
    numbers = options.rows or range(options.count)
    return [drawn(options.seed, number, scale, ranks[number // 3 % len(ranks)]) for number in numbers]


def run(options: Options) -> Iterator[Result]:
    for chain in chosen(options):
        for mode in options.modes:
            result = Result(str(chain), chain.pool.kind, mode, chain.pool.dtype)
            with result.noting(OURS):
                result.times = race(_contenders(chain, result, options), options.clock, options.rounds)
            yield result
