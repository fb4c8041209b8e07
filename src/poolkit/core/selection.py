"""The choice of a schedule, for every back end.

A schedule says which jobs it supports, and counts the work that it would do on one in named terms. A table
of costs gives the nanoseconds for one of each term, and the schedule with the lowest total wins. The tables
are data: ``tools/fit_costs.py`` writes them from the timings that a benchmark takes under `observed`.
"""

import json
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from poolkit.core.sizes import least, where

Task = TypeVar("Task")
Result = TypeVar("Result")

Terms: TypeAlias = Mapping[str, float]


@dataclass(frozen=True)
class Schedule(Generic[Task, Result]):
    name: str
    supports: Callable[[Task], bool]
    """Whether it gives the right result in bounded time and memory. Speed is a matter for the terms."""
    terms: Callable[[Task], Terms]
    """How much it does of each kind of work. The names are the same for every task."""
    plan: Callable[[Task], Result]


class Choice(NamedTuple):
    """What a selector did."""

    selector: str
    schedule: str
    terms: dict[str, Terms]
    """Of each schedule that supports the task."""


class Unsupported(Exception):
    """A forced schedule does not support the task."""


_observer: ContextVar[tuple[str | None, list[Choice]] | None] = ContextVar("observer", default=None)


@contextmanager
def observed(force: str | None = None) -> Iterator[list[Choice]]:
    """List the choices that this thread makes. A selector that has a schedule named ``force`` takes it.

    This reaches only the plans that are made meanwhile, and not those that a cache already holds.
    """
    choices: list[Choice] = []
    token = _observer.set((force, choices))
    try:
        yield choices
    finally:
        _observer.reset(token)


@dataclass(frozen=True)
class Selector(Generic[Task, Result]):
    name: str
    package: str
    """The package whose folder ``costs`` holds a table for each kind of device."""
    schedules: tuple[Schedule[Task, Result], ...]
    """At least one must support any task. Of two that cost the same, the earlier wins."""

    def plan(self, task: Task, table: str, preferred: str | None = None) -> Result:
        """``preferred`` is a tuned choice. It may come from a file, so it counts only if it is supported."""
        forced, choices = _observer.get() or (None, None)
        # The others are not asked, since their questions would split the classes of a traced plan.
        candidates = [schedule for schedule in self.schedules if schedule.name == forced] or self.schedules
        supported = {schedule.name: schedule for schedule in candidates if schedule.supports(task)}
        if not supported:
            raise Unsupported(f"{self.name} cannot use {forced} for this task")
        chosen = supported.get(preferred or "") or self._cheapest(list(supported.values()), task, table)
        if choices is not None:
            terms = {name: schedule.terms(task) for name, schedule in supported.items()}
            choices.append(Choice(self.name, chosen.name, terms))
        return chosen.plan(task)

    def choose(self, task: Task, table: str) -> str:
        """The name of the cheapest schedule that supports a task."""
        supported = [schedule for schedule in self.schedules if schedule.supports(task)]
        return self._cheapest(supported, task, table).name

    def _cheapest(
        self, schedules: list[Schedule[Task, Result]], task: Task, table: str
    ) -> Schedule[Task, Result]:
        """Only the winner's number is branched on, so all sizes with one winner are of one class."""
        if len(schedules) == 1:
            return schedules[0]
        prices = _table(self.package, table)[self.name]
        costs = [cost(schedule.terms(task), prices[schedule.name]) for schedule in schedules]
        winner = 0
        lowest = costs[0]
        for number, other in enumerate(costs[1:], start=1):
            winner = where(other < lowest, number, winner)
            lowest = least(lowest, other)
        return schedules[winner]


def cost(terms: Terms, prices: Terms) -> float:
    """In nanoseconds. A term without a price is free, and adds no arithmetic to a trace."""
    return sum(amount * prices[name] for name, amount in terms.items() if prices.get(name))


@cache
def _table(package: str, name: str) -> Any:
    return json.loads(pkgutil.get_data(package, f"costs/{name}.json") or b"")
