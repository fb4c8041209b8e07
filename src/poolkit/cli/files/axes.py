"""What each axis of a raster is, and where its cells lie."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from poolkit.core.errors import BadValueError

_KINDS = {
    "X": "x lon longitude easting col cols column columns width",
    "Y": "y lat latitude northing row rows height",
    "Z": "z depth",
    "T": "t time",
    "C": "c channel channels band bands",
}
_LAYOUT_LETTERS = dict(zip("NTCDZHYWXS", "NTCZZYYXXS", strict=True))
_MOST_SAMPLES = 4


class Sampling(NamedTuple):
    """New cell ``i`` spans the old cells from ``shift + i * step`` to ``shift + (i + 1) * step``."""

    step: float = 1
    shift: float = 0

    def moved(self, position: float) -> float:
        """From the old cells' coordinates to the new ones', with 0 at the first cell's edge."""
        return (position - self.shift) / self.step


UNCHANGED = Sampling()


@dataclass(frozen=True)
class Axis:
    kind: str
    """X, Y, Z, T or C; S for a pixel's samples, such as colours or bands; N for a batch; Q if unknown."""
    name: str | None = None
    step: float = 1.0
    start: float = 0.0
    """The centre of the first cell."""
    unit: str | None = None
    """As OME-Zarr spells it. It is empty if the step has no unit, and None if nobody has measured it."""
    sampling: Sampling = UNCHANGED
    """From the input's cells to these."""

    def resampled(self, by: Sampling) -> "Axis":
        start = self.start + self.step * (by.shift + (by.step - 1) / 2)
        own = self.sampling
        sampling = Sampling(own.step * by.step, own.shift + own.step * by.shift)
        return replace(self, step=self.step * by.step, start=start, sampling=sampling)

    @property
    def label(self) -> str | None:
        """Its own name, unless that would read back as another kind."""
        if self.name and kind_of(self.name) in (self.kind.replace("S", "C"), "Q"):
            return self.name
        return {"S": "c", "N": None, "Q": None}.get(self.kind, self.kind.lower())


def kind_of(name: str | None) -> str:
    return next((kind for kind, names in _KINDS.items() if (name or "").lower() in names.split()), "Q")


def plain(kinds: str) -> tuple[Axis, ...]:
    return tuple(map(Axis, kinds))


def guessed(shape: Sequence[int]) -> str:
    """A short last axis is the channels, as in any RGB image."""
    last = "YXS" if len(shape) > 2 and shape[-1] <= _MOST_SAMPLES else "YX"
    return last.rjust(len(shape), "Q")[-len(shape) :]


def require_clear(shape: Sequence[int], name: object) -> None:
    """Refuses a shape that looks as much like channels last as channels first."""
    if len(shape) < 3:
        return
    a, b, c = shape[-3:]
    has_many_channels_last = c < min(a, b) or (a == b != c and a > _MOST_SAMPLES)
    if a <= _MOST_SAMPLES if c <= _MOST_SAMPLES else has_many_channels_last:
        first, last = ("NCHW", "NHWC") if len(shape) > 3 else ("CHW", "HWC")
        raise BadValueError(
            f"{name} has shape {shape}, which may be {first} or {last}; say which with --layout"
        )


def of_layout(layout: str, shape: Sequence[int]) -> str:
    """A leading N stands for as many axes as are left over."""
    kinds = "".join(_LAYOUT_LETTERS.get(letter, "?") for letter in layout)
    if "?" in kinds or len({*kinds}) < len(kinds) or not {*"YX"} <= {*kinds}:
        raise BadValueError(
            f"--layout {layout!r} must have H and W (or Y and X), and may have N, T, C and D (or Z) once"
        )
    if len(kinds) > len(shape) or (len(kinds) < len(shape) and kinds[0] != "N"):
        raise BadValueError(f"--layout {layout!r} must have a letter for each axis of shape {shape}")
    kinds = kinds.rjust(len(shape), "N")
    return kinds[:-1] + "S" if kinds.endswith("C") and "S" not in kinds else kinds


def for_ome(kinds: str, shape: Sequence[int], name: str) -> str:
    """OME has only the axes T, C, Z, Y and X. One without a meaning may pass only if it has one entry."""
    found = [*kinds]
    unknown = [i for i, kind in enumerate(kinds) if kind in "QN" or kind in kinds[:i]]
    free = [kind for kind in "TCZ" if kind not in kinds.replace("S", "C")]
    if len(unknown) > len(free):
        raise BadValueError(f"{name} cannot hold shape {shape}; OME has only the axes T, C, Z, Y, X")
    for axis in reversed(unknown):
        found[axis] = free.pop()
    if any(shape[axis] > 1 for axis in unknown):
        raise BadValueError(
            f"{name} must say which axes of shape {shape} are time, channels or depth, and the input does "
            f"not; say it with --layout, such as {''.join(found).replace('S', 'C')}"
        )
    return "".join(found)
