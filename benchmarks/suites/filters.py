"""Sliding statistics drawn from a seed, and sweeps that show whether a cost follows the window."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

import poolkit as pk
from benchmarks.draws import Dice
from benchmarks.options import Options
from benchmarks.peers import filters as peers
from benchmarks.race import Call, Timing, race, seconds_of, settled
from benchmarks.results import OURS, ROOF, Result
from benchmarks.roof import roof

_OPS = ("mean", "max", "std", "median")
_MOST_BYTES = 256 << 20
#: A median that costs a face of its window for each cell gets an array of about so many such steps.
_MOST_STEPS = 100_000_000
#: Random data repeats after so many cells, a prime.
_PERIOD = 2_000_003
#: A peer that visits every cell of every window is timed on a corner that takes so many visits.
_MOST_VISITS = {"cpu": 10_000_000, "cuda": 300_000_000}
#: Past this, such a peer needs gigabytes for its tables.
_MOST_VISITED = {"cpu": 51 * 51, "cuda": 31 * 31}
#: A peer whose first call is slow, and takes this many times as long as another's, is not raced.
_HOPELESS = 3
_SLOW_SECONDS = 0.02


@dataclass(frozen=True)
class _Row:
    name: str
    op: str
    shape: tuple[int, ...]
    size: tuple[int, ...]
    dtype: str
    holes: float = 0

    def __str__(self) -> str:
        holes = f" holes {self.holes:.0%}" * bool(self.holes)
        shape = "x".join(map(str, self.shape))
        return f"{self.name} {self.op} {shape} window {self.size[0]} {self.dtype}{holes}"

    @property
    def form(self) -> str:
        return ("line", "image", "volume")[sum(side > 1 for side in self.size) - 1]

    @property
    def nodata(self) -> float | None:
        return None if not self.holes else math.nan if "float" in self.dtype else 0

    def array(self, xp: Any) -> Any:
        rng = np.random.default_rng(0)
        cells = min(math.prod(self.shape), _PERIOD)
        top = 100 if "float" in self.dtype else np.iinfo(self.dtype).max
        values = rng.uniform(1, top, cells).astype(self.dtype)
        if self.holes:
            values[rng.random(cells) < self.holes] = self.nodata
        return xp.resize(xp.asarray(values), self.shape)

    def ours(self, x: Any, device: str | None = None) -> Call:
        return partial(pk.window_reduce, x, self.size, self.op, nodata=self.nodata, device=device)


def _draw(seed: int, number: int) -> _Row:
    dice = Dice(seed, number)
    rank = dice.pick(1, 1, 2, 2, 2, 3)
    dtype = dice.pick("uint8", "uint16", "float32", "float64")
    channels = dice.pick((), (3,), (4,)) if rank == 2 else ()
    most = _MOST_BYTES // (np.dtype(dtype).itemsize * math.prod(channels))
    cells = dice.log_uniform(10**4, 10**7) if rank == 1 else dice.log_uniform(10**5, min(3 * 10**7, most))
    outer = [round(cells ** (1 / rank) * dice.log_uniform(60, 140) / 100) for _ in range(rank - 1)]
    sides = (*outer, cells // math.prod(outer))
    window = dice.log_uniform(3, min(5000 if rank == 1 else 101, min(sides) // 2)) | 1
    op = _OPS[number % len(_OPS)]
    if op == "median" and (rank, dtype) != (2, "uint8"):
        share = min(_MOST_STEPS / (cells * math.prod(channels) * window ** (rank - 1)), 1) ** (1 / rank)
        sides = tuple(max(round(side * share), window) for side in sides)
    holes = dice.pick(0, 0, dice.log_uniform(1, 50) / 100)
    size = (window,) * rank + (1,) * len(channels)
    return _Row(f"#{number}", op, (*sides, *channels), size, dtype, holes)


def _host(array: Any) -> Any:
    return array.get() if hasattr(array, "get") else array


def _error(row: _Row, x: Any, y: Any, trails: bool = False) -> float:
    """How far some windows of the interior are from NumPy's answer, as a share of the largest cell."""
    worst = 0.0
    for share in (0, 0.37, 1):
        corner = [int(share * (n - side)) for n, side in zip(y.shape, row.size, strict=True)]
        cells = _host(x[tuple(slice(at, at + side) for at, side in zip(corner, row.size, strict=True))])
        cells = cells[cells != row.nodata].astype(np.float64)
        if not np.isnan(cells).all():
            own = (
                at + (side - 1 if trails else side // 2) for at, side in zip(corner, row.size, strict=True)
            )
            error = abs(float(y[tuple(own)]) - getattr(np, f"nan{row.op}")(cells))
            rounding = 0.5 * (y.dtype.kind == "u")
            worst = max(worst, np.nan_to_num(error - rounding, nan=np.inf) / np.nanmax(cells))
    return worst


def _peers(row: _Row, x: Any, xp: Any, options: Options) -> Iterator[peers.Peer]:
    arguments = row.op, row.size, row.nodata, x
    if xp is np:
        from scipy import ndimage

        yield from peers.open_cv(*arguments, options.threads)
        yield from peers.bottleneck(*arguments)
        yield from peers.ndimage("SciPy", xp, ndimage, *arguments)
    else:
        from cupyx.scipy import ndimage

        yield from peers.ndimage("CuPy", xp, ndimage, *arguments)


def _corner(row: _Row, x: Any, visits: int) -> Any:
    rank = sum(side > 1 for side in row.size)
    share = min(visits / math.prod(row.size) / x.size, 1) ** (1 / rank)
    return x[tuple(slice(max(round(n * share), row.size[0])) for n in x.shape[:rank])].copy()


def _raced(row: _Row, xp: Any, options: Options) -> Result:
    result = Result(str(row), row.op, dtype=row.dtype)
    with result.noting(OURS):
        x = row.array(xp)
        calls = {OURS: row.ours(x) if xp is np else settled(row.ours(x))}
        y = calls[OURS]()
        if (error := _error(row, x, y)) > 1e-6:
            raise ValueError(f"off by {error:.3g}")
        calls[ROOF] = roof(options.device, x.nbytes, y.nbytes)
        shares, firsts = {}, {}
        for peer in _peers(row, x, xp, options):
            if peer.visits_all and math.prod(row.size) > _MOST_VISITED[options.device]:
                continue
            with result.noting(peer.name):
                own = _corner(row, x, _MOST_VISITS[options.device]) if peer.visits_all else x
                outputs: list[Any] = []
                shares[peer.name] = own.size / x.size
                firsts[peer.name] = seconds_of(lambda: outputs.append(peer.filter(own))) / shares[peer.name]  # noqa: B023
                if firsts[peer.name] < max(_HOPELESS * min(firsts.values()), _SLOW_SECONDS):
                    calls[peer.name] = partial(peer.filter, own)
                if (error := _error(row, x, outputs.pop(), peer.trails)) > 0.02:
                    raise ValueError(f"off by {error:.3g}")
        times = race(calls, options.clock, options.rounds)
        result.times = {name: Timing(t.seconds / shares.get(name, 1), t.spread) for name, t in times.items()}
    return result


def _sweeps(xp: Any, options: Options) -> Iterator[Result]:
    """Each row's peer is our own window of 15, and its goal is to take at most three times as long."""
    forms = {(8000, 9001): (31, 101, 501), (64, 1_000_000): (30, 1000, 5000)}
    for (shape, windows), op in itertools.product(forms.items(), ("mean", "max", "var")):
        is_image = shape[0] > 64
        shape = shape if xp is not np else (shape[0] // 8, shape[1])
        base = _Row("sweep", op, shape, (15, 15) if is_image else (1, 15), "float32")
        x = base.array(xp)
        for window in windows:
            row = replace(base, size=(window if is_image else 1, window))
            result = Result(f"sweep {op} {'x'.join(map(str, shape))} window {window}", op, goal=1 / 3)
            with result.noting(OURS):
                calls = {OURS: settled(row.ours(x)), "window 15": settled(base.ours(x))}
                result.times = race(calls, options.clock, options.rounds)
            yield result


def _pyramids(xp: Any, options: Options) -> Iterator[Result]:
    """Five levels of means, against the roof alone."""
    for dtype in "uint8", "uint16", "float32":
        x = _Row("", "mean", (12000, 13001), (), dtype).array(xp)
        result = Result(f"pyramid {dtype}", "pyramid", dtype=dtype)
        with result.noting(OURS):
            ours = settled(partial(pk.pyramid, x, 5))
            limit = roof(options.device, x.nbytes, sum(level.nbytes for level in ours()))
            result.times = race({OURS: ours, ROOF: limit}, options.clock, options.rounds)
        yield result


def run(options: Options) -> Iterator[Result]:
    xp: Any = np
    if options.device == "cuda":
        import cupy as xp
    np.seterr(all="ignore")
    if options.only == ["sweep"]:
        yield from _sweeps(xp, options)
        yield from _pyramids(xp, options)
        return
    drawn = (_draw(options.seed, number) for number in options.rows or range(100 * options.count))
    if xp is not np:  # A GPU takes no float64.
        drawn = (replace(row, dtype=row.dtype.replace("64", "32")) for row in drawn)
    wanted = (row for row in drawn if options.wants(row.op, row.form, row.dtype, "holes" * bool(row.holes)))
    for row in itertools.islice(wanted, options.count):
        yield _raced(row, xp, options)
