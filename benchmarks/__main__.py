"""The benchmark's command line."""

import argparse
import importlib
import pkgutil
import sys
import warnings
from pathlib import Path

import poolkit as pk
from benchmarks import race, results
from benchmarks.options import Options

#: For each suite, its function in ``benchmarks.suites`` and what it races.
_SUITES = {
    "random": ("random.run", "layers drawn from a seed, against PyTorch and torchvision"),
    "inference": ("inference.run", "layers of deployed models, drawn from a seed, against every runtime"),
    "changing": ("changing.run", "a new size at every call, from an empty cache of kernels"),
    "calls": ("calls.run", "fixed layers, against the same: networks, awkward, boxes, heads, ranks"),
    "cpu": ("named.run", "the named rows against every CPU library"),
    "gpu": ("named.run", "the named rows against every CUDA library"),
    "volumes": ("volumes.run", "pyramids, modes and medians against tinybrain and scikit-image"),
    "filters": ("filters.run", "sliding statistics against OpenCV, Bottleneck and SciPy, or CuPy"),
    "chains": ("chains.run", "a norm, an activation and a pool, fused and not: drawn, or named"),
    "costs": ("costs.run", "host, start, cliffs, kernels, dask, windows"),
    "models": ("models.eager", "whole models before and after accelerate"),
    "fused": ("fused_models.run", "whole training steps before and after fuse, eager or with --compile"),
    "programs": ("programs.run", "the same, with a new size at every step: audio, mask-rcnn (on CUDA)"),
    "compiled": ("models.compiled", "parts of models under torch.compile, before and after accelerate"),
    "deterministic": ("deterministic.run", "time and memory of training that repeats bit for bit"),
}
#: Modules of ``benchmarks`` that measure other processes, and print tables of their own.
_PROGRAMS = {
    "streaming": "the command line on large rasters",
    "files": "the commands against GDAL, gdaldem and ome-zarr: cog, odd, volume, slope, sparse and more",
    "arm": "instructions and estimated cycles against the Arm Compute Library, under qemu",
    "arm.embedded": "instructions, code and stack of dynamic and 32-bit exports, under qemu",
}


def _words(text: str) -> list[str]:
    return text.split(",")


def _numbers(text: str) -> list[int]:
    return [*map(int, _words(text))]


def _parser() -> argparse.ArgumentParser:
    purposes = {name: purpose for name, (_, purpose) in _SUITES.items()} | _PROGRAMS
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        epilog="suites:\n" + "\n".join(f"  {name:15}{purpose}" for name, purpose in purposes.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("suite", choices=purposes, metavar="SUITE")
    add("--device", choices=["cpu", "cuda", "opencl"], default="cpu", help="opencl is for random and calls")
    add("--threads", type=int, default=1, help="for every library")
    add("--only", type=_words, default=[], help="kinds or names of rows, such as 'roi' or 'vgg uint8,photo'")
    add("--modes", type=_words, default=["forward", "training"], help="of forward, training and backward")
    add("--kernels", action="store_true", help="give the time in CUDA kernels alone")
    add("--wall", action="store_true", help="on CUDA, give the wall time of bursts of calls")
    add("--compile", action="store_true", help="race torch.compile too, which takes seconds a row")
    add("--jobs", type=int, default=16, help="threads that compile our CUDA kernels ahead")
    add("--json", type=Path, help="a file for every row's times")
    add = parser.add_argument_group("random").add_argument
    add("--seed", type=int, default=1)
    add("--count", type=int, default=40, help="of layers")
    add("--rank", type=_numbers, default=[2], help="of pooling, such as 1,2,3")
    add("--times", type=int, default=1, help="as many elements as usual in a pooling layer")
    add(
        "--against",
        metavar="COMMIT",
        help="race only that commit of poolkit, or a folder of it",
    )
    add("--rows", type=_numbers, default=[], help="numbers of rows to repeat")
    return parser


def _title(suite: str, options: Options) -> str:
    name = options.device if options.device == "cpu" else f"{options.device}:0"
    device = next((device.description for device in pk.devices() if device.name == name), None)
    if device is None:
        sys.exit(f"there is no {options.device} device; `poolkit devices` says why")
    seed = f", seed {options.seed}" * (suite in ("random", "inference", "chains", "filters", "changing"))
    in_kernels = options.kernels or options.device == "opencl"
    return f"{suite}{seed}: {device}{', time in kernels' * in_kernels}"


def main() -> None:
    parser = _parser()
    arguments = vars(parser.parse_args())
    suite, path = arguments.pop("suite"), arguments.pop("json")
    options = Options(**arguments | ({"device": "cuda"} if suite == "gpu" else {}))
    if not {*options.modes} <= {*results.MODES}:
        parser.error(f"--modes takes {', '.join(results.MODES)}")
    if options.kernels and options.device == "cpu":
        parser.error("--kernels needs --device cuda")
    if suite in _PROGRAMS:
        importlib.import_module(f"benchmarks.{suite}").run(options.device, options.only)
        return
    import torch

    warnings.simplefilter("ignore")
    race.age_heap()
    pk.set_num_threads(options.threads)
    torch.set_num_threads(options.threads)
    run = pkgutil.resolve_name(f"benchmarks.suites.{_SUITES[suite][0]}")
    if not results.report(_title(suite, options), run(options), path):
        sys.exit("some rows failed")


main()
