"""Threads, forks, signals, shutdown and hostile surroundings. Each script runs in a process of its own."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import poolkit as pk
from poolkit.cpu.runtime import threads
from support import needs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses fork and /proc")

LARGE = """
import os, time, threading
pk.set_num_threads(4)
x = np.random.default_rng(0).standard_normal((16, 300, 300), np.float32)
expected = x.reshape(16, 150, 2, 150, 2).max(axis=(2, 4))
def right(*_):
    return np.array_equal(pk.max_pool2d(x, 2), expected)
"""


def test_first_calls_from_many_threads():
    script = """
from concurrent.futures import ThreadPoolExecutor
def work(k):
    y = pk.avg_pool2d(x[:2], 2 + k % 3)
    return np.allclose(y, pk.avg_pool2d(x[:2], 2 + k % 3, device="reference"), atol=1e-6) and right()
print(all(ThreadPoolExecutor(8).map(work, range(200))))
"""
    assert needs.python(LARGE + script) == "True"


def test_every_item_runs_under_contention(set_threads):
    x = np.random.default_rng(0).integers(0, 255, (40, 200, 200), np.uint8)

    def work(turn):
        set_threads(1 + turn % 7)
        return np.array_equal(pk.max_pool2d(x, 1, out=np.full_like(x, 255)), x)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(600)))


def test_the_gil_is_released():
    script = """
import sys
huge, ticks = np.ones((64, 1000, 1000), np.float32), []
pk.avg_pool2d(huge, 31, 1)
sys.setswitchinterval(1000)
thread = threading.Thread(target=lambda: (pk.avg_pool2d(huge, 31, 1), ticks.append("kernel")))
thread.start()
ticks.append("python")
thread.join()
print(ticks)
"""
    assert needs.python(LARGE + script) == "['python', 'kernel']"


def test_fork_during_calls_and_compilations_of_another_thread():
    script = """
import warnings
warnings.simplefilter("ignore")
def churn():
    for k in range(3, 10**6):
        right(), pk.max_pool2d(x[0], 2 + k % 40, 1 + k // 40)
(other := threading.Thread(target=churn, daemon=True)).start()
for turn in range(12):
    time.sleep(0.02)
    if not (child := os.fork()):
        fresh = np.array_equal(*(pk.min_pool2d(x[0], 3 + turn, device=d) for d in ("cpu", "reference")))
        os._exit(0 if right() and fresh else 1)
    assert os.waitpid(child, 0)[1] == 0
print(other.is_alive())
"""
    assert needs.python(LARGE + script, POOLKIT_CACHE="off") == "True"


def test_fork_while_another_thread_plans_new_shapes():
    script = """
import itertools, signal, sys, warnings
warnings.simplefilter("ignore")
sys.setswitchinterval(1e-5)
def churn():
    for height, width in itertools.cycle(itertools.product(range(200, 300), repeat=2)):
        pk.max_pool2d(x[0, :height, :width], 2)
(other := threading.Thread(target=churn, daemon=True)).start()
pk.max_pool2d(x[:1], 2)
for turn in range(150):
    time.sleep(0.002)
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(0 if np.array_equal(pk.max_pool2d(x[1], 2), expected[1]) else 1)
    assert os.waitpid(child, 0)[1] == 0
print(other.is_alive())
"""
    assert needs.python(LARGE + script, POOLKIT_CACHE="off") == "True"


def test_spawn():
    script = """
import multiprocessing
with multiprocessing.get_context("spawn").Pool(2) as pool:
    print(right() and np.array_equal(pool.apply(pk.max_pool2d, (x, 2)), expected))
"""
    assert needs.python(LARGE + script) == "True"


def test_exit_while_daemon_threads_are_in_kernels():
    script = """
for _ in range(3):
    threading.Thread(target=lambda: all(iter(right, False)), daemon=True).start()
time.sleep(0.5)
print("done")
"""
    assert needs.python(LARGE + script) == "done"


def test_a_kernel_dropped_from_the_caches_while_it_runs():
    script = """
import gc
from concurrent.futures import ThreadPoolExecutor
from poolkit.cpu.runtime.job import compile_variant
from poolkit.api.size_classes import forget
ones = np.ones((40, 900, 900), np.float32)
outcome = ThreadPoolExecutor(1).submit(lambda: all((pk.avg_pool2d(ones, 31, 1) == 1).all() for _ in range(8)))
while not outcome.done():
    compile_variant.cache_clear(), forget(), gc.collect()
print(outcome.result())
"""
    assert needs.python(LARGE + script) == "True"


def test_an_idle_pool_burns_no_cpu():
    script = """
def seconds_of_workers():
    files = [open(f"/proc/self/task/{task}/stat").read().rpartition(")")[2].split() for task in workers]
    return [int(fields[11]) + int(fields[12]) for fields in files], {fields[0] for fields in files}
before = set(os.listdir("/proc/self/task"))
right(), time.sleep(0.3)  # The thread that compiled ends.
workers = set(os.listdir("/proc/self/task")) - before
while seconds_of_workers()[1] != {"S"}:
    time.sleep(0.05)
asleep = seconds_of_workers()
time.sleep(0.3)
print(len(workers), seconds_of_workers() == asleep)
"""
    assert needs.python(LARGE + script) == "3 True"


def test_small_jobs_stay_on_the_caller():
    script = """
before = os.listdir("/proc/self/task")
pk.max_pool2d(x[:, :8, :8], 2), time.sleep(0.3)  # The thread that compiled ends.
print(os.listdir("/proc/self/task") == before)
"""
    assert needs.python(LARGE + script) == "True"


def test_thread_counts_from_outside():
    assert needs.python("print(pk.get_num_threads())", POOLKIT_NUM_THREADS="5") == "5"
    pinned = (
        f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}]); print(pk.get_num_threads())"
    )
    assert needs.python(pinned, POOLKIT_NUM_THREADS="") == "1"


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({"cpu.max": "350000 100000"}, 3),
        ({"cpu.max": "max 100000", "a/cpu.max": "50000 100000", "a/b/cpu.max": "800000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, threads.MAX_THREADS),
    ],
)
def test_container_quotas(tmp_path, files, quota):
    for name, text in {
        "proc/self/cgroup": "0::/a/b",
        **{f"sys/fs/cgroup/{k}": v for k, v in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert threads._quota(tmp_path) == quota


def test_the_floating_point_mode_is_ignored_and_left_as_found():
    script = """
import ctypes, platform
libm, downward = ctypes.CDLL("libm.so.6"), 0x400 if platform.machine() == "x86_64" else 0x800000
nearest = pk.avg_pool2d(x, 3)
libm.fesetround(downward), libm.feclearexcept(0x3F)
y = pk.avg_pool2d(x, 3)
state = libm.fegetround() == downward
libm.fesetround(0)
print(state, np.array_equal(y, nearest))
"""
    assert needs.python(LARGE + script) == "True True"


@pytest.mark.heavy
@pytest.mark.parametrize("numba_first", [False, True])
def test_beside_numba(numba_first):
    needs.module("numba")
    steps = ["assert right()", "import numba; assert numba.njit(lambda a: a.sum())(np.ones(5)) == 5"]
    script = "\n".join(
        [*steps[:: -1 if numba_first else 1], "print(pk.avg_pool2d(np.ones((9, 9)), 3).sum())"]
    )
    assert needs.python(LARGE + script) == "9.0"


def test_a_home_folder_that_cannot_be_written(compiled):
    """No folder can be made under /proc, even by root."""
    home = dict.fromkeys(("HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"), "/proc/none")
    script = f"print(pk.max_pool2d(np.ones((4, 4), 'f'), 2, device='{compiled}').sum())"
    cache = {"POCL_CACHE_DIR": os.environ["POOLKIT_TUNING_FILE"] + ".pocl"}  # PoCL itself cannot do without.
    printed = needs.python(script, POOLKIT_TUNING_FILE="", POOLKIT_CACHE="", **home, **cache)
    assert "4.0" in printed.splitlines()  # A driver may add complaints of its own.


def test_a_broken_opencl_driver(tmp_path):
    needs.module("pyopencl")
    (tmp_path / "broken.so").write_text("not a library")
    (tmp_path / "broken.icd").write_text(str(tmp_path / "broken.so"))
    script = """
print(right())
try:
    pk.max_pool2d(x, 2, device="opencl")
except pk.DeviceError:
    print(pk.devices()[0].name)
"""
    assert needs.python(LARGE + script, OCL_ICD_VENDORS=str(tmp_path)).split() == ["True", "cpu"]


def test_limits_are_refused_quickly_within_little_memory():
    script = """
import resource
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
pk.set_num_threads(1)
x, refused = np.ones((1, 1, 8, 8), np.float32), 0
pk.max_pool2d(x, 2)
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + (1 << 30),) * 2)
for call in (
    lambda: pk.max_pool2d(x, 2**40),
    lambda: pk.max_pool2d(x, 2**24, 1, 2**23),
    lambda: pk.avg_pool2d(x, 3, dilation=2**24, padding=2**24 - 1),
    lambda: pk.avg_pool2d(x, 40000, 1, 39999),
    lambda: pk.adaptive_avg_pool2d(x, 2**20),
    lambda: pk.max_unpool2d(x, x.astype(np.int64), 2, 2**24),
    lambda: pk.roi_align(x, [[0, 0, 0, 1, 1]], 2, sampling_ratio=10**9),
    lambda: pk.max_pool2d(np.broadcast_to(x[0, 0, 0, 0], (80, 8192, 8192)), 2,
                          return_indices=True, convention="acl"),
):
    try:
        call()
    except pk.PoolkitError:
        refused += 1
print(refused, pk.avg_pool2d(x, 40001, 1, 20000, count_include_pad=False).sum())
"""
    assert needs.python(script) == "8 64.0"


def test_compiling_gives_its_memory_back():
    script = """
import ctypes, gc
from poolkit.cpu.runtime.job import compile_variant
libc = ctypes.CDLL(None)
libc.mallinfo2.restype = type("Info", (ctypes.Structure,), {"_fields_": [("words", ctypes.c_size_t * 10)]})
def used_after(kernels):
    for _ in range(kernels):
        pk.Pool2dKernel.configure(pk.TensorInfo((4, 64, 64), "float32"), None, pk.PoolingInfo("max", 2))
        compile_variant.cache_clear(), gc.collect()
    return libc.mallinfo2().words[7]
print(-used_after(3) + used_after(20))
"""
    assert int(needs.python(script, POOLKIT_CACHE="off")) < 20 * 10_000
