"""Padding that has values. The kernels have no backward pass for it, so with gradients it is made a tensor.

That takes slices and copies alone, whose gradients repeat, where those of ``torch.nn.functional.pad`` do not.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from poolkit.core import checks
from poolkit.ops.pooling.geometry import BORDERS, Axis


def pool_padded(pool: Callable[[Tensor], Any], x: Tensor, axes: Sequence[Axis], border: str) -> Any:
    checks.choice("border", border, BORDERS)
    for dim, axis in enumerate(axes, start=-len(axes)):
        cells = min(axis.before + 1, axis.size)
        start = x.narrow(dim, axis.size - cells if border == "wrap" else 0, cells).flip(dim)
        before = _outside(start, dim, axis.before, border).flip(dim)
        x = torch.cat([before, x, _outside(x, dim, axis.after, border)], dim)
    # In ceil mode, a window that starts in the padding does not exist.
    return pool(x)[(..., *[slice(axis.out) for axis in axes])]


def _outside(x: Tensor, dim: int, cells: int, border: str) -> Tensor:
    """What lies past the end of an axis."""
    side, shape = x.shape[dim], [*x.shape]
    shape[dim] = cells
    if border == "constant" or not cells:
        return x.new_zeros(shape)
    if border == "replicate" or side == 1:
        return x.narrow(dim, side - 1, 1).expand(shape)
    if border == "wrap":
        return torch.cat([x.narrow(dim, 0, min(cells, side))] * -(-cells // side), dim).narrow(dim, 0, cells)
    mirrored = side - 1 if border == "reflect" else side
    if cells <= mirrored:
        return x.narrow(dim, mirrored - cells, cells).flip(dim)
    period = [x.narrow(dim, 0, mirrored).flip(dim), x.narrow(dim, side - mirrored, mirrored)]
    return torch.cat(period * (cells // (2 * mirrored) + 1), dim).narrow(dim, 0, cells)
