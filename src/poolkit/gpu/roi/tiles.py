"""Choosing the tiles and shares of ``tiles.cl``, with no sight of the boxes."""

from collections.abc import Sequence
from typing import NamedTuple

from poolkit.core.integers import ceil_div
from poolkit.core.tensor import sizes_of
from poolkit.gpu.common.planning import Setting
from poolkit.ops.roi.problem import RoiBackward

#: The most memory that a backward pass takes besides its result.
WORKSPACE_BYTES = 32 << 20
_SHARES = (1, 4, 16, 64)
#: Proposals pile up on about this many objects in an image.
_PILES = 3


class Tiling(NamedTuple):
    height: int
    width: int
    block: int
    """The cells or channels in a tile."""
    blocks: int
    teams: int
    """The units that a group works on at once."""
    shares: int = 1

    def groups(self, problem: RoiBackward) -> int:
        size = sizes_of(problem.dst)
        tiles = size.d * ceil_div(size.h, self.height) * ceil_div(size.w, self.width)
        return size.n * tiles * self.blocks * problem.forward.planes_each * self.shares


class Costs(NamedTuple):
    """A schedule's microseconds on one compute unit, fitted to rank random layers' tilings on Hopper."""

    group: float
    listed_box: float
    work_item: float
    """For its part of a unit."""
    overheads: tuple[float, float]
    """What a unit costs besides, in work-items: channels first, and channels last."""
    box_side: float
    """The cells on a side of a typical box."""
    latency: float
    """Of a unit."""


def cheapest(
    problem: RoiBackward, setting: Setting, tilings: Sequence[Tiling], work_group: int,
    units: tuple[int, int], costs: Costs,
) -> Tiling:  # fmt: skip
    """Small tiles and many shares cost time for certain, and save it where boxes pile up.

    A box has ``units`` down and across.
    """
    size, boxes, copy_bytes = sizes_of(problem.dst), problem.src.shape[0], 4 * problem.dst.size
    most = max(min(WORKSPACE_BYTES // copy_bytes, ceil_div(boxes, size.n)), 1)
    counts = sorted({setting.knob("shares", shares, most) for shares in _SHARES})
    if "tiling" in setting.knobs:
        tilings = [tilings[setting.knob("tiling", 0, len(tilings) - 1, 0)]]
    compute_units, overhead = setting.traits.compute_units, costs.overheads[problem.channels_last]
    times = []
    for tiling in tilings:
        # A unit is visited by every tile that it reaches.
        down = units[0] + min(max(size.h - tiling.height, 0), costs.box_side) / tiling.height
        across = units[1] + min(max(size.w - tiling.width, 0), costs.box_side) / tiling.width
        work = (
            boxes * down * across * tiling.blocks * (overhead + work_group / tiling.teams) * costs.work_item
        )
        groups = tiling.groups(problem)
        for shares in counts:
            listing = groups * (shares * costs.group + boxes * costs.listed_box)
            adding = (shares > 1) * (4 + shares * (0.03 + copy_bytes / 1e6))
            piled = ceil_div(boxes, _PILES * size.n * shares) * units[0] * units[1] / tiling.teams
            times.append(((work + listing) / compute_units + adding + piled * costs.latency, shares, tiling))
    _, shares, tiling = min(times)
    return tiling._replace(shares=shares)
