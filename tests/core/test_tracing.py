"""A replayed plan gives what the plan itself would, or says that it does not apply."""

import gc
import math
import operator
import random
import sys
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pytest

from poolkit.core.integers import ceil_div, floor_power_of_two
from poolkit.core.sizes import float32, gcd, least, most, where
from poolkit.core.tracing import forms, replay
from poolkit.core.tracing.replay import bound, deferred, packed, pinned, replayed
from poolkit.cpu.runtime.replay.assembler import assemble


def trace(plan, example):
    """Lists stand for tuples."""
    form = forms.split(tuple(example), numbers := [])
    program = assemble(form, *replay.trace(lambda traced: plan(forms.joined(form, iter(traced))), numbers))
    return lambda given: program(tuple(given))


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
    lambda a, b: math.floor(most(a * 0.25, b * 1.0)),
    lambda a, b: a * 1.0 < b,
    lambda a, b: (5, 6)[a & 1],
]


#: Around them, 64 bits or a double's 53 no longer give Python's answers.
LARGE = [0, 1, 2, -3, 2**31, -(2**32), 2**53 + 1, 2**62, 2**63 - 1, -(2**63), 2**64]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("pool", [range(-4, 8), LARGE])
def test_drawn_programs_replay_exactly_or_not_at_all(seed, pool):
    rng, hits, misses = random.Random(seed), 0, 0
    for _ in range(150):
        steps = [(rng.choice(STEPS), rng.randrange(n), rng.randrange(n)) for n in range(6, 18)]

        def plan(inputs, steps=steps):
            numbers = [0, 1, 3, *inputs]
            for step, a, b in steps:
                numbers.append(step(numbers[a], numbers[b]))
            return tuple(numbers)

        examples = [[rng.choice(pool) for _ in range(3)] for _ in range(20)]
        program = trace(plan, examples[0])
        assert program(examples[0]) is not None
        for inputs in examples:
            found = program(inputs)
            assert found in (None, plan(inputs))
            hits, misses = hits + (found is not None), misses + (found is None)
    assert min(hits, misses) > 300


def test_only_a_branch_narrows_the_class():
    assert trace(lambda n: least(*n), [2, 9])([9, 2]) == 2
    assert trace(lambda n: min(n), [2, 9])([3, 8]) == 3
    assert trace(lambda n: min(n), [2, 9])([9, 2]) is None


@pytest.mark.parametrize(
    "use", [int, float, hash, str, "{:3}".format, math.sqrt, np.square, lambda n: len(range(n))]
)
def test_any_other_use_demands_the_same_value(use):
    program = trace(lambda n: (use(n[0]), n[1] * 2), [4, 5])
    assert (program([4, 6]), program([5, 6])) == ((use(4), 12), None)


def test_floats_and_types():
    program = trace(
        lambda n: (float32(n[0] / n[1]), isinstance(n[0], float), isinstance(n[1], int)), [0.5, 4]
    )
    assert program([1.0, 3]) == (float(np.float32(1) / np.float32(3)), True, True)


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


def test_a_value_of_another_form_is_refused():
    program = trace(lambda given: given[0] + given[1].sides[0], [1, Box((2, "a"))])
    assert program([3, Box((4, "a"))]) == 7 and trace(len, [np.int64(5)])([np.int64(5)]) == 1
    for other in (
        [3.0, Box((4, "a"))],
        [True, Box((4, "a"))],
        [3, Box((4, "b"))],
        [3, Box((4,))],
        [3, None],
        [3],
    ):
        assert program(other) is None


@pytest.mark.parametrize("example", [(1, 0.5), (2**63 + 1, 0.5)])
def test_packed_numbers_have_the_bytes_of_struct(example):
    def plan(given):
        return packed(
            [("q", given[0]), ("3s", b"ab"), ("f", given[1]), ("i", given[0] % 9 - 20), ("d", given[1])]
        )

    other = example[0] + 5, 0.1
    assert trace(plan, example)(other) == plan(other)


def test_a_replay_leaks_nothing_however_it_ends():
    def plan(given):
        quotient = replayed(operator.floordiv)(given[1] * 7, given[0])
        return bound(max, token, quotient, given[1] * 1.5) if given[1] > 0 else None

    def counts():
        for n in range(1000, 2000):
            assert program([1, n]).args == (token, 7 * n, 1.5 * n) and program([1, -n]) is None
            with suppress(ZeroDivisionError):
                assert not program([0, n])
        gc.collect()
        return sys.getallocatedblocks(), sys.getrefcount(token)

    token = object()
    program = trace(plan, [1, 1000])
    (blocks, references), later = counts(), counts()
    assert later[0] - blocks < 500 and later[1] == references


def test_a_number_that_outlives_its_plan_is_never_used():
    kept = []
    trace(lambda numbers: kept.extend(numbers), [3])
    with pytest.raises(AssertionError, match="kept after"):
        kept[0] + 1
