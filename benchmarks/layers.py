"""A layer of a network: its tensors, and its function in poolkit and in PyTorch."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import poolkit.torch

Function: TypeAlias = Callable[..., Any]
#: Pixels of the image to a cell of the map, under boxes.
MAP_STRIDE = 4


class Case(NamedTuple):
    """Functions of the same tensors, with all their other arguments bound."""

    leaves: tuple[Tensor, ...]
    """The inputs that get a gradient."""
    ours: Function
    peers: dict[str, Function]
    reference: Function
    """Takes the leaves in float32 and channels first."""
    read_bytes: int
    """What a forward pass cannot avoid reading."""


@dataclass(frozen=True)
class Boxes:
    count: int
    """For each image."""
    sides: tuple[float, float]
    """The least and most cells on a side, between which sides are log-uniform. The map limits them."""
    piled: bool = False

    def __str__(self) -> str:
        return (
            f"{self.count} {'piled' if self.piled else 'spread'} of {self.sides[0]:.0f}-{self.sides[1]:.0f}"
        )

    def rows(self, batch: int, height: int, width: int) -> Any:
        """Piled boxes are three objects in each image, with a tenth of their size in noise."""
        rng, limits = np.random.default_rng(0), np.array([width, height]) - 1.0
        shape = (batch, 3 if self.piled else self.count, 2)
        sides = np.minimum(np.exp(rng.uniform(*np.log(self.sides), shape)), limits)
        near = rng.random(shape) * (limits - sides)
        if self.piled:
            objects = rng.integers(0, 3, self.count)
            near, sides = near[:, objects], sides[:, objects]
            sides = np.clip(sides * rng.normal(1, 0.1, sides.shape), 1, limits)
            near = np.clip(near + sides * rng.normal(0, 0.1, sides.shape), 0, limits - sides)
        corners = np.concatenate([near, near + sides], 2).reshape(-1, 4) * MAP_STRIDE
        return np.column_stack([np.arange(batch).repeat(self.count), corners]).astype(np.float32)


@dataclass(frozen=True)
class Layer:
    name: str
    kind: str
    """The rows of one kind are summarised together."""
    op: str
    """The function's name, without the rank."""
    shape: tuple[int, ...]
    """Batch, channels and sides; for unpooling, of the output."""
    arguments: tuple[Any, ...] = ()
    """Kernel, stride and padding, or an output size."""
    keywords: Mapping[str, Any] = field(default_factory=dict)
    boxes: Boxes | None = None
    dtype: str = "float32"
    channels_last: bool = False

    def __str__(self) -> str:
        options = [*map(repr, self.arguments), *(f"{k}={v}" for k, v in self.keywords.items())]
        call = f"{self.function_name}({', '.join(options)})"
        parts = [self.name, call, "x".join(map(str, self.shape)), self.dtype, self.layout, self.boxes]
        return " ".join(str(part) for part in parts if part)

    @property
    def rank(self) -> int:
        return len(self.shape) - 2

    @property
    def function_name(self) -> str:
        return f"{self.op}{self.rank}d" if self.op.endswith("pool") and not self.boxes else self.op

    @property
    def layout(self) -> str:
        sides = ("L", "HW", "DHW")[self.rank - 1]
        return f"N{sides}C" if self.channels_last else f"NC{sides}"

    def tensors(self, device: str) -> list[Tensor]:
        """The input, followed by any boxes or indices. They are made on the device."""
        batch, channels, *sides = self.shape
        stored = (batch, *sides, channels) if self.channels_last else self.shape
        x = noise(stored, getattr(torch, self.dtype), device)
        x = x.movedim(-1, 1) if self.channels_last else x
        if self.boxes:
            return [x, torch.from_numpy(self.boxes.rows(batch, *sides)).to(device)]
        if self.op == "max_unpool":
            pooled = getattr(F, f"max_pool{self.rank}d")(x, *self.arguments, return_indices=True)
            return [self.in_order(tensor) for tensor in pooled]
        return [x]

    def in_order(self, x: Tensor) -> Tensor:
        return x.movedim(1, -1).contiguous().movedim(-1, 1) if self.channels_last else x.contiguous()

    def function(self, library: Any, *others: Any, **more: Any) -> Function:
        """The function of the input alone. ``others`` are the boxes or indices."""
        function, arguments = getattr(library, self.function_name), (*others, *self.arguments)
        keywords = {**self.keywords, **more}
        if self.boxes:
            keywords["spatial_scale"] = 1 / MAP_STRIDE
        if self.op == "max_unpool":
            keywords["output_size"] = self.shape[2:]
        return lambda x: function(x, *arguments, **keywords)

    def against(self, device: str, name: str, library: Any) -> Case:
        """The case with another library as its only peer."""
        return self.case(device)._replace(peers={name: self.function(library, *self.tensors(device)[1:])})

    def case(self, device: str) -> Case:
        x, *others = self.tensors(device)
        ours = self.function(poolkit.torch, *others)
        if self.boxes:
            from torchvision import ops

            reference = self.function(ops, *others)
            peers = {"torchvision": reference}
            if x.dtype != torch.float32:
                peers = {"torchvision autocast": partial(_widened, reference)}
            if x.dtype == torch.float16:  # It has no kernels for bfloat16.
                peers["torchvision"] = self.function(ops, others[0].half())
            # Boxes may touch any small part of the map.
            return Case((x,), ours, peers, reference, others[0].nbytes)
        reference = theirs = _gem if self.op == "gem" else self.function(F, *others)
        if self.op == "max_unpool":
            reference = partial(_last_counts, theirs, others[0], math.prod(self.shape[2:]))
        read_bytes = int(sum(tensor.nbytes for tensor in (x, *others)) * self._share_in_windows())
        return Case((x,), ours, {"PyTorch": theirs}, reference, read_bytes)

    def _share_in_windows(self) -> float:
        """Rows past the last window need not be read. Along the axis that is contiguous, they come anyway."""
        if self.op not in ("max_pool", "avg_pool"):
            return 1
        kernel, stride, padding = self.arguments
        sides = self.shape[2:] if self.channels_last else self.shape[2:-1]
        return math.prod(1 - max((n + 2 * padding - kernel) % stride - padding, 0) / n for n in sides)


def noise(shape: tuple[int, ...], dtype: torch.dtype, device: Any, seed: int = 0) -> Tensor:
    return torch.randn(shape, dtype=dtype, device=device, generator=torch.Generator(device).manual_seed(seed))


def _gem(x: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(x.clamp(min=1e-6).pow(3.0), 1).pow(1 / 3.0)


def _widened(function: Function, x: Tensor) -> Tensor:
    """What torchvision's operators do under ``torch.autocast``."""
    return function(x.float()).to(x.dtype)


def _last_counts(unpool: Function, indices: Tensor, cells: int, x: Tensor) -> Tensor:
    """PyTorch gives a gradient to all repeats of an index, and poolkit to the one whose value is kept."""
    flat = indices.flatten(2)
    places = torch.arange(flat.shape[2], device=flat.device).expand_as(flat)
    last = flat.new_zeros((*flat.shape[:2], cells)).scatter_reduce_(2, flat, places, "amax")
    return unpool(torch.where((last.gather(2, flat) == places).view(x.shape), x, x.detach()))
