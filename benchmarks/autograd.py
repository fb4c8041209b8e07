"""Racing layers through ``poolkit.torch``, forward and with their gradients."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any, Protocol

import torch
from torch import Tensor

from benchmarks import revision
from benchmarks.checks import check
from benchmarks.layers import Case, Function, Layer, noise
from benchmarks.options import Options
from benchmarks.race import Call, as_tuple, race, settled
from benchmarks.results import OURS, ROOF, Result
from benchmarks.roof import roof

#: Kernels are compiled for this many layers at once. poolkit's caches hold more.
_AHEAD = 32


class Subject(Protocol):
    name: str
    kind: str
    dtype: str

    def case(self, device: str) -> Case: ...


def call_in(
    mode: str, function: Function, leaves: Sequence[Tensor], dtype: Any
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


def compiled(function: Function) -> Function:
    from torch._functorch import config

    torch.compiler.reset()
    config.donated_buffer = False  # Or a backward pass could run only once.
    return torch.compile(function, dynamic=False)


def _roof(case: Case, mode: str, device: str) -> Call:
    """A backward pass reads the output's gradient and any indices beside it, and writes the inputs'."""
    outputs = as_tuple(case.ours(*case.leaves))
    passes = {
        "forward": (case.read_bytes, sum(y.nbytes for y in outputs)),
        "backward": (sum(y.nbytes for y in outputs), sum(leaf.nbytes for leaf in case.leaves)),
    }
    return roof(device, *passes.get(mode) or map(sum, zip(*passes.values(), strict=True)))


def _contenders(case: Case, result: Result, options: Options) -> dict[str, Call]:
    """A peer that disagrees is noted, and races all the same."""
    start, peers = partial(call_in, result.mode, dtype=case.leaves[0].dtype), dict(case.peers)
    # With one channel, `contiguous` would keep the strides that pick PyTorch's channels-last kernels.
    plain = [leaf.float().flatten().view(leaf.shape) for leaf in case.leaves]
    is_plain = (plain[0].dtype, plain[0].stride()) == (case.leaves[0].dtype, case.leaves[0].stride())
    reference, wanted = start(case.reference, plain)
    ours, outputs = start(case.ours, case.leaves)
    check(outputs, wanted)
    calls = {OURS: ours if options.device == "cpu" else settled(ours)}
    with result.noting(ROOF):
        calls[ROOF] = _roof(case, result.mode, options.device)
    if options.compile:
        peers["torch.compile"] = compiled(next(iter(peers.values())))
    for name, function in peers.items():
        with result.noting(name):
            if function is case.reference and is_plain:
                calls[name] = reference
            else:
                calls[name], outputs = start(function, case.leaves)
                check(outputs, wanted)
            if options.against and options.device != "cpu":
                settled(calls[name])
    return calls


def _case(subject: Subject, options: Options) -> Case:
    if options.against and isinstance(subject, Layer):
        library = revision.torch_module(options.against, options.threads)
        return subject.against(options.device, options.against, library)
    return subject.case(options.device)


def _race(subject: Subject, options: Options) -> Iterator[Result]:
    case = None
    for mode in options.modes:
        result = Result(str(subject), subject.kind, mode, subject.dtype)
        with result.noting(OURS):
            case = case or _case(subject, options)
            result.times = race(_contenders(case, result, options), options.clock, options.rounds)
        yield result


def _compile_ours(options: Options, subject: Subject) -> None:
    """A failure comes again in the row's own turn. Autograd's one thread would compile in series."""
    with suppress(Exception), torch.autograd.set_multithreading_enabled(False):
        case = _case(subject, options)
        functions = [case.ours, *(case.peers.values() if options.against else ())]
        for mode, function in product(options.modes, functions):
            call_in(mode, function, case.leaves, case.leaves[0].dtype)


def _on_cuda(subjects: Sequence[Subject], options: Options) -> Iterator[Result]:
    for place, subject in enumerate(subjects):
        # The first layer has opened the device, on one thread.
        if options.jobs > 1 and place % _AHEAD == 1:
            layers = [layer for layer in subjects[place : place + _AHEAD] if isinstance(layer, Layer)]
            with ThreadPoolExecutor(options.jobs) as pool:
                pool.map(partial(_compile_ours, options), layers)
        yield from _race(subject, options)
        try:
            torch.cuda.synchronize()
        except RuntimeError:
            print(f"CUDA is lost after {subject}; with --jobs 1, the row that fails is the one at fault")
            return


def has_gpu(options: Options) -> bool:
    """OpenCL gets a GPU's layers beside CUDA, and a CPU's elsewhere."""
    return options.device != "cpu" and torch.cuda.is_available()


def results(subjects: Sequence[Subject], options: Options) -> Iterator[Result]:
    if options.device == "opencl":
        from benchmarks import opencl

        yield from opencl.results([layer for layer in subjects if isinstance(layer, Layer)])
    elif options.device == "cuda":
        yield from _on_cuda(subjects, options)
    else:
        for subject in subjects:
            yield from _race(subject, options)
