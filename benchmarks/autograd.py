"""Racing layers through ``poolkit.torch``, forward and with their gradients."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor

from benchmarks import roof
from benchmarks.layers import Case, Function, noise
from benchmarks.race import Call, Clock, race, warmed
from benchmarks.results import OURS, ROOF, Result, describe, noted

#: Training is a forward and a backward pass; backward is the second alone.
MODES = ("forward", "training", "backward")
#: Kernels are compiled for this many layers at once. poolkit's caches hold more.
_AHEAD = 32


class Subject(Protocol):
    name: str
    kind: str
    dtype: str
    rank: int

    def case(self, device: str) -> Case: ...


class Disagrees(Exception):
    pass


def as_tuple(result: Any) -> tuple[Any, ...]:
    return tuple(result) if isinstance(result, tuple | list) else (result,)


def check(results: Sequence[Tensor], wanted: Sequence[Tensor]) -> None:
    """Indices must be equal. Values may differ by a few roundings of the largest, since sums change order."""
    for result, truth in zip(results, wanted, strict=True):
        if result.numel() != truth.numel():
            raise Disagrees(f"shape {tuple(result.shape)} for {tuple(truth.shape)}")
        error, allowed = float((result.reshape(truth.shape) - truth).abs().max()), 0.0
        if result.is_floating_point():
            limits = torch.finfo(result.dtype)
            allowed = max(4 * limits.eps, 1e-3) * float(truth.abs().max()) + limits.eps * limits.tiny
        if not error <= allowed:
            raise Disagrees(f"off by {error:.3g}, where {allowed:.3g} is allowed")


def _call(
    function: Function, leaves: Sequence[Tensor], mode: str, dtype: Any
) -> tuple[Call, Sequence[Tensor]]:
    """The call to time, and its first results.

    Every function gets the same gradient, rounded to ``dtype``, in the memory order of its own output.
    """
    if mode == "forward":
        return partial(function, *leaves), as_tuple(function(*leaves))
    tracked = [leaf.detach().requires_grad_() for leaf in leaves]
    y = as_tuple(function(*tracked))[0]
    grad = torch.empty_like(y).copy_(noise((y.numel(),), dtype, y.device, seed=1).view(y.shape))
    backward = partial(torch.autograd.grad, y, tracked, grad, retain_graph=mode == "backward")

    def training() -> Any:
        return torch.autograd.grad(as_tuple(function(*tracked))[0], tracked, grad)

    return backward if mode == "backward" else training, backward()


def _roof(case: Case, mode: str) -> Call:
    """A backward pass reads the output's gradient and writes the inputs'."""
    outputs, inputs = as_tuple(case.ours(*case.leaves)), sum(leaf.nbytes for leaf in case.leaves)
    passes = {
        "forward": (case.read_bytes, sum(y.nbytes for y in outputs)),
        "backward": (outputs[0].nbytes, inputs),
    }
    read, written = passes.get(mode) or map(sum, zip(*passes.values(), strict=True))
    return roof.on_cuda(read, written) if outputs[0].is_cuda else roof.on_cpu(read, written)


def _compiled(function: Function) -> Function:
    from torch._functorch import config

    torch.compiler.reset()
    config.donated_buffer = False  # Or a backward pass could run only once.
    return torch.compile(function, dynamic=False)


@dataclass(frozen=True)
class Track:
    """Where and how layers are raced."""

    device: str
    clock: Clock
    rounds: int
    modes: Sequence[str]
    compiles: bool
    """Whether ``torch.compile`` races too."""

    def results(self, subjects: Sequence[Subject], jobs: int) -> Iterator[Result]:
        for place, subject in enumerate(subjects):
            # The first layer opens the device, on one thread.
            if self.device == "cuda" and jobs > 1 and place % _AHEAD == 1:
                with ThreadPoolExecutor(jobs) as pool:
                    pool.map(self._compile_ours, subjects[place : place + _AHEAD])
            yield from self._race(subject)
            if self.device == "cuda" and not _cuda_works():
                print(f"CUDA is lost after {subject}; with --jobs 1, the row that fails is the one at fault")
                return

    def _compile_ours(self, subject: Subject) -> None:
        """A failure comes again in the row's own turn. Autograd's one thread would compile in series."""
        with suppress(Exception), torch.autograd.set_multithreading_enabled(False):
            case = subject.case(self.device)
            for mode in self.modes:
                _call(case.ours, case.leaves, mode, case.leaves[0].dtype)

    def _race(self, subject: Subject) -> Iterator[Result]:
        kind, case = subject.kind if subject.rank == 2 else f"{subject.kind} {subject.rank}-D", None
        for mode in self.modes:
            notes: list[str] = []
            try:
                case = case or subject.case(self.device)
                times = race(self._contenders(case, mode, notes), self.clock, self.rounds)
            except Exception as error:
                times, notes = {}, [describe(error)]
            yield Result(str(subject), kind, mode, subject.dtype, times, notes)

    def _contenders(self, case: Case, mode: str, notes: list[str]) -> dict[str, Call]:
        """A peer that disagrees is noted, and races all the same."""
        dtype, peers = case.leaves[0].dtype, dict(case.peers)
        plain = [leaf.float().contiguous() for leaf in case.leaves]
        reference, wanted = _call(case.reference, plain, mode, dtype)
        ours, results = _call(case.ours, case.leaves, mode, dtype)
        check(results, wanted)
        calls = {OURS: ours}
        if self.compiles:
            peers["torch.compile"] = _compiled(next(iter(peers.values())))
        with noted(ROOF, notes):
            calls[ROOF] = warmed(_roof(case, mode))
        for name, function in peers.items():
            with noted(name, notes):
                if function is case.reference and plain[0] is case.leaves[0]:
                    calls[name] = reference
                else:
                    calls[name], results = _call(function, case.leaves, mode, dtype)
                    check(results, wanted)
        return calls


def _cuda_works() -> bool:
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return False
    return True
