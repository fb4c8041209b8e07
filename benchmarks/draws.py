"""Random layers. A seed and a row's number say all about a layer."""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from benchmarks.layers import MAP_STRIDE, Boxes, Layer

POOLING = ("max", "avg", "argmax", "large", "adaptive", "unpool")
ROI = ("roi_align", "roi_pool")
EXTRA = ("gem", "ps_roi_align", "ps_roi_pool")
GROUPS = {"pooling": POOLING, "roi": ROI, "ps": EXTRA[1:], "all": POOLING + ROI + EXTRA}
#: Row numbers go round this list, so that any choice of kinds and ranks gets an equal share of each.
_CYCLE = [(kind, 2) for kind in GROUPS["all"]] + [(kind, rank) for rank in (1, 3) for kind in POOLING]


class Scale(NamedTuple):
    """How large the layers are. The caps keep the peer's slowest call to about a second."""

    elements: int
    """Of the input. One image may have twice as many; under boxes, so may the map and the output."""
    box_elements: int
    reads: int
    """The most cells that a peer visits, over all windows."""
    box_reads: int
    """The most cells or samples that it visits, over all boxes."""
    dtypes: tuple[str, ...]


CPU = Scale(500_000, 2_000_000, 150_000_000, 10_000_000, ("float32",))
GPU = Scale(30_000_000, 30_000_000, 30_000_000_000, 1_000_000_000, ("float32", "float16", "bfloat16"))


class Dice:
    def __init__(self, *seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def pick(self, *choices: Any) -> Any:
        return choices[self._rng.integers(len(choices))]

    def uniform(self, least: int, most: int) -> int:
        return int(self._rng.integers(least, most + 1))

    def log_uniform(self, least: int, most: int) -> int:
        return int(math.exp(self._rng.uniform(math.log(least), math.log(most + 1))))

    def image(self, rank: int, most: int, bins: int = 1) -> tuple[int, ...]:
        """Channels, which are a multiple of ``bins``, and sides, which are drawn again until they fit."""
        channels = max(self.pick(1, 3, *[self.log_uniform(2, 1024)] * 4) // bins, 1) * bins
        longest = min(1400, most // (channels * 7 ** (rank - 1)))
        while True:
            size = channels, *(self.log_uniform(7, longest) for _ in range(rank))
            if math.prod(size) <= most:
                return size


def pooling(dice: Dice, kind: str, rank: int, scale: Scale) -> Layer:
    size = dice.image(rank, 2 * scale.elements)
    shape = (max(round(scale.elements / math.prod(size)), 1), *size)
    if kind == "gem":
        return Layer("", kind, "gem", shape)
    if kind == "adaptive":
        output = dice.pick(1, (None,) * (rank - 1) + (1,), dice.uniform(2, 7))
        return Layer("", kind, dice.pick("adaptive_avg_pool", "adaptive_max_pool"), shape, (output,))
    if kind == "large":
        kernel = dice.log_uniform(5, min(31, *size[1:]))
        op, stride = dice.pick("max_pool", "avg_pool"), dice.log_uniform(1, kernel)
    else:
        kernel = dice.uniform(2, 5)
        op = {"avg": "avg_pool", "unpool": "max_unpool"}.get(kind, "max_pool")
        stride = dice.uniform(1, kernel)
    if math.prod(shape) * (kernel / stride) ** rank > scale.reads:
        return pooling(dice, kind, rank, scale)
    window = kernel, stride, dice.pick(0, kernel // 2)
    return Layer("", kind, op, shape, window, {"return_indices": True} if kind == "argmax" else {})


def _under_boxes(dice: Dice, kind: str, scale: Scale) -> Layer:
    """A draw that is past a cap keeps as many of its boxes as fit."""
    by_position, batch = kind.startswith("ps"), dice.uniform(1, 8)
    side = dice.log_uniform(1, 7 if by_position else 56)
    bins = (side, side) if by_position else dice.pick((256, 128), *[(side, side)] * 9)
    channels, *sides = dice.image(2, 2 * scale.box_elements // batch, side**2 if by_position else 1)
    keywords = {"sampling_ratio": dice.pick(2, -1)} if kind.endswith("align") else {}
    least, most = sorted(dice.log_uniform(1, max(sides)) for _ in range(2))
    boxes = Boxes(dice.log_uniform(1, 2000), (least, dice.pick(most, max(sides))), dice.pick(False, True))

    rows = boxes.rows(batch, *sides)
    cells = np.ceil((rows[:, [4, 3]] - rows[:, [2, 1]]) / MAP_STRIDE / bins).prod(1).mean()
    outputs = batch * channels * (1 if by_position else math.prod(bins))
    reads = outputs * (4 if keywords.get("sampling_ratio") == 2 else cells)
    count = int(min(boxes.count, 2 * scale.box_elements / outputs, scale.box_reads / reads))
    if not count:
        return _under_boxes(dice, kind, scale)
    size = side if bins == (side, side) else bins
    return Layer("", kind, kind, (batch, channels, *sides), (size,), keywords, replace(boxes, count=count))


def draw(seed: int, number: int, scale: Scale) -> Layer:
    (kind, rank), dice = _CYCLE[number % len(_CYCLE)], Dice(seed, number)
    dtype, channels_last = dice.pick(*scale.dtypes), dice.pick(False, True)
    layer = _under_boxes(dice, kind, scale) if "roi" in kind else pooling(dice, kind, rank, scale)
    kind = kind if rank == 2 else f"{kind} {rank}-D"
    return replace(layer, name=f"#{number}", kind=kind, dtype=dtype, channels_last=channels_last)


def numbers(only: Sequence[str], ranks: Collection[int]) -> Iterator[int]:
    """The endless numbers of the rows that have these kinds, or groups of them, and ranks."""
    kinds = {kind for word in only for kind in GROUPS.get(word, [word])}
    wanted = {(kind, rank) for kind in kinds for rank in ranks}
    if kinds - {*GROUPS["all"]} or wanted.isdisjoint(_CYCLE):
        raise SystemExit(f"--only takes {', '.join([*GROUPS['all'], *GROUPS])}; only pooling has every rank")
    return (number for number in itertools.count() if _CYCLE[number % len(_CYCLE)] in wanted)
