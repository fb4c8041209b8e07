"""When an accelerated model leaves a call to PyTorch. Each rule gives its reason, and otherwise ``""``.

`torch.compile` traces all this, with sizes that may be symbolic.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from poolkit.core.arrays import torch_private as private
from poolkit.integrations.torch import tracing
from poolkit.integrations.torch.differentiable import per_axis, stride_of

#: The `_work` under which our kernels save less time than our calls cost the host. PyTorch's host code is
#: C++ and ours is Python, and at such sizes a GPU waits for the host.
SMALL = 1 << 26
#: The same for the elements of lines on the CPU, whose maximum and global mean PyTorch finds quickly if no
#: backward pass follows.
SHORT_LINES = 1 << 18
TOO_SMALL = "the input is so small that the call takes longer than its kernel"
#: The most cells in a window that PyTorch's compiler unrolls, and fuses with the operators around it.
_FUSED_TAPS = 25
_LINE_POOLS = torch.nn.MaxPool1d, torch.nn.AdaptiveAvgPool1d
_FLOATS = torch.float32, torch.float16, torch.bfloat16


class Windows(NamedTuple):
    """What a call's speed, and the order of its gradient's sums, depend on."""

    op: str
    rank: int
    taps: int
    """The cells of a window."""
    step: int
    """The cells of the input for each window."""
    has_atomics: bool
    """Whether PyTorch's kernels on CUDA write one cell from several threads."""
    is_global: bool = False


def sliding(
    op: str, rank: int, input: Tensor, kernel_size: Any, stride: Any = None, *_: Any, **__: Any
) -> Windows:
    taps = math.prod(per_axis("kernel_size", kernel_size, rank))
    step = math.prod(per_axis("stride", stride_of(kernel_size, stride), rank))
    return Windows(op, rank, taps, step, rank == 3 or op == "unpool")


def after_one(op: str, rank: int, input: Tensor, *others: Any, **options: Any) -> Windows:
    """For a function that takes a power or indices before its window."""
    return sliding(op, rank, input, *others[1:], **options)


def adaptive(op: str, rank: int, input: Tensor, output_size: Any, *_: Any, **__: Any) -> Windows:
    taps, step, is_global = 1, 1, True
    for side, size in zip(input.shape[-rank:], per_axis("output_size", output_size, rank), strict=False):
        if size is not None:
            cells = (side + size - 1) // max(size, 1)
            taps, step = taps * (cells if size < 2 or side % size == 0 else cells + 1), step * cells
        is_global = is_global and size == 1
    return Windows(op, rank, taps, step, op == "max" or not is_global, is_global)


def against_input(x: Any) -> str:
    if not tracing.is_eager(x) and (reason := _against_context(x)):
        return reason
    if not (x.is_cpu or (x.is_cuda and not torch.version.hip)):
        return f"the input is on {x.device}, not on the CPU or NVIDIA's CUDA"
    if x.dtype not in _FLOATS and not (x.is_cpu and x.dtype == torch.float64):
        return f"the input is {x.dtype} on {x.device}"
    return ""


def _against_context(x: Any) -> str:
    if torch.compiler.is_dynamo_compiling():
        is_other = private.is_transforming() or private.is_in_forward_mode() or tracing.is_exporting()
        is_other = is_other or type(x) not in tracing.PLAIN_TYPES
        return "the model is being exported or transformed" if is_other else ""
    if not tracing.is_untraced(x):
        return "the model is being traced or transformed, or the input is no plain tensor"
    # A checkpoint must save the same tensors when it repeats the call, and the mode may be gone by then.
    return "" if private.saving_hooks() else "a dispatch mode expects PyTorch's own operators"


def _has_short_lines(x: Tensor) -> bool:
    return x.is_cpu and x.ndim <= 3 and x.numel() < SHORT_LINES and not tracing.needs_gradient(x)


def may_object(x: Tensor, op: str) -> bool:
    """Whether `against_windows` is worth its time."""
    return torch.compiler.is_dynamo_compiling() or op == "unpool" or x.is_cuda or _has_short_lines(x)


def against_windows(x: Tensor, windows: Windows) -> str:
    trains = tracing.needs_gradient(x)
    if windows.has_atomics and torch.are_deterministic_algorithms_enabled():
        return ""
    if windows.op == "unpool" and trains and windows.taps > windows.step:
        return "indices may repeat, and PyTorch gives the gradient to each where poolkit gives it to the last"
    if windows.has_atomics and x.is_cuda and windows.taps > windows.step and torch.is_grad_enabled():
        return ""  # PyTorch's gradient would not repeat.
    if torch.compiler.is_dynamo_compiling() and _is_fused(windows):
        return "the compiler fuses this window with its neighbours"
    if x.is_cuda and _work(x, windows) < SMALL:
        return TOO_SMALL
    is_quick = windows.is_global if windows.op == "avg" else windows.op == "max" and not windows.has_atomics
    if is_quick and windows.rank == 1 and windows.taps <= 2 * windows.step and _has_short_lines(x):
        return TOO_SMALL
    return ""


def situation(x: Any, module: torch.nn.Module) -> tuple[Any, ...] | None:
    """For a module's only input: what decides whether its calls are `TOO_SMALL`. None if they cannot be."""
    if type(x) is not Tensor or x.is_nested:
        return None
    if x.is_cuda:
        return x.shape, module.training, torch.is_grad_enabled(), torch.are_deterministic_algorithms_enabled()
    return ("short lines",) if type(module) in _LINE_POOLS and _has_short_lines(x) else None


def _work(x: Tensor, windows: Windows) -> int:
    """PyTorch's kernels take about two units for each element, and one for each window that reads it."""
    return x.numel() * 2 + x.numel() * windows.taps // max(windows.step, 1)


def _is_fused(windows: Windows) -> bool:
    if windows.is_global or windows.op == "unpool" or windows.taps <= _FUSED_TAPS:
        return True
    return windows.op != "max" and windows.taps <= windows.step  # It becomes a plain reduction.
