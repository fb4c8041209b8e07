"""A replayed plan gives what the plan itself would, or says that it does not apply."""

import math
import operator
import random
from dataclasses import dataclass

import numpy as np
import pytest

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.sizes import float32, gcd, least, most, where
from poolkit.core.tracing.replay import deferred, pinned, replayed, trace

STEPS = [
    *(
        getattr(operator, name)
        for name in ("add", "sub", "mul", "and_", "or_", "xor", "lt", "ge", "eq", "ne")
    ),
    *(least, most, min, max, gcd),
    lambda a, b: a // most(b, 1),
    lambda a, b: a % (abs(b) + 1),
    lambda a, b: a // b if b else -a,
    lambda a, b: ceil_div(a, 3) << (b & 3),
    lambda a, b: floor_power_of_two(a) >> (b & 1),
    lambda a, b: where(a <= b, a + 1, b),
    lambda a, b: b if a > 2 else a,
    lambda a, b: math.floor(a / 4 + b * 0.5),
    lambda a, b: (5, 6)[a & 1],
]


@pytest.mark.parametrize("seed", range(4))
def test_drawn_programs_replay_exactly_or_not_at_all(seed):
    rng, hits, misses = random.Random(seed), 0, 0
    for _ in range(150):
        program = [(rng.choice(STEPS), rng.randrange(n), rng.randrange(n)) for n in range(6, 18)]

        def plan(inputs, program=program):
            numbers = [0, 1, 3, *inputs]
            for step, a, b in program:
                numbers.append(step(numbers[a], numbers[b]))
            return tuple(numbers)

        examples = [[rng.randint(-4, 7) for _ in range(3)] for _ in range(20)]
        replay = trace(plan, examples[0])
        assert replay(examples[0]) is not None
        for inputs in examples:
            found = replay(inputs)
            assert found in (None, plan(inputs))
            hits, misses = hits + (found is not None), misses + (found is None)
    assert min(hits, misses) > 500


def test_only_a_branch_narrows_the_class():
    assert trace(lambda n: least(*n), [2, 9])([9, 2]) == 2
    assert trace(lambda n: min(n), [2, 9])([3, 8]) == 3
    assert trace(lambda n: min(n), [2, 9])([9, 2]) is None


@pytest.mark.parametrize(
    "use", [int, float, hash, str, "{:3}".format, math.sqrt, np.square, lambda n: len(range(n))]
)
def test_any_other_use_demands_the_same_value(use):
    replay = trace(lambda n: (use(n[0]), n[1] * 2), [4, 5])
    assert (replay([4, 6]), replay([5, 6])) == ((use(4), 12), None)


def test_floats_and_types():
    replay = trace(lambda n: (float32(n[0] / n[1]), isinstance(n[0], float), isinstance(n[1], int)), [0.5, 4])
    assert replay([1.0, 3]) == (float(np.float32(1) / np.float32(3)), True, True)


@dataclass(frozen=True)
class Box:
    sides: tuple


def test_replayed_calls_get_each_size_and_whole_values_on_request():
    @replayed
    def bind(area, box, fixed):
        return area, box(), fixed

    def plan(sides):
        return bind(sides[0] * sides[1], deferred(Box((sides[0] + 1, 2))), pinned(Box((sides[2],))))

    assert trace(plan, [2, 3, 4])([5, 6, 4]) == plan([5, 6, 4]) == (30, Box((6, 2)), Box((4,)))
    assert trace(plan, [2, 3, 4])([2, 3, 5]) is None


def test_a_number_that_outlives_its_plan_is_never_used():
    kept = []
    trace(lambda numbers: kept.extend(numbers), [3])
    with pytest.raises(AssertionError, match="kept after"):
        kept[0] + 1
