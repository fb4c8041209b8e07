"""The tuner and its file."""

import json
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import poolkit as pk
from poolkit.core.window import whole
from poolkit.gpu import store, tuner
from poolkit.gpu.common.planning import Setting
from poolkit.gpu.pooling.choose import PLANNER
from poolkit.gpu.runtime import open_device
from poolkit.gpu.runtime.device import Traits
from poolkit.ops.edges import polar
from support import cases, needs
from support.plans import problem_of

FORMAT_1 = needs.TESTS / "data" / "tuning_format_1.json"


def test_a_file_of_format_1_still_applies(tuning_file):
    tuning_file.parent.mkdir()
    shutil.copy(FORMAT_1, tuning_file)
    src = pk.TensorInfo((128, 112, 112, 64), "float16", "NHWC")
    config_id = pk.Pool2dKernel.configure(
        src, None, pk.PoolingInfo("max", 3, 2, 1), device="reference"
    ).config_id
    wanted = {"packet_bytes": 4, "rows": 4, "work_group": 32}
    assert store.tuned_knobs("cuda NVIDIA H100 80GB HBM3", config_id) == wanted
    store.save(tuning_file, "another", "layer", {"rows": 1})
    assert store.tuned_knobs("cuda NVIDIA H100 80GB HBM3", config_id) == wanted


@pytest.mark.parametrize(
    ("knobs", "schedule"),
    [
        ({"passes": 0, "rows": 4, "staged": 1}, "tile_passes"),
        ({"separable": 1}, "running"),
        ({"passes": 1}, "tile_passes"),
        ({"passes": 0}, "in_registers"),
        ({"schedule": 0}, "in_registers"),
        ({"schedule": 1}, "tile_passes"),
        ({"passes": 0, "schedule": 2}, "cooperative"),
        ({"schedule": 3}, "running"),
    ],
)
def test_stored_knobs_name_their_schedules(knobs, schedule):
    problem = problem_of(cases.Case("max_pool2d", [np.ones((4, 30, 30), np.float32)], (9, 1)))
    setting = Setting(Traits("H100", "nvidia", 1024, 48 << 10, 132, {}), knobs, (16, 16))
    assert PLANNER.steps(problem, whole(problem.dst), setting)[0].name.endswith(schedule)


def test_later_kernels_pick_up_a_stored_winner(gpu, tuning_file):
    src, info = pk.TensorInfo((3, 30, 30), "float32"), pk.PoolingInfo("max", 2)
    config_id = pk.Pool2dKernel.configure(src, None, info, device=gpu).config_id
    store.save(tuning_file, open_device(gpu).traits.name, config_id, {"work_group": 24})
    assert "#define WORK_GROUP 24\n" in pk.Pool2dKernel.configure(src, None, info, device=gpu).source()


def test_the_tuner_refuses_wrong_output(gpu):
    g = np.arange(64, dtype=np.int16)
    tensor = pk.TensorInfo(g.shape, g.dtype)
    problem = polar.resolve(tensor, tensor, None, None, pk.MagnitudePhaseInfo("l1", outputs="magnitude"))
    outcome = tuner.tune(problem, open_device(gpu), [g, g], [2 * g])
    assert outcome.seconds <= outcome.default_seconds and not outcome.rejected
    with pytest.raises(pk.DeviceError, match="wrong output for every candidate"):
        tuner.tune(problem, open_device(gpu), [g, g], [2 * g + (g == 63)])


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "damaged"),
        (FORMAT_1.read_bytes()[:90], "damaged"),
        (b'{"format": 1, "devices": {"a": {"b": {"rows": "4"}}}}', "damaged"),
        (b"[" * 100_000, "damaged"),
        (b'{"format": 2, "winners": []}', "newer"),
    ],
    ids=["empty", "truncated", "mistyped", "nested", "newer"],
)
def test_a_damaged_or_newer_file_warns_and_is_never_overwritten(tuning_file, content, reason):
    tuning_file.parent.mkdir()
    tuning_file.write_bytes(content)
    with pytest.warns(RuntimeWarning, match=f"{reason}.*using the defaults"):
        assert store.tuned_knobs("a", "b") == {}
    with pytest.raises(ValueError, match=reason):
        store.save(tuning_file, "a", "b", {"rows": 1})
    assert tuning_file.read_bytes() == content


def test_fuzzed_files_give_integer_knobs_or_none(tmp_path, monkeypatch):
    rng, original = np.random.default_rng(0), FORMAT_1.read_bytes()
    ((device, layers),) = json.loads(original)["devices"].items()
    warnings.simplefilter("ignore")
    for turn in range(300):
        start, path = rng.integers(len(original)), tmp_path / f"{turn}.json"
        splice = [b"", b"null", b"[]", b"1e999", b"-", b"\xff", b"true", b"9" * 5000][turn % 8]
        path.write_bytes(original[:start] + splice + original[start + rng.integers(6) :])
        monkeypatch.setenv("POOLKIT_TUNING_FILE", str(path))
        assert all(type(value) is int for value in store.tuned_knobs(device, *layers).values())


def test_processes_that_write_at_once_lose_nothing(tuning_file):
    script = """
from poolkit.gpu import store
for layer in range(25):
    store.save(store.default_path(), "{}", str(layer), dict(rows=layer))
"""
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(needs.python, map(script.format, "abc")))
    assert [len(layers) for layers in store.read(tuning_file)["devices"].values()] == [25, 25, 25]
