"""Plans ``screen.cl``, which looks for bad boxes or indices beside the operator itself.

The host waits for the screen alone, so it can queue its next work before the GPU runs out.
"""

import math
from dataclasses import replace

from poolkit.core.integers import ceil_div
from poolkit.core.tensor import dense_like
from poolkit.gpu import boxes
from poolkit.gpu.planning import Defines, Setting
from poolkit.gpu.runtime.step import Step
from poolkit.ops.problem import Problem
from poolkit.ops.roi import RoiProblem
from poolkit.ops.unpool2d import Unpool2d

_PACKETS_EACH = 4


def step(problem: Problem, setting: Setting, early: bool) -> Step | None:
    """Boxes are few. Indices are a quarter of their operator's traffic, so they are screened on request."""
    defines, checked, work_group = Defines(problem), problem.inputs[1], setting.work_group()
    if isinstance(problem, RoiProblem):
        boxes.geometry_defines(defines, problem)
        planned = defines.step_over("screen_boxes", ("boxes.cl", "screen.cl"), checked.shape[0], work_group)
        return replace(planned, outputs=0)
    assert isinstance(problem, Unpool2d)
    if not early or problem.space == "window" or checked.strides != dense_like(checked).strides:
        return None
    packet = math.gcd(setting.alignments[1], checked.nbytes)
    defines.fixed(INDICES=checked.dtype.itemsize, INDEX_BYTES=packet, PACKETS_EACH=_PACKETS_EACH)
    defines.passed(ITEMS=checked.nbytes // packet, LIMIT=problem.numbering.count)
    groups = ceil_div(checked.nbytes // packet, _PACKETS_EACH * work_group)
    return replace(defines.step("screen_indices", ("screen.cl",), groups, work_group), outputs=0)
