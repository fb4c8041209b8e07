"""A cache of plans, in which each plan serves a whole class of sizes.

A call's arguments are its **layer** and its **sizes**: the arrays' shapes and strides, and a few options. The
first sizes that a layer meets are planned as they are. For later ones the planning is traced, and the record
then stands in for validation and planning at every size that passes its guards.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache, partial
from operator import itemgetter
from typing import Any

from poolkit.core.tracing import forms
from poolkit.core.tracing.replay import trace
from poolkit.cpu.runtime.replay.assembler import assemble

#: Sizes that fit none of a layer's classes are planned one by one once it has so many.
MOST_CLASSES = 128
#: The arguments and options that a program may change from call to call.
_SIZES = ("keys", "shape", "output_size", "spatial_scale", "quant", "out_quant")

_caches: list[Any] = []


@dataclass
class _History:
    """Of a layer's sizes of one form, such as those of one type and rank."""

    first: Sequence[float] | None = None
    varied: set[int] = field(default_factory=set)


class _Layer:
    """Threads may share it. At worst, two of them trace the same class."""

    def __init__(self, *_: Any) -> None:
        self.replays: list[Callable[[Any], Any]] = []
        """The one that was used last comes first."""
        self._history = lru_cache(maxsize=MOST_CLASSES)(lambda _: _History())

    def plan(self, sizes: Any, plan: Callable[[Any, bool], Any]) -> Any:
        """For sizes that fit no class."""
        numbers: list[float] = []
        form = forms.split(sizes, numbers)
        history = self._history(form)
        if (first := history.first) is None or first == numbers:
            result = plan(sizes, False)
            history.first = numbers
            return result
        if len(self.replays) >= MOST_CLASSES:
            return plan(sizes, True)
        varied = history.varied = history.varied | {i for i, old in enumerate(first) if numbers[i] != old}

        def plan_traced(traced: Sequence[Any]) -> Any:
            """Numbers that have never changed are pinned, which keeps the record short."""
            kept = (number if i in varied else number.pin() for i, number in enumerate(traced))
            return plan(forms.joined(form, kept), True)

        replay = assemble(form, *trace(plan_traced, numbers))
        self.replays = [replay, *self.replays]
        result = replay(sizes)
        assert result is not None
        return result


def cached(plan: Callable[..., Any]) -> Callable[..., Any]:
    """For ``plan(record, keys, ..., *options, any_size)``, whose caller then leaves out ``any_size``.

    That says whether the layer has met other sizes. ``record._fields`` names the options. They come one by
    one, so that the cache tells 2 from 2.0 and 1 from True.
    """
    names = inspect.getfullargspec(plan).args
    layers = forgetful(lru_cache(maxsize=256, typed=True)(_Layer))

    @cache
    def places(record: Any, count: int) -> tuple[list[int], Callable[[Any], Any], Callable[[Any], Any]]:
        """Those of the sizes among the arguments, and what picks the sizes and the layer."""
        sized = [place for place, name in enumerate([*names, *record._fields][:count]) if name in _SIZES]
        return sized, itemgetter(*sized), itemgetter(*(place for place in range(count) if place not in sized))

    def plan_with(arguments: Sequence[Any], sized: list[int], sizes: Any, any_size: bool) -> Any:
        changed = dict(zip(sized, sizes if sized[1:] else [sizes], strict=True))
        return plan(*[changed.get(*argument) for argument in enumerate(arguments)], any_size=any_size)

    @lru_cache(maxsize=1024, typed=True)
    def find(*arguments: Any) -> Any:
        sized, pick_sizes, pick_layer = places(arguments[0], len(arguments))
        sizes, layer = pick_sizes(arguments), layers(*pick_layer(arguments))
        for replay in (replays := layer.replays):
            if (result := replay(sizes)) is not None:
                if replay is not replays[0]:
                    layer.replays = [replay, *[other for other in replays if other is not replay]]
                return result
        if "reference" in arguments:  # That device judges all the rest, so it owes nothing to tracing.
            return plan(*arguments, any_size=False)
        return layer.plan(sizes, partial(plan_with, arguments, sized))

    return forgetful(find)


def forgetful(function: Any) -> Callable[..., Any]:
    """Has `forget` clear the cache of a function."""
    _caches.append(function)
    return function  # type: ignore[no-any-return]


def forget() -> None:
    """Makes every later call plan anew, for tests and benchmarks that steer the planners."""
    for each in _caches:
        each.cache_clear()
