"""The benchmark's command line."""

import argparse
import importlib
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import poolkit as pk
from benchmarks import report, suites, workloads


def _listed(kind: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    return lambda text: [kind(word) for word in text.split(",")]


def _layers() -> None:
    import torch

    from benchmarks import layer_suites, race, results

    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    add = parser.add_argument
    add("suite", choices=["random", "calls"])
    add("--device", choices=["cpu", "cuda", "opencl"], default="cpu")
    add("--threads", type=int, default=1)
    add("--only", type=_listed(str), help="kinds of row, or names of rows, with commas between")
    add("--json", type=Path, help="a file for every row's times")
    add("--modes", type=_listed(str), default=["forward", "training"], help="forward, training, backward")
    add("--kernels", action="store_true", help="time in CUDA kernels, not wall time")
    add("--compile", action="store_true", help="race torch.compile too, at seconds a row")
    add("--jobs", type=int, default=16, help="threads that compile CUDA kernels ahead")
    add("--seed", type=int, default=1)
    add("--count", type=int, default=40)
    add("--rank", type=_listed(int), default=[2])
    add("--rows", type=_listed(int), help="numbers of rows to repeat")
    options = parser.parse_args()
    race.age_heap()
    pk.set_num_threads(options.threads)
    torch.set_num_threads(options.threads)
    title = f"{options.suite}, seed {options.seed}, {options.device}{', in kernels' * options.kernels}"
    sys.exit(not results.report(title, getattr(layer_suites, options.suite)(options), options.json))


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("suite", choices=["cpu", "gpu", "costs", "training", "models", "streaming"])
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], default="cpu", help="for costs, training and models"
    )
    parser.add_argument("rows", nargs="*", help="such as 'vgg' or 'resnet-stem uint8'; the default is all")
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, pk.get_num_threads()}))
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--output", type=Path, default=Path("build/bench"), help="the folder for results")
    return parser.parse_args()


def main() -> None:
    warnings.simplefilter("ignore")
    if sys.argv[1:2] in (["random"], ["calls"]):
        _layers()
    arguments = _arguments()
    if arguments.suite not in ("cpu", "gpu"):
        importlib.import_module(f"benchmarks.{arguments.suite}").run(arguments.device, arguments.rows)
        return
    on_gpu = arguments.suite == "gpu"
    peers = () if arguments.no_peers else suites.GPU_PEERS if on_gpu else suites.CPU_PEERS
    for threads in arguments.threads[-1:] if on_gpu else arguments.threads:
        pk.set_num_threads(threads)
        title = next(d.description for d in pk.devices() if d.name == ("cuda:0" if on_gpu else "cpu"))
        print(f"\n{title}\n\n{report.header(on_gpu)}")
        results = []
        for row in workloads.rows(arguments.rows, batched=on_gpu):
            results.append(suites.on_gpu(row, peers) if on_gpu else suites.on_cpu(row, threads, peers))
            print(report.line(results[-1]), flush=True)
        print(f"\n{report.summary(results)}")
        report.write(results, title, arguments.output / ("gpu" if on_gpu else f"cpu-{threads}"))


main()
