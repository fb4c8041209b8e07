"""Plans ``rank.cl``."""

from collections.abc import Iterator

from poolkit.core.selection import Schedule
from poolkit.gpu.pooling.shared.task import Task
from poolkit.gpu.pooling.shared.walk import Walk
from poolkit.gpu.runtime.step import Step


def _network(count: int) -> Iterator[tuple[int, int]]:
    """The pairs that Batcher's merge exchange puts in order."""
    top = 1 << (count - 1).bit_length() >> 1
    bit = top
    while bit:
        distance, wanted, further = bit, 0, top
        while distance:
            yield from ((i, i + distance) for i in range(count - distance) if i & bit == wanted)
            distance, wanted, further = further - bit, bit, further >> 1
        bit >>= 1


def _supports(task: Task) -> bool:
    """More keys would take many seconds to compile."""
    if task.follows_size and task.setting.any_size:
        return False
    words = max(task.setting.family.registers * 2 // 3, 32)
    return task.layer.taps * max(task.layer.src.dtype.itemsize, 4) <= 4 * words


def _steps(task: Task) -> list[Step]:
    walk = Walk.of(task)
    taps = int(task.layer.taps)
    is_mode = task.layer.reduction.op == "mode"
    has_packets = not task.setting.any_size and walk.across == walk.reduced[-1]
    defines = walk.defines(1, fixed_window=True)
    defines.fixed(MODE=is_mode, TAPS_HELD=taps, PACKET_CELLS=walk.aligned_cells() if has_packets else 1)
    if not is_mode:
        defines.fixed(NETWORK=" ".join(f"ORDER({i}, {j})" for i, j in _network(taps)))
    files = ("pooling/blocks/rank.cl",)
    return [defines.step_over(f"{task.name}_rank", files, walk.items(1), task.setting.work_group())]


SCHEDULE = Schedule("rank", _supports, lambda task: {}, _steps)
