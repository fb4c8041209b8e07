"""The ``reference`` back end's operators: slow, obvious, and sharing no index arithmetic with the kernels.

Each takes a problem and its inputs, and returns its outputs. Image tensors come and go channels first.
"""

from collections.abc import Callable

from poolkit.core.dtypes import NDArray
from poolkit.ops.chains import reference as chains
from poolkit.ops.chains.problem import Chain, ChainBackward
from poolkit.ops.edges import reference as edges
from poolkit.ops.edges.polar import Polar
from poolkit.ops.edges.sobel import Sobel
from poolkit.ops.pooling import gem, pyramid
from poolkit.ops.pooling import reference as pooling
from poolkit.ops.pooling.filters import Filter
from poolkit.ops.pooling.gem import Gem, GemBackward
from poolkit.ops.pooling.problem import Pooling, PoolingBackward, PowerBackward
from poolkit.ops.problem import Problem
from poolkit.ops.roi import reference as roi
from poolkit.ops.roi.problem import RoiAlign, RoiBackward, RoiPool, RoiPyramid
from poolkit.ops.unpooling import reference as unpooling
from poolkit.ops.unpooling.problem import Unpooling, UnpoolingBackward

OPERATORS: dict[type[Problem], Callable[..., list[NDArray]]] = {
    Pooling: pooling.forward,
    Filter: pooling.forward,
    pyramid.Pyramid: pyramid.reference,
    PoolingBackward: pooling.backward,
    PowerBackward: pooling.power_backward,
    Gem: gem.reference,
    GemBackward: gem.backward_reference,
    Chain: chains.forward,
    ChainBackward: chains.backward,
    Unpooling: unpooling.forward,
    UnpoolingBackward: unpooling.backward,
    RoiPool: roi.pool,
    RoiAlign: roi.align,
    RoiPyramid: roi.pyramid,
    RoiBackward: roi.backward,
    Polar: edges.magnitude_phase,
    Sobel: edges.sobel,
}
