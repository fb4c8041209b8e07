"""The named rows, through poolkit's own functions, against every library that takes them."""

import importlib
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from benchmarks import workloads
from benchmarks.checks import Disagrees
from benchmarks.options import Options
from benchmarks.race import Call, as_tuple, race, settled
from benchmarks.results import OURS, ROOF, Result
from benchmarks.roof import roof
from benchmarks.workloads import Row

_PEERS = {
    "cpu": ("pytorch", "onnx_runtime", "open_vino", "lite_rt", "open_cv", "scikit_image"),
    "cuda": ("pytorch", "cudnn"),
}


def _deviation(output: Any) -> float:
    """A figure of an output that is the same in every layout and library."""
    if not isinstance(output, np.ndarray):
        output = output.int_repr() if output.is_quantized else output.to_dense()
        return float(output.float().nan_to_num().std())
    return float(np.nan_to_num(output.astype(np.float32)).std())


def _check_likeness(theirs: Any, ours: Any) -> None:
    """Libraries round and pad in their own ways, so a peer need only resemble us."""
    if math.prod(theirs.shape) != math.prod(ours.shape):
        raise Disagrees(f"shape {tuple(theirs.shape)} for {tuple(ours.shape)}")
    if not math.isclose(*(deviations := (_deviation(theirs), _deviation(ours))), rel_tol=0.1):
        raise Disagrees("standard deviation {:.3g} for {:.3g}".format(*deviations))


def _contenders(row: Row, result: Result, peers: Sequence[Any], options: Options) -> dict[str, Call]:
    """A peer that disagrees is noted, and races all the same."""
    on_host, on_gpu = row.inputs(), options.device == "cuda"
    arrays = [torch.from_numpy(array).cuda() for array in on_host] if on_gpu else on_host
    calls = {OURS: row.ours(arrays)}
    outputs = as_tuple(calls[OURS]())
    row.check(on_host, [y[-4:].cpu().numpy() for y in outputs] if on_gpu else outputs)
    if on_gpu:
        settled(calls[OURS])
    with result.noting(ROOF):
        calls[ROOF] = roof(options.device, *(sum(a.nbytes for a in side) for side in (arrays, outputs)))
    for module in peers:
        for name, build in module.contenders(row, arrays, options):
            with result.noting(name):
                call = build()
                theirs, calls[name] = as_tuple(call())[0], call
                _check_likeness(theirs, outputs[0])
                del theirs  # LiteRT refuses to run while a view of its output lives.
    return calls


def _installed(device: str) -> Iterator[Any]:
    for name in _PEERS[device]:
        try:
            yield importlib.import_module(f"benchmarks.peers.{name}")
        except ImportError as error:
            print(f"The peer {name} is missing from every row: {error}")


def results(rows: Iterable[Row], kind_of: Callable[[Row], str], options: Options) -> Iterator[Result]:
    peers = [*_installed(options.device)]
    for row in rows:
        if options.wants(str(row), row.family):
            result = Result(str(row), kind_of(row), dtype=row.dtype)
            with result.noting(OURS):
                result.times = race(_contenders(row, result, peers, options), options.clock, options.rounds)
            yield result


def run(options: Options) -> Iterator[Result]:
    return results(workloads.rows(batched=options.device == "cuda"), lambda row: row.family, options)
