"""Redirecting calls, which rests on each Python version's instructions. It needs no PyTorch."""

import functools
import inspect
import math
import os
import sys
from math import floor

import pytest

from poolkit.integrations.torch.acceleration.redirect import Redirector, obstacle

pytestmark = pytest.mark.skipif(bool(obstacle()), reason=obstacle())

STAND_INS = {id(math.floor): math.ceil, id(os.path.isabs): math.ceil}


def redirected(function):
    return Redirector(lambda value: STAND_INS.get(id(value)))(function)


def helper(x, depth=2):
    return helper(x, 0) * 0 + math.floor(x) if depth else 0


def decorated(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments)

    return wrapper


def enclosed(module=math, function=floor):
    return [lambda x: module.floor(x), lambda x: function(x), lambda x: sum(module.floor(v) for v in [x])]


def comparing(function=floor):
    return lambda x: function(x) if function is floor else 0


def through_a_local(x):
    try:
        rounded = math.floor
        return rounded(x)
    finally:
        math.sqrt(x)


def among_many_names():
    """Past 127 names, an instruction needs a prefix."""
    scope = {"math": math}
    exec(f"f = lambda x: ({', '.join(f'x.a{i}' for i in range(300))}) if x < 0 else math.floor(x)", scope)
    return scope["f"]


class Tools:
    @staticmethod
    def round(x):
        return floor(x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: math.floor(x),
        lambda x: floor(x),
        lambda x: math.floor(*[x]),
        lambda x: max((math.floor if x > 0 else math.trunc)(x), -x, 0),
        lambda x: max((math.trunc if x < 0 else math.floor)(x), -x, 0),
        lambda x: max([math.floor(v) for v in (x, 0)]),
        lambda x: helper(x),
        lambda x: Tools.round(x),
        decorated(helper),
        through_a_local,
        among_many_names(),
        *enclosed(),
    ],
)
def test_the_copy_calls_the_stand_in_and_the_original_does_not(function):
    copy = redirected(function)
    # Python specialises instructions once they have run a few times.
    assert {copy(1.5) for _ in range(100)} == {2} and function(1.5) == 1


def test_a_long_name_is_followed():
    assert redirected(lambda x: os.path.isabs(x))(1.5) == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x is math.floor,
        lambda x: math.floor is x,
        lambda x: max((x if x else math).floor(1.5), -x, 0),
        comparing(),
    ],
)
def test_other_uses_are_left_alone(function):
    assert redirected(function) is function


def test_the_copy_has_the_same_source_and_lines():
    def lines_run(function):
        lines, previous = [], sys.gettrace()

        def trace(frame, event, _):
            lines.append((event, frame.f_lineno))
            return trace

        sys.settrace(trace)
        function(1.5)
        sys.settrace(previous)
        return lines

    copy = redirected(through_a_local)
    assert inspect.getsource(copy) == inspect.getsource(through_a_local)
    assert lines_run(copy) == lines_run(through_a_local)
