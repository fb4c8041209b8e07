"""Chains and their backward passes in plain NumPy, one step after the other."""

import math

import numpy as np

from poolkit.core.dtypes import NDArray
from poolkit.ops import arithmetic
from poolkit.ops.chains.activations import Activation
from poolkit.ops.chains.problem import Chain, ChainBackward
from poolkit.ops.pooling import reference as pooling


def forward(problem: Chain, x: NDArray, *vectors: NDArray) -> list[NDArray]:
    z = x.astype(np.float64)
    tables = []
    if problem.norm:
        weight, bias, *given = (_beside(x, vector) for vector in vectors)
        mean, variance = given or (_mean(z), _mean((z - _mean(z)) ** 2))
        inverse = 1 / np.sqrt(variance + problem.eps)
        z = (z - mean) * inverse * weight + bias
        rounded = mean.astype(problem.outputs[-1].dtype)
        residue = np.zeros_like(mean) if given else mean - rounded
        unbiased = variance if given else variance * problem.cells / (problem.cells - 1)
        scale = weight * inverse
        tables.append(_table(rounded, scale, bias - scale * residue, residue, inverse, unbiased))
    activated = arithmetic.narrow(_activated(problem.activation, z)[0], x.dtype)
    return pooling.forward(problem.pooling, activated) + tables


def backward(problem: ChainBackward, x: NDArray, *saved: NDArray) -> list[NDArray]:
    (routed,) = pooling.backward(problem.routing, *saved[: len(problem.routing.inputs)])
    x = x.astype(np.float64)
    table = saved[-1] if problem.norm else np.array([0, 1, 0, 0, 1, 1])
    mean, scale, shift, residue, inverse, _ = (_beside(x, row) for row in table)
    slope = _activated(problem.activation, (x - mean) * scale + shift)[1]
    term = np.where(slope == 0, 0, routed * slope)
    normal = (x - mean - residue) * inverse
    along = _mean(term * normal)
    across = _mean(term)
    gradient = scale * (term - across - normal * along) if problem.norm == "batch" else scale * term
    slant = -scale * inverse * along
    sums = _table(along * problem.cells, across * problem.cells, slant, -scale * across - slant * residue)
    return [gradient, sums][: len(problem.outputs)]


def _beside(x: NDArray, vector: NDArray) -> NDArray:
    return vector.astype(np.float64).reshape(1, -1, *[1] * (x.ndim - 2))


def _mean(values: NDArray) -> NDArray:
    return np.asarray(values.mean((0, *range(2, values.ndim)), keepdims=True))


def _table(*rows: NDArray) -> NDArray:
    return np.stack([row.reshape(-1) for row in rows])


def _activated(activation: Activation, z: NDArray) -> tuple[NDArray, NDArray]:
    """The values and the slopes. At a kink, and at NaN, the slope is PyTorch's."""
    match activation.name:
        case "identity":
            return z, np.ones_like(z)
        case "relu" | "relu6":
            top = 6 if activation.name == "relu6" else math.nan
            return np.where(z >= top, top, np.maximum(z, 0)), np.where((z <= 0) | (z >= top), 0, 1)
        case "leaky_relu":
            slope = np.where(z > 0, 1, activation.slope)
            return z * slope, slope
        case "hardswish":
            return z * np.clip(z + 3, 0, 6) / 6, np.where(z <= -3, 0, np.where(z < 3, z / 3 + 0.5, 1))
        case "silu":
            gate = 1 / (1 + np.exp(-z))
            rise = gate * (1 - gate)
        case "gelu_tanh":
            gate = 1 / (1 + np.exp(-math.sqrt(8 / math.pi) * (z + 0.044715 * z**3)))
            rise = gate * (1 - gate) * math.sqrt(8 / math.pi) * (1 + 3 * 0.044715 * z**2)
        case _:
            gate = np.vectorize(math.erfc, [float])(-z / math.sqrt(2)) / 2
            rise = np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
    return z * gate, gate + z * rise
