"""Plans ``histogram.cl``."""

from dataclasses import replace

from poolkit.core.errors import BadValueError
from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.selection import Schedule
from poolkit.core.sizes import clamp, least, most
from poolkit.gpu.common.planning import WAVE, even_share
from poolkit.gpu.pooling.shared.task import Task
from poolkit.gpu.pooling.shared.walk import Walk
from poolkit.gpu.runtime.step import Step
from poolkit.ops.pooling.filters import MOST_RANKED

_FEWEST_BINS = 16
#: A member should change about so many counts at each step.
_CHANGES_EACH = 6
#: Without sorting, a stretch is at most so many windows long, and at least as long as this too.
_STRETCH = 16
#: The teams that keep a compute unit busy.
_BUSY_TEAMS = 32
_WORKSPACE_BYTES = 256 << 20


class _Histograms:
    def __init__(self, task: Task) -> None:
        layer = task.layer
        if layer.taps > MOST_RANKED:
            raise BadValueError(
                f"block_size has {layer.taps} cells; on a GPU op={layer.reduction.op!r} takes up to 2**20"
            )
        self._task = task
        self._slides = layer.placement.padded
        walk = Walk.of(task)
        if self._slides:  # Along the longest side, the fewest cells enter and leave.
            walk = replace(walk, across=max(walk.reduced, key=lambda a: (walk.courses[a].kernel, -a)))
        self._room = task.setting.traits.local_bytes - 1024

        itemsize = layer.src.dtype.itemsize
        self._sorts = itemsize > 1
        # A sorted stretch is at least half as long as a window, to repay its sorting.
        self._bins = floor_power_of_two(
            2 * most(layer.taps + self._slides * layer.taps // 2, _FEWEST_BINS) - 1
        )
        if itemsize == 1 or (itemsize == 2 and self._slides and 4 * self._words() > self._room):
            self._sorts = False
            self._bins = 1 << 8 * itemsize

        stretch = 1
        if self._slides:
            longest = (
                self._bins // walk.lines - walk.kernel + 1
                if self._sorts
                else _STRETCH * most(walk.kernel, 16)
            )
            plenty = layer.dst.size // (_BUSY_TEAMS * task.setting.traits.compute_units)
            stretch = even_share(
                walk.courses[walk.across].out, clamp(plenty, least(walk.kernel // 4, longest), longest)
            )
        self._walk = replace(walk, stretch=stretch)

    def _counters(self) -> int:
        """A window holds one more tap of each line for a moment, so a mode has tiers for twice its cells."""
        tiers = 2 * self._task.layer.taps + 1 if self._task.layer.reduction.op == "mode" else 0
        return self._bins // 8 + self._bins + 2 * tiers

    def _words(self) -> int:
        key_words = max(self._task.layer.src.dtype.itemsize // 4, 1)
        return self._counters() + self._sorts * self._bins * (key_words + 1)

    def steps(self) -> list[Step]:
        task, walk = self._task, self._walk
        setting = task.setting
        nbytes = 4 * self._words()
        in_local = bool(nbytes <= self._room)
        work_group = floor_power_of_two(setting.work_group())
        changes = 2 * walk.lines if self._slides else task.layer.taps
        fewest = ceil_div(work_group, floor_power_of_two(self._room // nbytes)) if in_local else WAVE
        team = floor_power_of_two(least(most(changes // _CHANGES_EACH, fewest), work_group))
        teams = work_group // team
        groups = ceil_div(walk.items(1), teams)
        if not in_local:
            groups = clamp(_WORKSPACE_BYTES // (teams * nbytes), 1, groups)

        defines = walk.defines(1, fixed_window=not task.follows_size)
        defines.fixed(
            MODE=task.layer.reduction.op == "mode", SORTS=self._sorts, IN_LOCAL=in_local, CLIPS=True
        )
        defines.sized(STRETCH=walk.stretch, GROUPS=groups)
        defines.offsets(WINDOWS_ACROSS=walk.courses[walk.across].out)
        with defines.compiled_in(not task.follows_size):
            defines.divisor(LINES=walk.lines)
            defines.sized(
                KERNEL_ACROSS=walk.kernel, TEAM=team, TEAM_WORDS=self._words(), COUNTERS=self._counters()
            )
            defines.sized(BINS=self._bins, TOP_SHIFT=(self._bins.bit_length() - 2) // 4 * 4)
            local_bytes = 0 if not in_local else self._room if defines.any_size else int(teams * nbytes)
        files = ("pooling/windows/histogram.cl",)
        step = defines.step(f"{task.name}_histogram", files, groups, work_group, local_bytes)
        return [step if in_local else replace(step, workspace=groups * teams * nbytes)]


SCHEDULE: Schedule[Task, list[Step]] = Schedule(
    "histogram",
    lambda task: True,
    lambda task: {},
    lambda task: _Histograms(task).steps(),
)
