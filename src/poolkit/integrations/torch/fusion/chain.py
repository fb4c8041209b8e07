"""A chain on plain data: what can be fused, and the call that runs it and keeps its running statistics."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolkit.core.arrays.torch_private import is_in_forward_mode
from poolkit.core.errors import BadValueError
from poolkit.integrations.torch import strides
from poolkit.integrations.torch.differentiable import per_axis, stride_of
from poolkit.integrations.torch.fusion import operators
from poolkit.ops.chains.activations import ACTIVATIONS, Activation
from poolkit.ops.chains.problem import TABLE

__all__ = ["Activation", "Norm", "Pool", "obstacle", "run_chain", "run_fusable"]

_FLOATS = torch.float32, torch.bfloat16, torch.float16, torch.float64
_RUNNING = "running_mean", "running_var"
_STATISTICS = TABLE.index("mean"), TABLE.index("variance")


class Norm(NamedTuple):
    """The arguments of ``torch.nn.functional.batch_norm``. The momentum may be a tensor of one number."""

    running_mean: Any
    running_var: Any
    weight: Any
    bias: Any
    training: bool
    momentum: Any
    eps: float


class Pool(NamedTuple):
    """A ``"max"`` or an ``"avg"``. Without a kernel it is adaptive, and by default global."""

    op: str
    kernel_size: Any = None
    stride: Any = None
    padding: Any = 0
    dilation: Any = 1
    ceil_mode: bool = False
    count_include_pad: bool = True
    output_size: Any = 1


def obstacle(x: Tensor, norm: Norm | None, activation: Activation | None, pool: Pool) -> str:
    """Why a chain cannot be fused, or nothing."""
    if not 3 <= x.ndim <= 5:
        return f"the input has {x.ndim} axes; it must be (N, C) and one to three sides"
    if x.dtype not in _FLOATS or (x.is_cuda and x.dtype == torch.float64):
        return f"the input has dtype {x.dtype}; it must be float32, float16, bfloat16 or, on the CPU, float64"
    if activation and activation.name not in ACTIVATIONS:
        return f"the activation is {activation.name}; it must be one of {', '.join(ACTIVATIONS)}"
    if isinstance(pool.padding, str):
        return f"the pool has padding={pool.padding!r}; it must be in numbers"
    if not torch.compiler.is_compiling() and is_in_forward_mode():
        return "a fused pool has no forward-mode gradients; use backward mode"
    if norm is None:
        return ""
    shape, device = x.shape[1:2], x.device
    for name, vector in zip(Norm._fields, norm[:4], strict=False):
        if vector is None:
            if name in _RUNNING and not norm.training:
                return f"the norm has no {name}, which it needs in evaluation"
        elif vector.shape != shape:
            return f"the norm's {name} has shape {tuple(vector.shape)}; the input has {shape[0]} channels"
        elif vector.device != device and not x.is_meta:
            return f"the norm's {name} is on {vector.device}; the input is on {device}"
        elif name in _RUNNING and vector.requires_grad:
            return f"the norm's {name} needs a gradient; only its weight and bias may"
    return ""


def run_chain(x: Tensor, norm: Norm | None, activation: Activation | None, pool: Pool) -> Any:
    """The result has the type and the memory order of ``x``."""
    if reason := obstacle(x, norm, activation, pool):
        raise BadValueError(f"cannot fuse this chain: {reason}")
    return run_fusable(x, norm, activation, pool)


def run_fusable(x: Tensor, norm: Norm | None, activation: Activation | None, pool: Pool) -> Any:
    """For a chain without an `obstacle`."""
    inputs = [x, *_vectors(x, norm)] if norm else [x]
    trains = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
    name, slope = activation or Activation()
    options = operators.Options(
        None if not norm else "batch" if norm.training else "given",
        float(norm.eps) if norm else 0.0,
        name,
        float(slope),
        pool.op,
        *_sizes(x, pool),
        bool(pool.ceil_mode),
        bool(pool.count_include_pad),
        strides.is_channels_last(x),
        trains and pool.op == "max",
    )
    if x.numel() == 0:
        return operators.in_steps(x, norm and norm._replace(momentum=0.0), options)
    y, *others = operators.run(inputs, options, trains)
    if norm and norm.training:
        mean, variance = operators.rows(others[-1], *_STATISTICS)
        _follow(norm.running_mean, mean, norm.momentum)
        _follow(norm.running_var, variance, norm.momentum)
    return y


def _vectors(x: Tensor, norm: Norm) -> list[Tensor]:
    """Dense, and either all in the input's type or all in that of the arithmetic."""
    real = torch.float64 if x.dtype == torch.float64 else torch.float32
    weight = x.new_ones(x.shape[1], dtype=real) if norm.weight is None else norm.weight
    bias = x.new_zeros(x.shape[1], dtype=real) if norm.bias is None else norm.bias
    vectors = [weight, bias] if norm.training else [weight, bias, norm.running_mean, norm.running_var]
    dtype = x.dtype if all(v.dtype == x.dtype for v in vectors) else real
    return [v if v.dtype == dtype and v.is_contiguous() else v.to(dtype).contiguous() for v in vectors]


def _sizes(x: Tensor, pool: Pool) -> tuple[Any, Any, Any, Any, Any]:
    """The output size, the kernel, the stride, the padding and the dilation."""
    rank = x.ndim - 2
    if pool.kernel_size is None:
        wanted = zip(x.shape[2:], per_axis("output_size", pool.output_size, rank), strict=True)
        return tuple([side if size is None else size for side, size in wanted]), (), (), (), ()
    kernel = per_axis("kernel_size", pool.kernel_size, rank)
    stride = per_axis("stride", stride_of(kernel, pool.stride), rank)
    padding, dilation = per_axis("padding", pool.padding, rank), per_axis("dilation", pool.dilation, rank)
    return (), kernel, stride, padding, dilation


def _follow(running: Tensor | None, batch: Tensor, momentum: Any) -> None:
    """Moves a running statistic towards the batch's, with one rounding."""
    if running is None:
        return
    if running.dtype == batch.dtype:
        running.lerp_(batch, momentum)
    else:
        running.copy_(running.to(batch.dtype).lerp(batch, momentum))
