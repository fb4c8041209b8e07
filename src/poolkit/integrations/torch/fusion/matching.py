"""Which calls of PyTorch's functions are the steps of a chain. `torch.compile` traces all this."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from poolkit.core.tensor import SPATIAL
from poolkit.integrations.torch.differentiable import as_list
from poolkit.integrations.torch.fusion.chain import Activation, Norm, Pool
from poolkit.integrations.torch.tracing import PLAIN_TYPES

#: By the kind of a step, those that it may follow. A frozen norm is a scale and a shift.
_BEFORE = {
    "norm": ("",),
    "scale": ("",),
    "shift": ("scale",),
    "activation": ("", "norm", "shift"),
    "pool": ("norm", "shift", "activation"),
}
#: These ask nothing of a tensor's values.
MEASURES = {Tensor.dim, Tensor.size, Tensor.shape.__get__, Tensor.ndim.__get__, Tensor.dtype.__get__}  # type: ignore[attr-defined]


class Step(NamedTuple):
    kind: str
    part: Any
    is_in_place: bool = False
    drops_sides: bool = False


def _norm(
    x: Tensor, running_mean: Any, running_var: Any, weight: Any = None, bias: Any = None,
    training: bool = False, momentum: Any = 0.1, eps: float = 1e-5,
) -> Step | None:  # fmt: skip
    norm = Norm(running_mean, running_var, weight, bias, training, momentum, eps)
    return Step("norm", norm) if all(v is None or type(v) in PLAIN_TYPES for v in norm[:4]) else None


def _per_channel(kind: str, x: Tensor, other: Any, **others: Any) -> Step | None:
    if others or type(other) not in PLAIN_TYPES or not other.is_floating_point():
        return None
    shape = x.shape[1], *[1] * (x.ndim - 2)
    return Step(kind, other) if other.shape in (shape, (1, *shape)) else None


def _activation(name: str, x: Tensor, inplace: bool = False, slope: float = 0.0) -> Step:
    return Step("activation", Activation(name, slope), inplace)


def _clamp(x: Tensor, min_val: float = -1, max_val: float = 1, inplace: bool = False) -> Step | None:
    return _activation("relu6", x, inplace) if (min_val, max_val) == (0, 6) else None


def _leaky(x: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Step:
    return _activation("leaky_relu", x, inplace, negative_slope)


def _gelu(x: Tensor, approximate: str = "none") -> Step:
    return _activation("gelu" if approximate == "none" else f"gelu_{approximate}", x)


def _max(
    x: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1,
    ceil_mode: bool = False, return_indices: bool = False,
) -> Step | None:  # fmt: skip
    pool = Pool("max", kernel_size, stride, padding, dilation, ceil_mode)
    return None if return_indices else Step("pool", pool)


def _average(
    x: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: bool = False,
    count_include_pad: bool = True, divisor_override: int | None = None,
) -> Step | None:  # fmt: skip
    pool = Pool("avg", kernel_size, stride, padding, 1, ceil_mode, count_include_pad)
    return Step("pool", pool) if divisor_override is None else None


def _adaptive(op: str, x: Tensor, output_size: Any, return_indices: bool = False) -> Step | None:
    return None if return_indices else Step("pool", Pool(op, output_size=output_size))


def _mean(x: Tensor, dim: Any = None, keepdim: bool = False, **others: Any) -> Step | None:
    axes = [axis + x.ndim * (axis < 0) if type(axis) is int else 0 for axis in as_list(dim)]
    is_global = not others and sorted(axes) == [*range(2, x.ndim)]
    return Step("pool", Pool("avg"), drops_sides=not keepdim) if is_global else None


_ANY_RANK: dict[str, Callable[..., Step | None]] = {
    "mul": partial(_per_channel, "scale"),
    "add": partial(_per_channel, "shift"),
    "hardtanh": _clamp,
    "leaky_relu": _leaky,
    "gelu": _gelu,
    "relu_": partial(_activation, "relu", inplace=True),
    "mean": _mean,
    **{name: partial(_activation, name) for name in ("relu", "relu6", "silu", "hardswish")},
}
_POOLS: dict[str, Callable[..., Step | None]] = {
    "max_pool": _max,
    "avg_pool": _average,
    "adaptive_max_pool": partial(_adaptive, "max"),
    "adaptive_avg_pool": partial(_adaptive, "avg"),
}
_RULES = {name: (rule, tuple(SPATIAL)) for name, rule in _ANY_RANK.items()} | {
    f"{family}{rank}d": (rule, (rank,)) for family, rule in _POOLS.items() for rank in SPATIAL
}
#: The functions that may be steps. Only ``nn.functional``'s ``batch_norm`` has the arguments of a `Norm`.
NAMES = {
    getattr(home, name): name
    for name in _RULES
    for home in (functional, torch, Tensor)
    if hasattr(home, name)
} | {functional.batch_norm: "batch_norm", Tensor.__mul__: "mul", Tensor.__add__: "add"}
_RULES["batch_norm"] = _norm, tuple(SPATIAL)


def next_step(steps: Sequence[Step], name: str, arguments: Any, keywords: Any) -> Step | None:
    """What a call adds to these steps, if anything. Its first argument is their result."""
    rule, ranks = _RULES[name]
    if not arguments or type(arguments[0]) is not Tensor or arguments[0].ndim - 2 not in ranks:
        return None
    try:
        step = rule(*arguments, **keywords)
    except TypeError:  # PyTorch takes more spellings.
        return None
    return step if step and (steps[-1].kind if steps else "") in _BEFORE[step.kind] else None


def parts_of(steps: Sequence[Step]) -> tuple[Norm | None, Activation | None, Pool]:
    parts = {step.kind: step.part for step in steps}
    if "scale" in parts:
        weight, bias = parts["scale"].flatten(), parts["shift"].flatten()
        parts["norm"] = Norm(torch.zeros_like(bias), torch.ones_like(weight), weight, bias, False, 0.0, 0.0)
    return parts.get("norm"), parts.get("activation"), parts["pool"]


def tensors_in(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, tuple | list | dict):
            yield from tensors_in(value.values() if isinstance(value, dict) else value)
