"""The ``cpu`` back end's operators.

Each takes a problem, a region of its output and a target, and returns plans. The first plan does the work.
Its status is `INVALID` for bad input values, or `IRREGULAR` to hand over to the next plan.
"""

from collections.abc import Callable

from poolkit.cpu.chains import stages as chains
from poolkit.cpu.edges import polar, sobel
from poolkit.cpu.pooling import choose as pooling
from poolkit.cpu.pooling import gem
from poolkit.cpu.pooling.backward import choose as pooling_backward
from poolkit.cpu.pooling.backward import gather
from poolkit.cpu.pooling.filters import choose as filters
from poolkit.cpu.roi.backward import choose as roi_backward
from poolkit.cpu.roi.forward import choose as roi
from poolkit.cpu.runtime.job import Plan
from poolkit.cpu.runtime.stage import Stage
from poolkit.cpu.unpooling import choose as unpooling
from poolkit.ops.chains.problem import Chain, ChainBackward
from poolkit.ops.edges.polar import Polar
from poolkit.ops.edges.sobel import Sobel
from poolkit.ops.pooling.filters import Filter
from poolkit.ops.pooling.gem import Gem, GemBackward
from poolkit.ops.pooling.problem import Pooling, PoolingBackward, PowerBackward
from poolkit.ops.problem import Problem
from poolkit.ops.roi.problem import RoiAlign, RoiBackward, RoiPool
from poolkit.ops.unpooling.problem import Unpooling, UnpoolingBackward

OPERATORS: dict[type[Problem], Callable[..., list[Plan]]] = {
    Pooling: pooling.plans,
    Filter: filters.plans,
    PoolingBackward: pooling_backward.plans,
    PowerBackward: gather.plans,
    Gem: gem.plans,
    GemBackward: gem.backward_plans,
    Unpooling: unpooling.plans,
    UnpoolingBackward: unpooling.backward_plans,
    RoiPool: roi.plans,
    RoiAlign: roi.plans,
    RoiBackward: roi_backward.plans,
    Polar: polar.plans,
    Sobel: sobel.plans,
}
#: These return stages in place of plans.
STAGED: dict[type[Problem], Callable[..., list[Stage]]] = {
    Chain: chains.forward_stages,
    ChainBackward: chains.backward_stages,
}
