"""`FusedPool`, and what its three modules are as the plain data of a chain."""

from typing import Any

import torch
from torch import Tensor, nn

from poolkit.core.errors import BadTypeError, BadValueError
from poolkit.integrations.torch import modules
from poolkit.integrations.torch.fusion.chain import Activation, Norm, Pool, run_chain

_NORMS = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d
_ACTIVATIONS = {
    nn.Identity: "identity",
    nn.ReLU: "relu",
    nn.ReLU6: "relu6",
    nn.LeakyReLU: "leaky_relu",
    nn.SiLU: "silu",
    nn.GELU: "gelu",
    nn.Hardswish: "hardswish",
}
#: By the class of a pool, PyTorch's or ours: its operator, its rank, and whether it is adaptive.
_POOLS = {
    getattr(library, f"{adaptive}{op.title()}Pool{rank}d"): (op, rank, bool(adaptive))
    for library in (nn, modules)
    for adaptive in ("", "Adaptive")
    for op in ("max", "avg")
    for rank in (1, 2, 3)
}


class FusedPool(nn.Module):
    """A batch norm, an activation and a pool, run as one. Nothing between them is kept for the backward pass.

    The three are its submodules, and keep their parameters, buffers and modes. Their hooks do not run.

    Args:
        norm: A ``BatchNorm1d`` to ``3d``, a ``FrozenBatchNorm2d`` as torchvision's or timm's, or None.
        activation: A ``ReLU``, ``ReLU6``, ``LeakyReLU``, ``SiLU``, ``GELU`` or ``Hardswish``, or None.
        pool: A max or average pool of any rank, adaptive or not.
    """

    def __init__(self, norm: nn.Module | None, activation: nn.Module | None, pool: nn.Module) -> None:
        super().__init__()
        _check_norm(norm)
        _activation_of(activation)
        _pool_of(pool)
        self.norm = norm
        self.activation = activation
        self.pool = pool

    def forward(self, input: Tensor) -> Any:
        norm: Any = self.norm
        pool, rank = _pool_of(self.pool)
        activation = _activation_of(self.activation)
        if not isinstance(input, Tensor):
            raise BadTypeError(f"input must be a tensor, not {type(input).__name__}")
        if input.ndim != rank + 2:
            raise BadValueError(f"input has shape {tuple(input.shape)}; it must be (N, C) and {rank} side(s)")
        if not _check_norm(norm):
            return run_chain(input, None, activation, pool)
        vectors = norm.running_mean, norm.running_var, norm.weight, norm.bias
        if type(norm) not in _NORMS:
            # A frozen norm is plain arithmetic, which takes the wider of the two types.
            x = input.to(torch.promote_types(input.dtype, norm.weight.dtype))
            return run_chain(x, Norm(*vectors, False, 0.0, norm.eps), activation, pool)
        momentum = norm.momentum
        tracks = norm.training and norm.track_running_stats and vectors[0] is not None
        if tracks and momentum is None:
            momentum = 1 / (norm.num_batches_tracked + 1).to(torch.promote_types(input.dtype, torch.float32))
        if norm.training and not tracks:
            vectors = None, None, *vectors[2:]
        y = run_chain(
            input, Norm(*vectors, vectors[0] is None or tracks, momentum, norm.eps), activation, pool
        )
        if tracks:
            norm.num_batches_tracked.add_(1)
        return y


def _check_norm(norm: Any) -> bool:
    """Whether there is one. A subclass may do more than normalise, as timm's ``BatchNormAct2d`` does."""
    if type(norm) in _NORMS or type(norm).__name__ == "FrozenBatchNorm2d":
        return True
    if norm is None or type(norm) is nn.Identity:
        return False
    raise BadTypeError(
        f"norm is a {type(norm).__name__}; it must be a BatchNorm1d to 3d, a FrozenBatchNorm2d, or None"
    )


def _activation_of(module: Any) -> Activation | None:
    if module is None:
        return None
    if type(module) not in _ACTIVATIONS:
        names = ", ".join(kind.__name__ for kind in _ACTIVATIONS)
        raise BadTypeError(f"activation is a {type(module).__name__}; it must be one of {names}, or None")
    name = _ACTIVATIONS[type(module)]
    if name == "gelu" and module.approximate == "tanh":
        return Activation("gelu_tanh")
    return Activation(name, module.negative_slope if name == "leaky_relu" else 0.0)


def _pool_of(module: Any) -> tuple[Pool, int]:
    """And its rank."""
    if type(module) not in _POOLS:
        raise BadTypeError(f"pool is a {type(module).__name__}; it must be a max or an average pool")
    op, rank, is_adaptive = _POOLS[type(module)]
    option = "return_indices" if op == "max" else "divisor_override"
    if value := getattr(module, option, None):
        raise BadValueError(f"pool has {option}={value}, which cannot be fused")
    if is_adaptive:
        return Pool(op, output_size=module.output_size), rank
    window = module.kernel_size, module.stride, module.padding
    if op == "max":
        return Pool(op, *window, module.dilation, module.ceil_mode), rank
    return Pool(op, *window, 1, module.ceil_mode, module.count_include_pad), rank
