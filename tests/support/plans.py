"""Running a case as it would be planned for another GPU, or under Oclgrind."""

import re
from dataclasses import replace
from unittest import mock

import pytest

import poolkit as pk
from poolkit.api import backends
from poolkit.api.prepare import forget
from poolkit.gpu import store
from poolkit.gpu.runtime import open_device
from support import cases, needs


def problem_of(case):
    with (
        mock.patch.object(backends, "build", side_effect=LookupError) as build,
        pytest.raises((LookupError, pk.PoolkitError)),
    ):
        case("cuda:7")
    return build.call_args.args[0] if build.called else None


def under_oclgrind(script):
    printed = needs.python(script, needs.program("oclgrind"), "--data-races", timeout=900)
    return re.sub(r"\d+ warnings? generated.", "", printed).strip()


def check_with(gpu, case, knobs, **traits):
    """Hold a case to the reference, as planned for a device with other traits."""
    device = open_device(gpu)
    forget()
    with (
        mock.patch.object(device, "traits", replace(device.traits, **traits)),
        mock.patch.object(store, "tuned_knobs", return_value=knobs),
    ):
        cases.check(case, gpu)
    forget()
