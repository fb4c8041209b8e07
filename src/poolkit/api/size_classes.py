"""A layer's plans, each of which serves a whole class of sizes.

A call is split into its **form**, which names the layer, and its **numbers**: shapes, strides and scales.
The first numbers that a layer meets are planned as they are. For later ones the planning is traced, and the
record then stands in for validation and planning at every size that passes its guards.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, Generic, TypeVar

from poolkit.core import checks
from poolkit.core.quantization import Quantization
from poolkit.core.tracing.replay import trace

T = TypeVar("T")

#: Sizes that fit none of a layer's classes are planned one by one once it has so many.
MOST_CLASSES = 64
#: The fields of requests that a program may change from call to call. ``forward`` is a request itself.
_SIZED = ("shape", "output_size", "spatial_scale", "quant", "out_quant", "forward")

# In a form, these stand where numbers were taken out.
_INTEGER, _REAL, _QUANTIZATION, _SEQUENCE, _REQUEST = (object() for _ in range(5))


class SizeClasses(Generic[T]):
    """Threads may share it. At worst, two of them trace the same class."""

    def __init__(self) -> None:
        self.replays: list[Callable[[Sequence[float]], T | None]] = []
        self._first: Sequence[float] | None = None
        self._varied: set[int] = set()

    def replay(self, numbers: Sequence[float]) -> T | None:
        for place, replay in enumerate(replays := self.replays):
            if (result := replay(numbers)) is not None:
                if place:
                    self.replays = [replay, *replays[:place], *replays[place + 1 :]]
                return result
        return None

    def plan(self, numbers: Sequence[float], plan: Callable[[Sequence[float], bool], T]) -> T:
        """For numbers that fit no class. ``plan`` is also told whether the layer has met other sizes."""
        if self._first is None or self._first == numbers:
            result = plan(numbers, False)
            self._first = numbers
            return result
        if len(self.replays) >= MOST_CLASSES:
            return plan(numbers, True)
        self._varied = varied = self._varied | {i for i, old in enumerate(self._first) if numbers[i] != old}

        def plan_traced(traced: Sequence[Any]) -> T:
            """Numbers that have never changed are pinned, which keeps the record short."""
            return plan([number if i in varied else number.pin() for i, number in enumerate(traced)], True)

        replay = trace(plan_traced, numbers)
        self.replays = [replay, *self.replays]
        found = replay(numbers)
        assert found is not None
        return found


def split_keys(keys: Sequence[Any], numbers: list[float]) -> tuple[Any, ...]:
    """The form of some arrays' keys. Their numbers are appended."""
    forms = []
    for key in keys:
        numbers += key[0]
        numbers += key[2]
        forms.append((len(key[0]), key[1], key[3:]))
    return tuple(forms)


def joined_keys(forms: Sequence[Any], numbers: Iterator[float]) -> list[Any]:
    def take(count: int) -> tuple[float, ...]:
        return tuple(next(numbers) for _ in range(count))

    return [(take(rank), dtype, take(rank), *rest) for rank, dtype, rest in forms]


def split_fields(record: Any, fields: Sequence[Any], numbers: list[float]) -> list[Any]:
    """The form of a request's fields. Their numbers are appended."""
    forms = [*fields]
    for place in _sized_places(record, len(forms)):
        if forms[place] is not None:
            forms[place] = _split(forms[place], numbers)
    return forms


def joined_request(record: Any, forms: Sequence[Any], numbers: Iterator[float]) -> Any:
    sized = _sized_places(record, len(forms))
    return record(*[_joined(form, numbers) if i in sized else form for i, form in enumerate(forms)])


@cache
def _sized_places(record: Any, count: int) -> list[int]:
    return [place for place, name in enumerate(record._fields[:count]) if name in _SIZED]


def _split(value: Any, numbers: list[float]) -> Any:
    kind = type(value)
    if kind is int or kind is float:
        numbers.append(value)
        return _INTEGER if kind is int else _REAL
    if kind is Quantization:
        numbers += value.scale, value.zero_point
        return _QUANTIZATION
    if hasattr(kind, "_fields"):
        return _REQUEST, kind, *split_fields(kind, value, numbers)
    if isinstance(value, tuple):
        return _SEQUENCE, *[_split(item, numbers) for item in value]
    return value


def _joined(form: Any, numbers: Iterator[float]) -> Any:
    if form is _INTEGER or form is _REAL:
        return next(numbers)
    if form is _QUANTIZATION:
        quant = object.__new__(Quantization)  # It was checked when the caller made it.
        checks.normalise(quant, scale=next(numbers), zero_point=next(numbers))
        return quant
    if not isinstance(form, tuple):
        return form
    if form[0] is _REQUEST:
        return joined_request(form[1], form[2:], numbers)
    return tuple(_joined(item, numbers) for item in form[1:])
