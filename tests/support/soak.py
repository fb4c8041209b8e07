"""Mixed calls from eight threads, with ever-changing shapes and parameters. Memory must level off."""

import argparse
import itertools
import mmap
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support import cases, fuzz

THREADS = 8


def resident_mib():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE >> 20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    seconds = 60 * parser.parse_args().minutes
    end, numbers, sizes = time.monotonic() + seconds, itertools.count(), []

    def work():
        while time.monotonic() < end:
            cases.check(fuzz.draw(next(numbers)), "cpu")

    with ThreadPoolExecutor(THREADS) as pool:
        workers = [pool.submit(work) for _ in range(THREADS)]
        for _ in range(10):
            # The least of a stretch leaves out the reference's passing peaks.
            sizes.append(min(time.sleep(seconds / 200) or resident_mib() for _ in range(20)))
        for worker in workers:
            worker.result()
    print(f"{next(numbers)} calls, all right; resident MiB in each tenth: {sizes}")
    sys.exit(min(sizes[-2:]) > 1.1 * max(sizes[3:6]))


if __name__ == "__main__":
    main()
