"""The GPU back ends' operators."""

from poolkit.gpu.chains import steps as chains
from poolkit.gpu.common.planning import Planner
from poolkit.gpu.edges import polar, sobel
from poolkit.gpu.pooling import choose as pooling
from poolkit.gpu.pooling import gem
from poolkit.gpu.pooling.backward import choose as pooling_backward
from poolkit.gpu.pooling.backward import gather
from poolkit.gpu.pooling.blocks import pyramid
from poolkit.gpu.roi.backward import choose as roi_backward
from poolkit.gpu.roi.forward import choose as roi
from poolkit.gpu.unpooling import backward as unpooling_backward
from poolkit.gpu.unpooling import forward as unpooling
from poolkit.ops.chains.problem import Chain, ChainBackward
from poolkit.ops.edges.polar import Polar
from poolkit.ops.edges.sobel import Sobel
from poolkit.ops.pooling.filters import Filter
from poolkit.ops.pooling.gem import Gem, GemBackward
from poolkit.ops.pooling.problem import Pooling, PoolingBackward, PowerBackward
from poolkit.ops.pooling.pyramid import Pyramid
from poolkit.ops.problem import Problem
from poolkit.ops.roi.problem import RoiAlign, RoiBackward, RoiPool, RoiPyramid
from poolkit.ops.unpooling.problem import Unpooling, UnpoolingBackward

OPERATORS: dict[type[Problem], Planner] = {
    Pooling: pooling.PLANNER,
    Filter: pooling.PLANNER,
    Pyramid: pyramid.PLANNER,
    PoolingBackward: pooling_backward.PLANNER,
    PowerBackward: gather.LP_PLANNER,
    Gem: gem.PLANNER,
    GemBackward: gather.GEM_PLANNER,
    Chain: chains.PLANNER,
    ChainBackward: chains.BACKWARD_PLANNER,
    Unpooling: unpooling.PLANNER,
    UnpoolingBackward: unpooling_backward.PLANNER,
    RoiPool: roi.PLANNER,
    RoiAlign: roi.PLANNER,
    RoiPyramid: roi.PLANNER,
    RoiBackward: roi_backward.PLANNER,
    Polar: polar.PLANNER,
    Sobel: sobel.PLANNER,
}
