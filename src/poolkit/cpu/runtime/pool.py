"""A pool of native threads that share out a kernel's work items.

Handing work to a Python thread takes longer than most kernels run, so the workers are generated code.
They have no Python state. They start, sleep and wake through CPython's portable ``PyThread_*`` functions,
none of which needs the GIL.

One job is open at a time; a caller that finds the pool busy does its job alone. Each thread starts on its
own share of the items, which keeps caches warm from call to call, and then takes from the others' shares.
The caller works too, and never waits for a worker that has not started.

An array library's OpenMP threads spin for milliseconds after each of its operators, and workers of ours
would compete with them for the cores. So a job on such arrays borrows those threads instead.
"""

import os
import threading
from functools import cache

from poolkit.core.arrays.kind import OpenMp
from poolkit.cpu.codegen.builder import Builder, KernelBuilder, Pointer
from poolkit.cpu.codegen.target import host_target
from poolkit.cpu.codegen.values import I64, Value
from poolkit.cpu.runtime import native
from poolkit.cpu.runtime.native import WORD, c_call
from poolkit.cpu.runtime.threads import MAX_THREADS

#: The words that describe a job, which come before the kernel's own parameters.
HEADER = ("function", "first", "last", "chunk", "scratch_bytes")

# Offsets into the pool's memory. Words that different threads write lie 128 bytes apart.
_BUSY = 0  # Set by the caller that owns the pool.
_SERIAL = 8  # Counts jobs; the owner's alone.
_THREAD_NUMBER = 16  # While OpenMP threads are borrowed: omp_get_thread_num, and how many of them work.
_TICKET = 128  # serial << 16 | threads while a job is open, else 0. Publishes _JOB.
_JOB = 136  # The job's header, scratch and arrays.
_ACTIVE = 256  # Workers that may be reading _JOB. The owner leaves only at 0.
_STATUS = 264
_NAP = 384  # A lock that is always held: waiting for it is a portable sleep.
_SLOTS, _SLOT = 512, 256
_NEXT, _END = 0, 8  # In a slot: what is left of the thread's share.
_ASLEEP, _LOCK = 128, 136  # Whoever clears _ASLEEP from outside must release _LOCK.

_SPINS = 2000  # About 50 to 100 microseconds: enough to bridge the Python between two calls.
_NAP_MICROSECONDS = 20


def _slot(pool: Pointer, thread: Value) -> Pointer:
    return pool + (thread * _SLOT + _SLOTS)


def header(b: Builder, job: Value) -> list[Value]:
    return [(b.pointer(job) + 8 * i).load(I64) for i in range(len(HEADER))]


def _wake(b: Builder, pool: Pointer, thread: Value, threads: Value) -> None:
    """Waking is a system call, so it spreads down a binary tree."""
    for child in b.range(thread * 2 + 1, (thread * 2 + 3).min(threads)):
        slot = _slot(pool, child)
        with b.when((slot + _ASLEEP).atomic_load().ne(0)), b.when((slot + _ASLEEP).atomic("xchg", 0).ne(0)):
            native.call(b, "PyThread_release_lock", (slot + _LOCK).load(I64))


def _work(b: Builder, pool: Pointer, thread: Value, threads: Value) -> None:
    job, scratch, *arrays = ((pool + _JOB + 8 * i).load(I64) for i in range(2 + KernelBuilder.ARRAYS))
    function, _, _, chunk, scratch_bytes = header(b, job)
    for turn in b.range(thread, thread + threads):
        slot = _slot(pool, (turn < threads).select(turn, turn - threads))
        end = (slot + _END).load(I64)
        with b.loop() as done:
            b.leave(done, (slot + _NEXT).atomic_load() >= end)
            first = (slot + _NEXT).atomic("add", chunk)
            b.leave(done, first >= end)
            own, last = scratch + scratch_bytes * thread, (first + chunk).min(end)
            status = b.call(function, job + 8 * len(HEADER), own, first, last, *arrays)
            with b.when(status.ne(0)):
                (pool + _STATUS).atomic("or", status)


def _lead(b: Builder, pool: Pointer, threads: Value) -> None:
    serial = (pool + _SERIAL).atomic("add", 1)
    (pool + _TICKET).atomic("xchg", serial << 16 | threads)
    _wake(b, pool, b.word(0), threads)
    _work(b, pool, b.word(0), threads)
    (pool + _TICKET).atomic("xchg", 0)
    spins = b.variable(0)
    with b.loop() as done:
        b.leave(done, (pool + _ACTIVE).atomic_load().eq(0))
        b.pause()
        spins.set(spins + 1)
        with b.when(spins > 4 * _SPINS):
            native.call(b, "PyThread_acquire_lock_timed", (pool + _NAP).load(I64), _NAP_MICROSECONDS, 0)


def _build_member() -> Builder:
    """What each borrowed thread runs. All are called, since libgomp ends those that a team leaves out."""
    b = Builder("poolkit_member", host_target(), 1)
    pool = b.pointer(b.arguments[0])
    thread = b.call((pool + _THREAD_NUMBER).load(I64)) & 0xFFFF
    threads = (pool + _THREAD_NUMBER + 8).load(I64)
    with b.when(thread < threads):
        _work(b, pool, thread, threads)
    return b


def _build_run() -> Builder:
    b = Builder("poolkit_run", host_target(), 4 + KernelBuilder.ARRAYS)
    team, threads, job, scratch, *arrays = b.arguments
    address, parallel, thread_number, size, member = (
        (b.pointer(team) + 8 * i).load(I64) for i in range(1, 6)
    )
    pool = b.pointer(address)
    function, first, last, _, _ = header(b, job)
    busy = (pool + _BUSY).atomic("xchg", 1).ne(0)
    with b.when(busy):
        b.result.set(b.call(function, job + 8 * len(HEADER), scratch, first, last, *arrays))
    with b.when(~busy):
        for i, word in enumerate((job, scratch, *arrays)):
            (pool + _JOB + 8 * i).store(word)
        for thread in b.range(0, threads):
            (_slot(pool, thread) + _NEXT).store(first + (last - first) * thread // threads)
            (_slot(pool, thread) + _END).store(first + (last - first) * (thread + 1) // threads)
        with b.when(parallel.eq(0)):
            _lead(b, pool, threads)
        with b.when(parallel.ne(0)):
            (pool + _THREAD_NUMBER).store(thread_number)
            (pool + _THREAD_NUMBER + 8).store(threads)
            b.call(parallel, member, address, size, 0)
        b.result.set((pool + _STATUS).atomic("xchg", 0))
        (pool + _BUSY).atomic("xchg", 0)
    return b


def _build_worker() -> Builder:
    """Its one argument is its slot, whose last two words hold the pool's address and its own number."""
    b = Builder("poolkit_worker", host_target(), 1)
    slot = b.pointer(b.arguments[0])
    pool, thread = b.pointer((slot + (_SLOT - 16)).load(I64)), (slot + (_SLOT - 8)).load(I64)
    seen, spins = b.variable(0), b.variable(0)

    def invites(ticket: Value) -> Value:
        return ticket.ne(seen) & ((ticket & 0xFFFF) > thread)

    with b.loop():
        ticket = (pool + _TICKET).atomic_load()
        with b.when(invites(ticket)):
            (pool + _ACTIVE).atomic("add", 1)
            with b.when((pool + _TICKET).atomic_load().eq(ticket)):
                _wake(b, pool, thread, ticket & 0xFFFF)
                _work(b, pool, thread, ticket & 0xFFFF)
            (pool + _ACTIVE).atomic("add", -1)
            seen.set(ticket)
            spins.set(0)
        b.pause()
        spins.set(spins + 1)
        with b.when(spins > _SPINS):
            (slot + _ASLEEP).atomic("xchg", 1)
            must_wait = b.variable(1)
            with b.when(invites((pool + _TICKET).atomic_load())):
                must_wait.set(1 - (slot + _ASLEEP).atomic("xchg", 0))
            with b.when(must_wait.ne(0)):
                native.call(b, "PyThread_acquire_lock", (slot + _LOCK).load(I64), 1)
            spins.set(0)
    return b


def _held_lock() -> int:
    lock = c_call("PyThread_allocate_lock")
    c_call("PyThread_acquire_lock", lock, 1)
    return lock


class _Pool:
    def __init__(self) -> None:
        # Never freed: the workers outlive the interpreter.
        self.address = native.allocate_forever(size=_SLOTS + _SLOT * MAX_THREADS)
        self.threads = 1
        self.lock = threading.Lock()
        self.teams: dict[OpenMp | None, int] = {}
        WORD.from_address(self.address + _NAP).value = _held_lock()

    def grow(self, threads: int) -> None:
        """If the system refuses a thread, the others take its share."""
        with self.lock:
            while self.threads < threads:
                thread, self.threads = self.threads, self.threads + 1
                slot = self.address + _SLOTS + _SLOT * thread
                for offset, word in ((_LOCK, _held_lock()), (_SLOT - 16, self.address), (_SLOT - 8, thread)):
                    WORD.from_address(slot + offset).value = word
                c_call("PyThread_start_new_thread", native.permanent(_build_worker), slot)


_pools: dict[None, _Pool] = {}


@cache
def team(threads: int, openmp: OpenMp | None) -> int:
    """The address of a record whose first word is ``run(team, threads, job, scratch, *arrays) -> status``."""
    pool = _pools.get(None) or _pools.setdefault(None, _Pool())
    if openmp is None or openmp.threads < threads:
        openmp = None
        if pool.threads < threads:
            pool.grow(threads)
    if openmp not in pool.teams:
        borrowed = (*openmp, native.permanent(_build_member)) if openmp else (0, 0, 0, 0)
        pool.teams[openmp] = native.allocate_forever(native.permanent(_build_run), pool.address, *borrowed)
    return pool.teams[openmp]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pools.clear)
    os.register_at_fork(after_in_child=team.cache_clear)
