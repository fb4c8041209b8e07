"""The launch of compiled steps on a call's arrays: its stream, its workspace and its errors."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from poolkit.core.arrays import Allocator, Kind
from poolkit.core.errors import BadValueError
from poolkit.core.executable import Check, Launch
from poolkit.core.tracing.replay import bound, replayed
from poolkit.core.window import Window
from poolkit.gpu import transfers
from poolkit.gpu.common.planning import PACKET
from poolkit.gpu.receipts import late_error
from poolkit.gpu.runtime.device import Device, Launcher
from poolkit.ops.problem import Problem


def in_place(
    device: Device, kind: Kind, usual: Launcher, misaligned: Callable[[tuple[int, ...]], Launcher],
    raises_flags: bool, check: Check, failure: str, work: Callable[[], tuple[Problem, Window]],
) -> Launch:  # fmt: skip
    """For arrays on the device. ``check`` is False unless the problem has an input to check."""
    run = bound(_run, device, kind, usual, misaligned, replayed(dict)(), raises_flags)
    return bound(_launch, device, kind, run, check, failure, work)


def _run(
    device: Device, kind: Kind, usual: Launcher, misaligned: Callable[[tuple[int, ...]], Launcher],
    by_alignments: dict[tuple[int, ...], Launcher], raises_flags: bool,
    arrays: tuple[Any, ...], queue: Any, receipt: Any,
) -> None:  # fmt: skip
    epoch = device.next_epoch() if raises_flags else 0
    if usual(arrays, queue, epoch, receipt):
        alignments = tuple([math.gcd(kind.address(array), PACKET) for array in arrays])
        if alignments not in by_alignments:
            by_alignments[alignments] = misaligned(alignments)
        by_alignments[alignments](arrays, queue, epoch, receipt)


def _launch(
    device: Device, kind: Kind, run: Callable[..., None], check: Check, failure: str,
    work: Callable[[], tuple[Problem, Window]], arrays: tuple[Any, ...], stream: Any = None, _: Any = None,
) -> None:  # fmt: skip
    if device.unread and (receipt := device.take_late_receipt()):
        raise late_error(receipt, device.traits.name)
    queue = kind.stream(arrays[0]) if stream is None else device.as_stream(stream)
    if failure:
        if device.run_and_wait(partial(run, arrays, queue), queue):
            raise BadValueError(failure)
    elif check is False:
        run(arrays, queue, 0)
    elif check is None:
        device.run_and_leave(partial(run, arrays, queue), queue)
    elif device.run_and_wait(partial(run, arrays, queue), queue):
        _check_values(work()[0], kind, arrays)


@replayed
def from_host(
    device: Device, kind: Kind, launcher: Launcher, check: Check, work: Callable[[], tuple[Problem, Window]]
) -> Launch:
    """For host arrays. The launcher is that of the dense problem."""
    problem, region = work()
    count = len(problem.inputs)

    def launch(arrays: Sequence[Any], stream: Any = None, workspace: Any = None) -> None:
        if check is not False:
            _check_values(problem, kind, arrays)
        views = [kind.to_numpy(array) for array in arrays]
        stream = None if stream is None else device.as_stream(stream)
        inputs = [
            transfers.upload(device, *pair, stream) for pair in zip(views, problem.inputs, strict=False)
        ]
        outputs = [device.allocate(tensor.nbytes) for tensor in problem.outputs]

        def run(receipt: Any) -> None:
            launcher((*inputs, *outputs), stream or 0, device.next_epoch(), receipt)

        if not problem.failure:
            run(0)
        elif device.run_and_wait(run, stream):
            raise BadValueError(problem.failure)
        for view, memory, tensor in zip(views[count:], outputs, problem.outputs, strict=True):
            transfers.download_into(view, region, device, memory, tensor, stream)

    return launch


def _check_values(problem: Problem, kind: Kind, arrays: Sequence[Any]) -> None:
    if problem.checked_input is not None:
        problem.check_values(kind.to_numpy(arrays[problem.checked_input]))


def with_workspace(
    launcher: Launcher, nbytes: int, device: Device, kind: Kind | None, lend: Allocator | None,
    arrays: tuple[Any, ...], stream: Any, epoch: int, receipt: Any,
) -> bool:  # fmt: skip
    """The arrays' library lends the workspace from its cache where it can, and else the driver does."""
    if kind and lend and kind.can_lend(arrays[0], stream):
        return launcher((*arrays, lend(arrays[0])), stream, epoch, receipt)
    with device.scratch(nbytes, stream) as memory:
        return launcher((*arrays, memory), stream, epoch, receipt)
