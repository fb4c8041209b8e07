"""The quick maximum, and the exact one behind it."""

from unittest import mock

import numpy as np
import pytest

from poolkit.core.window import whole
from poolkit.cpu.codegen.target import host_target
from poolkit.cpu.pooling import choose
from poolkit.cpu.pooling.shared import retrying
from poolkit.cpu.runtime import job, pool
from support import cases
from support.plans import problem_of

pytestmark = pytest.mark.skipif(host_target().name == "neon", reason="NEON's maximum is exact")


def plans_of(x):
    problem = problem_of(cases.Case("max_pool2d", [x], (2,)))
    return choose.plans(problem, whole(problem.dst), host_target())


@pytest.mark.parametrize("threads", [1, 2])
def test_trials_grow_rare_among_dense_nans_and_return_without_them(threads):
    clean = np.random.default_rng(0).random((64, 200, 200), np.float32)
    holed, out = np.where(clean < 0.1, np.nan, clean), np.empty((64, 100, 100), np.float32)
    plan = plans_of(clean)[-1]
    both = job.job_for(plan)

    def trials_in_period_after(x):
        with mock.patch.object(job, "get_num_threads", return_value=threads):
            both((x, out))
        np.testing.assert_array_equal(out, x.reshape(64, 100, 2, 100, 2).max((2, 4)))
        words = np.frombuffer(both.args[1], np.int64)[len(pool.HEADER) :]
        parameters = dict(zip(job.compiled_for(plan).parameters, words, strict=True))
        return parameters["period"] // parameters["trial"]

    assert trials_in_period_after(holed) > 1
    assert trials_in_period_after(clean) == 1


def test_a_long_job_is_never_done_twice():
    huge = np.broadcast_to(np.float32(0), (1, 1, 30000, 30000))
    (plan,) = plans_of(huge)
    assert isinstance(plan.variant, retrying.Retrying)
