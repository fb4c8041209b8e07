"""The stages of a chain: pooling's own kernels, between those of the norm and the activation."""

from dataclasses import replace

from poolkit.core.integers import ceil_div
from poolkit.core.sizes import most
from poolkit.core.window import Window
from poolkit.cpu.chains.cells import Cells
from poolkit.cpu.chains.channels import Channels
from poolkit.cpu.chains.prologue import Prologue
from poolkit.cpu.codegen.elements import Element
from poolkit.cpu.codegen.target import Target
from poolkit.cpu.pooling import choose as forward
from poolkit.cpu.pooling.backward import choose as backward
from poolkit.cpu.pooling.shared.layer import FEW_CHANNELS, WindowKernel
from poolkit.cpu.pooling.shared.retrying import Retrying
from poolkit.cpu.pooling.windows.channels_last import ChannelsLast
from poolkit.cpu.pooling.windows.whole_plane import WholePlane
from poolkit.cpu.runtime.job import Plan
from poolkit.cpu.runtime.stage import Stage
from poolkit.ops.chains.problem import VECTORS, Chain, ChainBackward, Chained

#: The channels and the least pixels of an item, for planes and for wide pixels.
_PLANES_ITEM = 16, 2048
_PIXELS_ITEM = 512, 256
_MOST_PARTS = 256
#: The most windows on a cell, on average, for which activating it at each load beats a pass of its own.
_MOST_LOADS = 3
#: The bytes that a copy would move while a pass does one cell.
_CELL_COST = 16


class _Passes:
    def __init__(self, problem: Chained, target: Target) -> None:
        self._problem = problem
        self._element = Element(problem.src.dtype)
        self._lanes = max(target.vector_bytes // self._element.real.size, FEW_CHANNELS)
        channels = problem.channels
        self._pixel = 1 if not problem.channels_last else int(channels) if channels <= FEW_CHANNELS else 0
        group, share = _PLANES_ITEM if self._pixel else _PIXELS_ITEM
        share = most(share, ceil_div(problem.cells, _MOST_PARTS))
        self._sizes = {
            "channels": channels,
            "channel_step": 1 if problem.channels_last else problem.plane,
            "plane": problem.plane,
            "cells": problem.cells,
            "share": share,
            "parts": ceil_div(problem.cells, share),
            "group": group,
            "groups": ceil_div(channels, group),
        }

    def stage(self, plans: list[Plan], *names: str, workspace: int = 0) -> Stage:
        """Of the named arrays, those that the problem has."""
        every = *self._problem.operands, "workspace"
        return Stage(plans, tuple(map(every.index, self._present(names))), workspace)

    def _present(self, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in names if name in (*self._problem.operands, "workspace"))

    def cells(self, job: str, *names: str) -> Stage:
        problem = self._problem
        sizes = self._sizes
        activation = "identity" if job == "moments" else problem.activation.name
        variant = Cells(job, self._present(names), self._element, activation, self._pixel, self._lanes)
        parameters = {**sizes, "leak": float(problem.activation.slope)}
        plan = Plan(variant, parameters, sizes["parts"] * sizes["groups"], _CELL_COST * problem.src.size)
        workspace = {"prologue": problem.src.nbytes, "epilogue": 0}.get(job, self._total_bytes)
        return self.stage([plan], *names, workspace=workspace)

    def channels(self, job: str, eps: float, *names: str) -> Stage:
        vectors = Element(self._problem.inputs[-1].dtype)
        variant = Channels(job, names, self._element, vectors)
        plan = Plan(variant, {**self._sizes, "eps": eps}, self._problem.channels, self._total_bytes)
        return self.stage([plan], *names)

    @property
    def _total_bytes(self) -> int:
        return 16 * self._sizes["parts"] * self._problem.channels


def forward_stages(problem: Chain, region: Window, target: Target) -> list[Stage]:
    passes = _Passes(problem, target)
    stages = []
    if problem.norm == "batch":
        stages.append(passes.cells("moments", "src", "workspace"))
    if problem.norm:
        measured = ("src", "workspace") if problem.norm == "batch" else ()
        stages.append(
            passes.channels("table", float(problem.eps), *measured, *VECTORS[problem.norm], "table")
        )
    plans = forward.plans(problem.pooling, region, target)
    if fused := _with_prologue(problem, plans[-1]):
        return [*stages, passes.stage([fused], "src", "dst", "idx", "table")]
    stages.append(passes.cells("prologue", "src", "table", "workspace"))
    return [*stages, passes.stage(plans, "workspace", "dst", "idx")]


def _with_prologue(problem: Chain, plan: Plan) -> Plan | None:
    """None if the schedule mixes channels in a vector, or loads each cell too often."""
    kernel = plan.variant.exact if isinstance(plan.variant, Retrying) else plan.variant
    pooling = problem.pooling
    is_repeated = pooling.taps * pooling.dst.size > _MOST_LOADS * pooling.src.size
    takes_pixels = isinstance(kernel, ChannelsLast) and problem.channels_last and not is_repeated
    if not (takes_pixels or (isinstance(kernel, WholePlane) and pooling.is_global)):
        return None
    assert isinstance(kernel, WindowKernel)
    table = len(problem.outputs) if problem.norm else None
    reducer = Prologue(kernel.reducer, problem.activation.name, table, bool(takes_pixels))
    parameters = {**plan.parameters, "leak": float(problem.activation.slope), "table_width": problem.channels}
    return replace(plan, variant=kernel.using(reducer), parameters=parameters, cost=2 * plan.cost)


def backward_stages(problem: ChainBackward, region: Window, target: Target) -> list[Stage]:
    passes = _Passes(problem, target)
    stages = [passes.stage(backward.plans(problem.routing, region, target), "grad", "idx", "dst")]
    if "sums" in problem.operands:
        stages.append(passes.cells("sums", "src", "table", "dst", "workspace"))
        stages.append(passes.channels("sums", 0.0, "workspace", "table", "sums"))
    measured = ("sums",) if problem.norm == "batch" else ()
    return [*stages, passes.cells("epilogue", "src", "table", *measured, "dst")]
