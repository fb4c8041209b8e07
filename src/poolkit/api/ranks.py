"""Which axes of a call's array are which, and the 1-D and 3-D functions: the 2-D ones told another rank."""

import math
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, NamedTuple, ParamSpec

from poolkit.api.prepare import Given
from poolkit.core.convention import as_convention
from poolkit.core.errors import BadValueError
from poolkit.core.tensor import CHANNELS_FIRST, CHANNELS_LAST, layout_in_rank, side_names

P = ParamSpec("P")

#: Pictures have up to four channels, and stereo sound has two.
_MOST_COLOURS = 4
_FEWEST_PIXELS = 64


class Ranked(NamedTuple):
    """A request's ``layout`` for other than two spatial axes."""

    rank: int
    layout: Any = CHANNELS_FIRST


def layout_of(given: Given, layout: Any, convention: Any = "torch", name: str = "x") -> str:
    """The layout of the first input: the one that the call gives, or else the default for its rank."""
    rank, layout = layout if isinstance(layout, Ranked) else (2, layout)
    shape = given.inputs[0].shape
    if layout not in (None, CHANNELS_FIRST):
        return layout_in_rank(name, shape, layout, rank)
    first = layout_in_rank(name, shape, None, rank)
    if layout == CHANNELS_FIRST or "C" not in first:
        return first
    last = first.replace("C", "") + "C"
    choice = f"pass layout={last!r} for the first reading, or layout={first!r} for the second"
    return last if has_channels_last(given, rank, convention, name, choice) else first


def has_channels_last(given: Given, rank: int, convention: Any, name: str, choice: str) -> bool:
    """Whether the last axis of the first input holds channels, in a call that does not say.

    The convention decides, or else the array's library. Failing both, the channels come first. But an array
    that looks like a colour picture is refused, with ``choice`` as the way out.
    """
    shape = given.inputs[0].shape
    if len(shape) <= rank:
        return False
    if as_convention(convention).channels_last or given.order == CHANNELS_LAST:
        return True
    if given.order is None and _looks_coloured(shape, rank):
        raise BadValueError(
            f"{name} has shape {shape}, which may be {_sizes(shape[-rank - 1 : -1])} cells with their "
            f"{shape[-1]} channel(s) last, or planes of {_sizes(shape[-rank:])}; {choice}"
        )
    return False


def _looks_coloured(shape: Sequence[int], rank: int) -> bool:
    sides = shape[-rank - 1 : -1]
    if shape[-1] > _MOST_COLOURS:
        return False
    return all(side > _MOST_COLOURS for side in sides) and math.prod(sides) >= _FEWEST_PIXELS


def _sizes(sides: Sequence[int]) -> str:
    return "x".join(map(str, sides))


def in_rank(function: Callable[P, Any], rank: int) -> Callable[P, Any]:
    @wraps(function)
    def ranked(*arguments: P.args, **options: P.kwargs) -> Any:
        options["layout"] = Ranked(rank, options.get("layout"))
        return function(*arguments, **options)

    ranked.__name__ = ranked.__qualname__ = function.__name__.replace("2d", f"{rank}d")
    ranked.__doc__ = f"As `{function.__name__}`, over ({', '.join(side_names(rank))})."
    return ranked
