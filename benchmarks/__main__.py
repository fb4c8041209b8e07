"""The benchmark's command line."""

import argparse
import importlib
import warnings
from pathlib import Path

import poolkit as pk
from benchmarks import report, suites, workloads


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
    arguments = _arguments()
    warnings.simplefilter("ignore")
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
