"""The 1-D and 3-D functions, which are the 2-D ones told another rank."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, ParamSpec

from poolkit.api.prepare import Given
from poolkit.core.tensor import layout_in_rank, side_names

P = ParamSpec("P")


class Ranked(NamedTuple):
    """A request's ``layout`` for other than two spatial axes."""

    rank: int
    layout: Any = None


def layout_of(given: Given, layout: Any) -> str:
    """Of the first input."""
    rank, layout = layout if isinstance(layout, Ranked) else Ranked(2, layout)
    return layout_in_rank("x", given.inputs[0].shape, layout, rank)


def in_rank(function: Callable[P, Any], rank: int) -> Callable[P, Any]:
    @wraps(function)
    def ranked(*arguments: P.args, **options: P.kwargs) -> Any:
        options["layout"] = Ranked(rank, options.get("layout"))
        return function(*arguments, **options)

    ranked.__name__ = ranked.__qualname__ = function.__name__.replace("2d", f"{rank}d")
    ranked.__doc__ = f"As `{function.__name__}`, over ({', '.join(side_names(rank))})."
    return ranked
