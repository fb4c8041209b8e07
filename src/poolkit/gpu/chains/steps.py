"""The steps of a chain: pooling's own, with a prologue, between those that take the norm's sums."""

import math
from dataclasses import replace

from poolkit.core.dtypes import short_name
from poolkit.core.integers import ceil_div, round_up
from poolkit.core.sizes import gcd, least, most
from poolkit.core.tensor import sizes_of
from poolkit.core.window import Window
from poolkit.gpu.common.planning import PACKET, Defines, Planner, Setting, has_channels_last
from poolkit.gpu.pooling import choose as forward
from poolkit.gpu.pooling.backward import choose as backward
from poolkit.gpu.pooling.backward.gather import SCHEDULE as GATHERING
from poolkit.gpu.pooling.backward.gather import Gather
from poolkit.gpu.pooling.shared.axes import overlaps
from poolkit.gpu.runtime.step import Step, literal
from poolkit.ops.chains import activations
from poolkit.ops.chains.problem import SUMS, TABLE, VECTORS, Chain, ChainBackward, Chained
from poolkit.ops.pooling.problem import Pooling
from poolkit.ops.problem import Problem

#: The elements that a group takes, unless a channel would then have too many parts.
_GROUP_ELEMENTS = 16384
_MOST_PARTS = 2048
_PART_BYTES = 12
#: The most channels that a group takes of a pixel.
_GROUP_CHANNELS = 128
#: A pass gathers from so many windows on a cell, if four channels or more share the search for them.
_MOST_GATHERED = 4
_SMALL_WINDOW = 16
#: What the kernel texts call the arrays, where that is not the problem's own name.
_NAMES = {"src": "X", "grad": "SRC"} | {name: f"NORM_{name.upper()}" for name in VECTORS["given"]}


class _Passes:
    def __init__(
        self, problem: Chained, layer: Pooling, setting: Setting, follows: bool = False, adds: bool = True
    ) -> None:
        """If a pass ``follows`` indices, its places are windows, not cells. One that ``adds`` has parts."""
        self._follows = follows
        self._size = sizes_of(layer.dst if follows else layer.src)
        self._plane = math.prod(self._size.spatial)
        self._problem = problem
        self._channels_last = has_channels_last(layer.src, layer.dst)
        self._setting = setting
        self._alignments = dict(zip(problem.operands, setting.alignments, strict=True))
        self._operands = tuple(_NAMES.get(name, name.upper()) for name in problem.operands)
        self._itemsize = problem.src.dtype.itemsize
        images = [n for name, n in self._alignments.items() if name in ("src", "grad", "idx", "dst")]
        widest = PACKET // self._itemsize if min(images) == PACKET else 1
        if self._channels_last:
            self._lanes = self.own = int(gcd(problem.channels, widest))
        else:
            self._lanes = 1 if self._plane % widest else widest
            self.own = 1
        #: Whether its channels' numbers leave registers for too few work-items to keep memory busy.
        self._is_crowded = not adds and problem.norm == "batch" and self.own >= 8
        self._work_group = setting.work_group(128 if self._is_crowded else 256)

        columns = problem.channels // self.own
        most_across = min(_GROUP_CHANNELS // self.own, self._work_group) if self._channels_last else 1
        self._tiles = ceil_div(columns, most_across)
        self._across = ceil_div(columns, self._tiles)
        self._down = self._work_group // self._across
        self._places = self._size.n * self._plane * self.own // self._lanes
        share = setting.knob("share", _GROUP_ELEMENTS, 2**20) // (self._across * self._lanes)
        self._share = round_up(most(share, ceil_div(self._places, _MOST_PARTS) if adds else 1), self._down)
        self._parts = ceil_div(self._places, self._share)

    def engine_steps(self, planner: Planner, layer: Problem, region: Window, names: list[str]) -> list[Step]:
        """Those of pooling, which has its own names for its arrays among the chain's."""
        names = [name for name in names if name in self._alignments]
        setting = replace(self._setting, alignments=tuple(self._alignments[name] for name in names))
        ours = dict(zip(self._problem.operands, self._operands, strict=True))
        steps = []
        for step in planner.steps(layer, region, setting):
            renamed = ours | dict(zip(names, step.operands, strict=False))
            operands = *renamed.values(), *step.operands[len(names) :]
            steps.append(replace(step, operands=operands, outputs=len(self._problem.outputs)))
        return steps

    def defines(self, defines: Defines | None = None) -> Defines:
        """What ``activations.cl`` needs, but for ``OWN``."""
        problem = self._problem
        defines = defines or Defines(problem, self._setting, self._operands)
        series = activations.tail_series(self._itemsize)
        defines.fixed(TAIL_TERMS=len(series), TAIL_SERIES=", ".join(map(literal, series)))
        defines.fixed(TANH_LINEAR=activations.TANH_LINEAR, TANH_CUBIC=activations.TANH_CUBIC)
        defines.fixed(
            **{f"IS_{name.upper()}": name == problem.activation.name for name in activations.ACTIVATIONS}
        )
        defines.fixed(
            **{f"ROW_OF_{name.upper()}": rows.index(name) for rows in (TABLE, SUMS) for name in rows}
        )
        tables = [self._alignments.get(name, PACKET) for name in ("table", "sums")]
        defines.fixed(NORMALISES=problem.norm is not None, TABLE_LANES=min(tables) // 4)
        defines.passed(LEAK=float(problem.activation.slope))
        defines.sized(CHANNELS=problem.channels)
        return defines

    def _name(self, job: str) -> str:
        return f"chain_{short_name(self._problem.src.dtype)}_{job}"

    def cells(self, job: str, gather: Gather | None = None) -> Step:
        """The jobs are ``"moments"``, ``"sums"``, ``"gradient"`` and ``"gradient_and_sums"``."""
        problem = self._problem
        defines = self.defines(gather.defines(problem, self._operands) if gather else None)
        measures = job == "moments"
        adds = job != "gradient"
        defines.fixed(LANES=self._lanes, OWN=self.own, SHARING=self.own, CHANNELS_LAST=self._channels_last)
        defines.fixed(MEASURES=measures, ADDS=adds, STORES="gradient" in job)
        gathers = gather is not None and not self._follows
        defines.fixed(GATHERS=gathers, FOLLOWS=self._follows)
        defines.divisor(WIDTH=self._size.w, HEIGHT=self._size.h)
        defines.fixed(CORRECTS=job == "gradient" and problem.norm == "batch", PREFETCHES=self._is_crowded)
        batch = 8 if self._lanes * self._itemsize <= 4 else 1 if gathers else 2 if self._follows else 4
        defines.fixed(BATCH=self._setting.knob("batch" if measures else "backward_batch", batch, 16))
        with defines.compiled_in(not self._channels_last):
            defines.divisor(ACROSS=self._across)
            defines.sized(DOWN=self._down)
        defines.divisor(TILES=self._tiles, PLANE=self._plane * self.own // self._lanes)
        defines.offsets(SHARE=self._share, PLACES=self._places)
        defines.sized(PARTS=self._parts)
        defines.files += ["pooling/backward/covering.cl"] * gathers
        files = "chains/activations.cl", "chains/sums.cl", "chains/cells.cl"
        step = defines.step(self._name(job), files, self._parts * self._tiles, self._work_group)
        return replace(step, workspace=adds * self._parts * problem.channels * _PART_BYTES)

    def channels(self, eps: float | None) -> Step:
        """A forward pass has an ``eps``."""
        problem = self._problem
        defines = self.defines()
        is_given = eps is not None and problem.norm == "given"
        defines.fixed(OWN=1, MEASURES=eps is not None, GIVEN=is_given)
        defines.element(problem.inputs[-1].dtype, "VECTOR_")
        defines.passed(EPS=float(eps or 0), CELLS_IN_ALL=problem.cells * 1.0)
        defines.sized(PARTS=self._parts)
        work_group = least(self._work_group, 128)
        groups = ceil_div(problem.channels, work_group) if is_given else problem.channels
        name = self._name("channel_sums" if eps is None else "table")
        return defines.step(name, ("chains/sums.cl", "chains/channels.cl"), groups, work_group)

    def with_prologue(self, step: Step) -> Step:
        defines = self.defines()
        floats = 3 * int(step.constants["LANES"])
        defines.passed(**{f"NORM{number}": 0.0 for number in range(floats)})
        at = step.files.index("reducers/totals.cl") + 1
        return replace(
            step,
            name=f"{self._problem.activation.name}_{step.name}",
            files=(*step.files[:at], "chains/activations.cl", "chains/prologue.cl", *step.files[at:]),
            constants={**defines.constants, **step.constants, "OWN": "LANES"},
            parameters={**step.parameters, **defines.parameters},
        )


def _forward_steps(problem: Chain, region: Window, setting: Setting) -> list[Step]:
    layer = problem.pooling
    if layer.has_indices and has_channels_last(layer.src, layer.dst) and not layer.placement.adaptive:
        # Only a work-item that keeps to its channels loads their norm once.
        columns = 2 if layer.src.dtype.itemsize == 2 and overlaps(layer.columns) else 1
        small = {"schedule": 0, "rows": 4, "columns": columns} if layer.taps <= _SMALL_WINDOW else {}
        setting = replace(setting, knobs={**small, **setting.knobs})
    passes = _Passes(problem, problem.pooling, setting)
    steps = [passes.cells("moments")] if problem.norm == "batch" else []
    steps += [passes.channels(problem.eps)] if problem.norm else []
    pooling = passes.engine_steps(forward.PLANNER, problem.pooling, region, ["src", "dst", "idx"])
    return [*steps, *map(passes.with_prologue, pooling)]


def _may_follow(layer: Pooling) -> bool:
    """Whether indices are taps of one byte, and fewer than the cells."""
    has_taps = (
        layer.has_indices and layer.epilogue.indices == "window" and layer.outputs[1].dtype.itemsize == 1
    )
    return has_taps and any(axis.stride > 1 for axis in layer.axes)


def _backward_steps(problem: ChainBackward, region: Window, setting: Setting) -> list[Step]:
    """Few windows on a cell are gathered in each pass. With more, pooling's backward pass goes first."""
    adds_as_it_stores = problem.norm != "batch" and "sums" in problem.operands
    passes = _Passes(problem, problem.routing.forward, setting, adds=adds_as_it_stores)
    task = backward.task_of(problem.routing, setting)
    # The two ways round differently, so the choice must not follow the size.
    windows = math.prod(Gather(task.layer, replace(setting, any_size=True)).reaches)
    most_windows = setting.knob("gathered", _MOST_GATHERED if passes.own >= 4 else 1, 27, 0)
    gather = Gather(task.layer, setting) if 0 < windows <= most_windows and GATHERING.supports(task) else None
    steps = (
        []
        if gather
        else passes.engine_steps(backward.PLANNER, problem.routing, region, ["grad", "idx", "dst"])
    )
    if problem.norm == "batch":
        follows = _may_follow(task.layer) and bool(setting.knob("follows", 1, 1, 0))
        adding = _Passes(problem, task.layer if follows else problem.routing.forward, setting, follows)
        sums = adding.cells("sums", Gather(task.layer, setting) if follows else gather)
        return [*steps, sums, adding.channels(None), passes.cells("gradient", gather)]
    if adds_as_it_stores:
        return [*steps, passes.cells("gradient_and_sums", gather), passes.channels(None)]
    return [*steps, passes.cells("gradient", gather)]


PLANNER = Planner(_forward_steps)
BACKWARD_PLANNER = Planner(_backward_steps)
