"""Exports of the drawn cases, and the C program that calls them."""

import platform

import pytest

from benchmarks.arm.driver import MACHINES, Driver
from support import cases, needs
from support.plans import problem_of

#: The draws of everything that has a kernel class, or that the command exports.
OPERATORS = [
    "pool1d",
    "pool2d",
    "pool3d",
    "bordered",
    "lp_pool",
    "unpool1d",
    "unpool2d",
    "unpool3d",
    "roi_pool",
    "roi_align",
    "ps_roi_pool",
    "roi_align_relatives",
    "polar",
    "gradient",
    "blocks",
    "any_blocks",
]
#: The emulated Cortex-M4 has 16 MiB.
_MOST_BYTES = 3 << 20


def drawn(first_seed, count, operators=OPERATORS):
    """Valid calls of each operator, with their names and problems."""
    for operator in operators:
        for seed in range(first_seed, first_seed + count):
            case = cases.draw(operator, seed)
            problem = problem_of(case)
            if problem and problem.dst.size > 0 and problem.src.nbytes + problem.dst.nbytes <= _MOST_BYTES:
                yield f"{operator}_{seed}", case, problem


def driver_for(folder, name):
    if platform.machine() != "x86_64":
        pytest.skip("links for x86-64 and emulates Arm")
    machine = MACHINES[name]
    for program in (machine.compiler[0], *machine.emulator[:1]):
        needs.program(program)
    return Driver(folder, machine)


def assert_right(reply, case, exactly=False):
    """Unless the code is this machine's, another vector width may add floats in another order."""
    assert reply.status == 0, case
    for result, wanted in zip(reply.outputs, case("cpu"), strict=True):
        cases.assert_same(result, wanted, None if exactly else case.scale, str(case), case.roundings)
