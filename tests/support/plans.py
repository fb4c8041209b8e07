"""Running a case as it would be planned for another GPU, or under Oclgrind."""

import re
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import pytest

import poolkit as pk
from poolkit.api import backends, size_classes
from poolkit.api.size_classes import forget
from poolkit.core import selection
from poolkit.core.tracing import forms
from poolkit.gpu import store
from poolkit.gpu.common.planning import Setting
from support import cases, needs

NVIDIA = {"family": "nvidia", "local_bytes": 48 << 10, "compute_units": 1}


def problem_of(case):
    with (
        mock.patch.object(backends, "build", side_effect=LookupError) as build,
        pytest.raises((LookupError, pk.PoolkitError)),
    ):
        case("cuda:7")
    return build.call_args.args[0] if build.called else None


def under_oclgrind(script, optimised=True):
    options = () if optimised else ("--build-options", "-cl-opt-disable -Dalways_inline=noinline")
    printed = needs.python(script, needs.program("oclgrind"), "--data-races", *options, timeout=900)
    return re.sub(r"\d+ warnings? generated.", "", printed).strip()


@contextmanager
def every_number_traced():
    """Each layer acts as if it had met other numbers in every place before."""

    def plan(self, sizes, plan, original=size_classes._Layer.plan):
        form = forms.split(sizes, numbers := [])
        self._history(form).first = [None] * len(numbers)
        return original(self, sizes, plan)

    forget()
    with mock.patch.object(size_classes._Layer, "plan", plan):
        yield
    forget()


@contextmanager
def planned_for(schedule=None, knobs=None, **traits):
    """Plans are made for a device with other traits, and take any schedule that is named."""

    def setting(own, *others):
        return Setting(replace(own, **traits), *others)

    forget()
    try:
        with (
            mock.patch("poolkit.gpu.executable.Setting", setting),
            mock.patch.object(store, "tuned_knobs", return_value=knobs or {}),
            selection.observed(schedule) as choices,
        ):
            yield choices
    finally:
        forget()


def check_with(gpu, case, knobs, schedule=None, **traits):
    """Hold a case to the reference, as planned for a device with other traits."""
    with planned_for(schedule, knobs, **traits) as choices:
        has_result = cases.check(case, gpu)
    assert not schedule or (has_result and {choice.schedule for choice in choices} == {schedule})
